package connect

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/patchbay-go/patchbay/core"
)

// authenticate is a nats.Option that applies the credentials.
func (c Config) authenticate(o *nats.Options) error {
	o.User, o.Password, o.Token = c.User, string(c.Password), string(c.Token)
	switch {
	case c.Creds != "":
		return nats.UserJWT(c.credsJWT, c.sign)(o)
	case c.JWT != "":
		return nats.UserJWT(func() (string, error) { return string(c.JWT), nil }, c.sign)(o)
	case c.NKey != "" || c.Seed != "":
		key, err := c.userKey()
		if err != nil {
			return err
		}
		o.SignatureCB = key.Sign
		o.Nkey, err = key.PublicKey()
		return err
	}
	return nil
}

func (c Config) credsJWT() (string, error) {
	text, err := readText("creds", c.Creds)
	if err != nil {
		return "", err
	}
	if !bytes.Contains(text, []byte("BEGIN NATS USER JWT")) {
		// The parser would return the whole file, which may be a seed, to be sent to the server.
		return "", fmt.Errorf("creds %s holds no user JWT; a file with only a seed goes under nkey", c.Creds)
	}
	return nkeys.ParseDecoratedJWT(text)
}

func (c Config) sign(nonce []byte) ([]byte, error) {
	if c.Creds == "" && c.Seed == "" {
		return nil, nil // a bearer token
	}
	key, err := c.userKey()
	if err != nil {
		return nil, err
	}
	defer key.Wipe()
	return key.Sign(nonce)
}

func (c Config) userKey() (nkeys.KeyPair, error) {
	setting, file := "nkey", c.NKey
	if c.Creds != "" {
		setting, file = "creds", c.Creds
	}
	if file == "" {
		key, err := nkeys.ParseDecoratedUserNKey([]byte(c.Seed))
		if err != nil {
			return nil, errors.New("seed is not a user's nkey seed, which begins with SU")
		}
		return key, nil
	}
	text, err := readText(setting, file)
	if err != nil {
		return nil, err
	}
	key, err := nkeys.ParseDecoratedUserNKey(text)
	if err != nil {
		return nil, fmt.Errorf("%s %s holds no user's nkey seed, which begins with SU", setting, file)
	}
	return key, nil
}

// readText returns a file's lines without what editors add: a byte-order mark,
// carriage returns, indentation and empty lines.
func readText(setting string, file core.Path) ([]byte, error) {
	data, err := os.ReadFile(string(file))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	var text []byte
	for line := range bytes.Lines(bytes.TrimPrefix(data, []byte("\ufeff"))) {
		if line = bytes.TrimSpace(line); len(line) > 0 {
			text = append(append(text, line...), '\n')
		}
	}
	return text, nil
}
