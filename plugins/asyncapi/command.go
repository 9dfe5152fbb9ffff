package asyncapi

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"time"

	"github.com/patchbay-go/patchbay/core"
)

var command = core.Command{
	Name:    "asyncapi",
	Summary: "Print an AsyncAPI 3 document for this program, or with --server for the running system",
	Setup: func(flags *flag.FlagSet) func(context.Context, core.Console) error {
		asYAML := flags.Bool("yaml", false, "print YAML instead of JSON")
		wait := flags.Duration("wait", time.Second, "how long to wait for one more service to answer")
		return func(ctx context.Context, console core.Console) error {
			encode := Document.JSON
			switch {
			case *asYAML && console.JSON():
				return errors.New("give --json or --yaml, not both")
			case *wait <= 0:
				return errors.New("--wait must be positive")
			case *asYAML:
				encode = Document.YAML
			}
			d, err := documentFor(ctx, console, *wait)
			if err != nil {
				return err
			}
			text, err := encode(d)
			if err == nil {
				_, err = console.Out().Write(text)
			}
			return err
		}
	},
}

func documentFor(ctx context.Context, console core.Console, wait time.Duration) (Document, error) {
	if !console.Remote() {
		host, err := console.Program(ctx)
		if err != nil {
			return Document{}, err
		}
		return Describe(host)
	}
	client, err := console.Client(ctx)
	if err != nil {
		return Document{}, err
	}
	d, warnings, err := Discover(ctx, client, wait)
	for _, warning := range warnings {
		fmt.Fprintln(console.Err(), "warning:", warning)
	}
	return d, err
}
