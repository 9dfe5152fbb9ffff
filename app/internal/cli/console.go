package cli

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/patchbay-go/patchbay/core"
)

// leaveTime bounds the clean-up after a client command.
const leaveTime = 3 * time.Second

// console implements core.Console for one command.
type console struct {
	*cli
	args    []string
	plugin  string
	program Program
	// These replace the settings for client hosts.
	timeout   time.Duration
	topicOnly bool

	cleanup []func(context.Context) error
}

type action func(context.Context, *console) error

// handle makes a cobra function that loads the configuration, runs act, and closes what that opened.
func (c *cli) handle(plugin string, act action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		p, err := c.app.Load(c.flags)
		if err == nil {
			err = p.Err()
		}
		if err != nil {
			return err
		}
		con := &console{cli: c, args: args, plugin: plugin, program: p}
		err = act(cmd.Context(), con)
		ctx, cancel := context.WithTimeout(c.Forced, leaveTime)
		defer cancel()
		for _, undo := range slices.Backward(con.cleanup) {
			// The work is done, and a script that saw a failure would repeat it.
			if undoErr := undo(ctx); undoErr != nil && err == nil {
				p.QuietLogger(c.Stderr).Warn("the command did not disconnect cleanly", "error", undoErr)
			}
		}
		return err
	}
}

func (c *console) Args() []string { return c.args }
func (c *console) JSON() bool     { return c.flags.JSON }
func (c *console) Remote() bool   { return c.flags.Remote() }
func (c *console) In() io.Reader  { return c.Stdin }
func (c *console) Out() io.Writer { return c.Stdout }
func (c *console) Err() io.Writer { return c.Stderr }
func (c *console) Config() any    { return c.program.PluginConfig(c.plugin) }

func (c *console) Client(ctx context.Context, prepare ...func(*core.Host) error) (*core.Host, error) {
	return c.program.Client(ctx, ClientOptions{
		Logger: c.program.QuietLogger(c.Stderr), Timeout: c.timeout, TopicOnly: c.topicOnly, Prepare: prepare,
		Defer: func(undo func(context.Context) error) { c.cleanup = append(c.cleanup, undo) },
	})
}

func (c *console) Program(context.Context) (*core.Host, error) {
	return c.program.Unconnected(c.program.QuietLogger(c.Stderr))
}
