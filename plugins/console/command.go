package console

import (
	"cmp"
	"context"
	"flag"
	"fmt"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

var command = core.Command{Name: pluginID, Summary: "Show the running system in a browser", Setup: setup}

func setup(flags *flag.FlagSet) func(context.Context, core.Console) error {
	// The setting is not the default, since a service with the same config file may have that port.
	listen := flags.String("listen", "", "loopback `address` of the page (default a free port)")
	readOnly := flags.Bool("read-only", false, "refuse to call routes and to replay dead letters")
	return func(ctx context.Context, terminal core.Console) error {
		settings, ok := terminal.Config().(*Config)
		if !ok {
			return fmt.Errorf("the command needs the settings of %s", pluginID)
		}
		cfg := *settings
		cfg.Listen, cfg.ReadOnly = cmp.Or(*listen, "127.0.0.1:0"), cfg.ReadOnly || *readOnly
		if err := cfg.Validate(); err != nil {
			return err
		}
		var c *Console
		_, err := terminal.Client(ctx, addReaders, func(host *core.Host) (err error) {
			c, err = add(host, cfg)
			return err
		})
		if err != nil {
			return err
		}
		if !terminal.JSON() {
			fmt.Fprintln(terminal.Err(), "Open this address in a browser. Press Ctrl-C to stop.")
		}
		if err := terminal.Print(map[string]string{"url": c.URL()}, nil, [][]string{{c.URL()}}); err != nil {
			return err
		}
		<-ctx.Done()
		return nil
	}
}

// addReaders gives a client the plugins that the page reads through, without the
// configured subscriptions, whose messages a command must not consume.
func addReaders(host *core.Host) (err error) {
	if _, ok := requestmany.From(host); !ok {
		_, err = requestmany.New(host, requestmany.Config{})
	}
	if _, ok := streaming.From(host); !ok && err == nil {
		_, err = streaming.New(host, streaming.Config{})
	}
	return err
}
