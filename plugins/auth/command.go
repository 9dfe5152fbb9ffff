package auth

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/core"
)

var commands = []core.Command{{
	Name: "token", Args: "SUBJECT [SCOPE...]", Summary: "Sign a token with auth's shared secret",
	Setup: func(flags *flag.FlagSet) func(context.Context, core.Console) error {
		lifetime := flags.Duration("lifetime", time.Hour, "how long the token is valid")
		var claims Claims
		flags.Func("claim", "one more claim, as `NAME=VALUE`; the value is JSON, or else text (repeatable)", func(pair string) error {
			name, text, ok := strings.Cut(pair, "=")
			switch {
			case !ok || name == "":
				return errors.New("it is not of the form NAME=VALUE")
			case json.Valid([]byte(text)):
				claims = claims.With(name, json.RawMessage(text))
			default:
				claims = claims.With(name, text)
			}
			return nil
		})
		return func(_ context.Context, console core.Console) error {
			cfg, _ := console.Config().(*Config)
			claims.Subject, claims.Scopes, claims.Expires = console.Args()[0], console.Args()[1:], time.Now().Add(*lifetime)
			token, err := cfg.sign(claims)
			if err != nil {
				return err
			}
			if console.JSON() {
				return console.Print(map[string]string{"token": token}, nil, nil)
			}
			_, err = fmt.Fprintln(console.Out(), token)
			return err
		}
	},
}}
