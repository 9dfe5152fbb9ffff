package natscontext

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
)

// parse reads a context's file. Credentials stay as written, for resolve.
func parse(data []byte) (*Context, error) {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(data, &fields); err != nil || fields == nil {
		// The decoder's own message can quote part of a secret.
		if syntax := (*json.SyntaxError)(nil); errors.As(err, &syntax) {
			return nil, fmt.Errorf("line %d is not valid JSON", 1+bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n")))
		}
		return nil, errors.New("it is not a JSON object")
	}
	c, cosmetic := &Context{}, new(string)
	cfg := &c.Config
	honoured := map[string]any{
		"name": cosmetic, "color_scheme": cosmetic, "description": &c.Description,
		"url": &cfg.URL, "socks_proxy": &cfg.SocksProxy, "inbox_prefix": &cfg.InboxPrefix,
		"user": &cfg.User, "password": &cfg.Password, "token": &cfg.Token,
		"creds": &cfg.Creds, "nkey": &cfg.NKey, "user_jwt": &cfg.JWT, "user_seed": &cfg.Seed,
		"cert": &cfg.TLS.Cert, "key": &cfg.TLS.Key, "ca": &cfg.TLS.CA, "tls_first": &cfg.TLS.HandshakeFirst,
		"jetstream_domain": &cfg.JetStreamDomain, "jetstream_api_prefix": &cfg.JetStreamAPIPrefix,
		"jetstream_event_prefix": &c.JetStreamEventPrefix,
	}
	var errs []error
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		if target, ok := honoured[strings.ToLower(key)]; ok {
			if err := json.Unmarshal(fields[key], target); err != nil {
				errs = append(errs, fmt.Errorf("the field %q has the wrong type", key))
			}
		} else if !isBlank(fields[key]) {
			errs = append(errs, fmt.Errorf("the field %q %s", key, refusal(key)))
		}
	}
	return c, errors.Join(errs...)
}

// isBlank reports whether a value is what the CLI writes for a field that is not in use.
func isBlank(value json.RawMessage) bool {
	return slices.Contains([]string{`""`, "null", "false", "0", "[]", "{}"}, string(value))
}

func refusal(key string) string {
	switch {
	case key == "nsc":
		return "is refused, as it runs a program: set url and creds to what `nsc generate profile` prints"
	case strings.HasPrefix(key, "windows_"):
		return "is refused, as the Windows certificate store is not supported: export the certificate, and set cert, key and ca"
	}
	return "is not known, so it cannot be honoured"
}

// expandPaths replaces $VAR, then a leading ~, in the fields where the CLI does.
func expandPaths(cfg *connect.Config) error {
	for _, path := range []*core.Path{&cfg.Creds, &cfg.NKey, &cfg.TLS.Cert, &cfg.TLS.Key, &cfg.TLS.CA} {
		expanded, err := expand(string(*path))
		if err != nil {
			return err
		}
		*path = core.Path(expanded)
	}
	return nil
}

func expand(path string) (string, error) {
	var unset []string
	path = os.Expand(path, func(name string) string {
		value, ok := os.LookupEnv(name)
		if !ok {
			unset = append(unset, "$"+name)
		}
		return value
	})
	if unset != nil {
		// Left empty, a path would turn its credentials or its TLS off.
		return "", fmt.Errorf("a path uses %s, which is not set", strings.Join(unset, " and "))
	}
	rest, ok := strings.CutPrefix(path, "~")
	if !ok {
		return path, nil
	}
	dir, err := home()
	return dir + rest, err
}
