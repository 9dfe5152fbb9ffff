package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/patchbay-go/patchbay/core"
)

// maxInput is the largest message that a NATS server can be set to carry.
const maxInput = 64 << 20

// callCommand returns a command that sends one message.
func (c *cli) callCommand(name, summary string, send func(context.Context, *console, *core.Host) error) *cobra.Command {
	var cmd *cobra.Command
	cmd = c.command(name+" PATTERN [JSON|-]", summary, "", func(ctx context.Context, con *console) error {
		return withCall(cmd, func(ctx context.Context, con *console) error {
			// One call gains nothing from learning the topic's directory.
			con.topicOnly = true
			host, err := con.Client(ctx)
			if err != nil {
				return err
			}
			return send(ctx, con, host)
		})(ctx, con)
	})
	cmd.Flags().Duration("timeout", 0, "deadline of the call, in place of the timeout setting")
	cmd.Flags().StringArray("meta", nil, "metadata as `key=value`; can be repeated")
	return cmd
}

// withCall applies the flags and the input of a callCommand, also for a plugin's variant of it.
func withCall(cmd *cobra.Command, act action) action {
	return func(ctx context.Context, con *console) error {
		if cmd.Flags().Lookup("meta") == nil {
			return act(ctx, con)
		}
		timeout, _ := cmd.Flags().GetDuration("timeout") // callCommand declares both
		pairs, _ := cmd.Flags().GetStringArray("meta")
		if timeout < 0 {
			return UsageError{errors.New("--timeout cannot be negative")}
		}
		con.timeout = timeout
		for _, pair := range pairs {
			key, value, ok := strings.Cut(pair, "=")
			if !ok || key == "" {
				return UsageError{errors.New("--meta takes key=value")}
			}
			ctx = core.WithMeta(ctx, key, value)
		}
		if err := con.readInput(ctx); err != nil {
			return err
		}
		return act(ctx, con)
	}
}

// readInput puts standard input in place of a payload of "-".
func (c *console) readInput(ctx context.Context) error {
	if len(c.args) < 2 || c.args[1] != "-" {
		return nil
	}
	var data []byte
	read := make(chan error, 1)
	go func() {
		var err error
		data, err = io.ReadAll(io.LimitReader(c.Stdin, maxInput+1))
		read <- err
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-read:
		if err != nil {
			return fmt.Errorf("reading standard input: %w", err)
		}
	}
	if len(data) > maxInput {
		return core.ErrTooLarge.Withf("standard input has more than %s", core.Size(maxInput))
	}
	if c.args[1] = string(bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\ufeff")))); c.args[1] == "" {
		return core.ErrInvalid.Withf("standard input is empty")
	}
	return nil
}

// payload returns the argument after the pattern, or nil.
func (c *console) payload() any {
	if len(c.args) < 2 {
		return nil
	}
	return core.Raw(c.args[1])
}

// asJSON returns a body as it is if it is JSON, and else as a string, as from a plain NATS service.
func asJSON(body []byte) any {
	switch {
	case len(body) == 0:
		return nil
	case json.Valid(body):
		return json.RawMessage(body)
	}
	return string(body)
}

func (c *cli) actCommand() *cobra.Command {
	cmd := c.callCommand("act", "Call the most specific action, and print its result as JSON",
		func(ctx context.Context, con *console, host *core.Host) error {
			var reply core.Raw
			if err := host.Act(ctx, con.args[0], con.payload(), &reply); err != nil {
				return err
			}
			return con.printJSON(asJSON(reply))
		})
	cmd.Example = `  act topic:math,cmd:add '{"a":1,"b":2}'`
	return cmd
}

func (c *cli) publishCommand() *cobra.Command {
	return c.callCommand("publish", "Send an event, and wait until the server has it",
		func(ctx context.Context, con *console, host *core.Host) error {
			ctx, cancel := context.WithTimeout(ctx, host.Config().Timeout)
			defer cancel()
			if err := host.Publish(ctx, con.args[0], con.payload()); err != nil {
				return err
			}
			if err := host.Flush(ctx); err != nil {
				return err
			}
			return con.Print(map[string]bool{"published": true}, nil, nil)
		})
}
