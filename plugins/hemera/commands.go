package hemera

import (
	"context"
	"flag"
	"fmt"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

var commands = []core.Command{
	variant("act", "Call a Hemera service.", func(ctx context.Context, con core.Console, host *core.Host, in any) error {
		var result core.Raw
		if err := host.Act(ctx, con.Args()[0], in, &result); err != nil {
			return err
		}
		_, err := fmt.Fprintf(con.Out(), "%s\n", result)
		return err
	}),
	variant("publish", "Publish to Hemera services.", func(ctx context.Context, con core.Console, host *core.Host, in any) error {
		if err := host.Publish(ctx, con.Args()[0], in); err != nil {
			return err
		}
		return host.Flush(ctx)
	}),
}

// variant adds --hemera to a built-in command, for a topic that no config file lists.
func variant(name, summary string, send func(context.Context, core.Console, *core.Host, any) error) core.Command {
	run := func(ctx context.Context, con core.Console) error {
		args := con.Args()
		_, fields, err := driver.ParsePattern(args[0])
		if err != nil {
			return err
		}
		host, err := con.Client(ctx, func(host *core.Host) error {
			topic := text(fields[0].Value)
			if bridge, enabled := From(host); enabled {
				return bridge.list(topic)
			}
			_, err := New(host, Config{Topics: []string{topic}})
			return err
		})
		if err != nil {
			return err
		}
		var in any
		if len(args) > 1 {
			in = core.Raw(args[1])
		}
		ctx, cancel := context.WithTimeout(ctx, host.Config().Timeout)
		defer cancel()
		return send(ctx, con, host, in)
	}
	return core.Command{
		Name: name + " --" + id, Args: "PATTERN [JSON|-]", Summary: summary,
		Setup: func(*flag.FlagSet) func(context.Context, core.Console) error { return run },
	}
}
