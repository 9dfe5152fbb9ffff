package auth

import (
	"context"
	"flag"
	"fmt"
	"time"

	"github.com/patchbay-go/patchbay/core"
)

var commands = []core.Command{{
	Name: "token", Args: "SUBJECT [SCOPE...]", Summary: "Sign a token with auth's shared secret",
	Setup: func(flags *flag.FlagSet) func(context.Context, core.Console) error {
		lifetime := flags.Duration("lifetime", time.Hour, "how long the token is valid")
		return func(_ context.Context, console core.Console) error {
			cfg, _ := console.Config().(*Config)
			token, err := cfg.sign(console.Args()[0], *lifetime, console.Args()[1:])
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
