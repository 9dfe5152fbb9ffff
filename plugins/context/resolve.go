package natscontext

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/nats-io/nkeys"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
)

// resolve keeps the one kind of credentials that the CLI would use, and
// follows the references in what is left.
func resolve(cfg *connect.Config) error {
	switch {
	case cfg.User != "":
		cfg.Creds, cfg.NKey, cfg.JWT, cfg.Seed = "", "", "", ""
	case cfg.Creds != "":
		cfg.Password, cfg.NKey, cfg.JWT, cfg.Seed = "", "", "", ""
	case cfg.NKey != "":
		cfg.Password, cfg.JWT, cfg.Seed = "", "", ""
	default:
		cfg.Password = ""
	}
	return errors.Join(
		resolveSecret("password", &cfg.Password), resolveSecret("token", &cfg.Token),
		resolveSecret("user_jwt", &cfg.JWT), resolveSecret("user_seed", &cfg.Seed),
		resolveKeys("creds", &cfg.Creds, &cfg.JWT, &cfg.Seed), resolveKeys("nkey", &cfg.NKey, nil, &cfg.Seed),
		resolveFile("cert", &cfg.TLS.Cert), resolveFile("key", &cfg.TLS.Key), resolveFile("ca", &cfg.TLS.CA),
	)
}

// splitReference returns no scheme for a plain value or path.
func splitReference(text string) (scheme, rest string) {
	for _, prefix := range []string{"file://", "env://", "data:", "op://", "nsc://"} {
		if len(text) >= len(prefix) && strings.EqualFold(text[:len(prefix)], prefix) {
			return prefix, text[len(prefix):]
		}
	}
	return "", text
}

func fetch(scheme, rest string) ([]byte, error) {
	switch scheme {
	case "file://":
		path, err := expand(rest)
		if err != nil {
			return nil, err
		}
		return readFile(path)
	case "env://":
		if value := os.Getenv(rest); value != "" {
			return []byte(value), nil
		}
		return nil, fmt.Errorf("the variable %q is not set", rest)
	case "data:":
		header, payload, _ := strings.Cut(rest, ",")
		data, err := base64.StdEncoding.DecodeString(payload)
		if err != nil || len(data) == 0 || !slices.Contains(strings.Split(header, ";"), "base64") {
			return nil, errors.New("expected data:;base64, and then base64")
		}
		return data, nil
	}
	return nil, fmt.Errorf("%s is refused, as it runs a program: use file:// or env://", scheme)
}

func resolveSecret(field string, secret *core.Secret) error {
	scheme, rest := splitReference(string(*secret))
	if scheme == "" {
		return nil
	}
	data, err := fetch(scheme, rest)
	if err != nil {
		return fmt.Errorf("%s: %w", field, err)
	}
	*secret = core.Secret(strings.TrimRight(string(data), "\r\n"))
	return nil
}

// resolveKeys leaves a file as a file, which can be rotated. From any other
// reference it takes the seed, and the JWT if there is a place for one.
func resolveKeys(field string, file *core.Path, jwt, seed *core.Secret) error {
	scheme, rest := splitReference(string(*file))
	if scheme == "" || scheme == "file://" {
		return resolveFile(field, file)
	}
	data, err := fetch(scheme, rest)
	if err != nil {
		return fmt.Errorf("%s: %w", field, err)
	}
	data = []byte(strings.ReplaceAll(strings.TrimSpace(string(data)), "\r", "") + "\n")
	key, err := nkeys.ParseDecoratedUserNKey(data)
	if err != nil {
		return fmt.Errorf("%s holds no user's nkey seed", field)
	}
	text, err := key.Seed()
	*file, *seed = "", core.Secret(text)
	if err != nil || jwt == nil {
		return err
	}
	token, err := nkeys.ParseDecoratedJWT(data)
	if err != nil || strings.Contains(token, string(text)) {
		return fmt.Errorf("%s holds no user JWT", field)
	}
	*jwt = core.Secret(token)
	return nil
}

func resolveFile(field string, file *core.Path) error {
	switch scheme, rest := splitReference(string(*file)); scheme {
	case "":
		return nil
	case "file://":
		path, err := expand(rest)
		*file = core.Path(path)
		return err
	default:
		return fmt.Errorf("%s must be a file, not %s", field, scheme)
	}
}
