package app

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
)

// leaveTime bounds the clean-up after a client command.
const leaveTime = 3 * time.Second

// console implements core.Console for one command.
type console struct {
	*cli
	args    []string
	plugin  string
	program *program
	// These replace the settings for client hosts.
	timeout   time.Duration
	topicOnly bool

	cleanup []func(context.Context) error
}

type action func(context.Context, *console) error

// handle makes a cobra function that loads the configuration, runs act, and closes what that opened.
func (c *cli) handle(plugin string, act action) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		p, err := c.loadValid(c.flags)
		if err != nil {
			return err
		}
		con := &console{cli: c, args: args, plugin: plugin, program: p}
		err = act(cmd.Context(), con)
		ctx, cancel := context.WithTimeout(c.forced, leaveTime)
		defer cancel()
		for _, undo := range slices.Backward(con.cleanup) {
			// The work is done, and a script that saw a failure would repeat it.
			if undoErr := undo(ctx); undoErr != nil && err == nil {
				c.quietLogger(p).Warn("the command did not disconnect cleanly", "error", undoErr)
			}
		}
		return err
	}
}

func (c *console) Args() []string { return c.args }
func (c *console) JSON() bool     { return c.flags.json }
func (c *console) Remote() bool   { return c.flags.server != "" || c.flags.context != "" }
func (c *console) In() io.Reader  { return c.stdin }
func (c *console) Out() io.Writer { return c.stdout }
func (c *console) Err() io.Writer { return c.stderr }
func (c *console) Config() any    { return c.program.configs[c.plugin] }

// quietLogger keeps a command's standard error for what needs attention, unless debugging is on.
func (c *cli) quietLogger(p *program) *slog.Logger {
	level := p.Log.level()
	if level == slog.LevelInfo {
		level = slog.LevelWarn
	}
	return p.Log.logger(c.stderr, level)
}

func (c *console) Client(ctx context.Context, prepare ...func(*core.Host) error) (*core.Host, error) {
	// With the service's name, it would take the service's events and release its reserved routes.
	config := core.Config{
		Name: "patchbay-cli-" + rand.Text()[:8], Logger: c.quietLogger(c.program),
		Timeout: cmp.Or(c.timeout, c.program.Timeout), TopicOnly: c.topicOnly || c.program.TopicOnly,
		ForgetReservations: c.program.ForgetReservations,
	}
	conn := connect.Borrow(c.conn, c.program.NATS)
	if c.conn == nil || c.Remote() {
		var err error
		if conn, err = c.program.open(ctx, config.Name, true, config.Logger); err != nil {
			return nil, err
		}
	}
	c.cleanup = append(c.cleanup, conn.Close)
	host, err := conn.NewHost(config)
	if err != nil {
		return nil, err
	}
	for _, plugin := range c.program.enabled {
		if !plugin.InClients {
			continue
		}
		if _, err := plugin.New(host, c.program.configs[plugin.ID]); err != nil {
			return nil, fmt.Errorf("plugin %s: %w", plugin.ID, err)
		}
	}
	for _, step := range prepare {
		if err := step(host); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, c.program.startTimeout())
	defer cancel()
	if err := host.Start(ctx); err != nil {
		return nil, err
	}
	c.cleanup = append(c.cleanup, host.Stop)
	return host, nil
}

func (c *console) Program(context.Context) (*core.Host, error) {
	g, err := c.unconnected(c.program)
	if err != nil {
		return nil, err
	}
	return g.host, nil
}

// unconnected builds the program's plugins, components and routes.
func (c *cli) unconnected(p *program) (*generation, error) {
	return p.generate(wiring{logger: c.quietLogger(p), listen: listenUnbound})
}
