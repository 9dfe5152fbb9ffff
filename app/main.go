package app

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/patchbay-go/patchbay/app/internal/cli"
	"github.com/patchbay-go/patchbay/app/internal/lifecycle"
	"github.com/patchbay-go/patchbay/app/internal/settings"
	"github.com/patchbay-go/patchbay/app/internal/sockets"
	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
)

// Main runs the command that the program's arguments name, and exits: with 0,
// with 1 after a failure, or with 2 after a wrong use.
func Main(opts ...Option) { cli.Main(collect(opts).commandLine()) }

// commandLine returns the options as the command line sees them.
func (o *options) commandLine() cli.App {
	app := cli.App{
		Commands: o.commands, Version: o.settings.Version,
		Schema: func() any { return settings.Schema(o.document()) },
		Load: func(flags cli.Flags) (cli.Program, error) {
			p, err := o.load(flags)
			return commandProgram{p, flags}, err
		},
		Serve: func(ctx context.Context, process cli.Process, flags cli.Flags, watch bool) error {
			return (&service{
				options: o, Process: process, flags: flags, pool: sockets.NewPool(),
				requests: make(chan chan<- reloadResult), draining: make(chan struct{}),
			}).run(ctx, watch)
		},
	}
	for _, plugin := range o.plugins {
		app.Plugins = append(app.Plugins, plugin.PluginInfo)
	}
	return app
}

// commandProgram implements cli.Program.
type commandProgram struct {
	*program
	flags cli.Flags
}

func (p commandProgram) Err() error                 { return p.source.Err() }
func (p commandProgram) Enabled(id string) bool     { return find(p.enabled, id) != nil }
func (p commandProgram) PluginConfig(id string) any { return p.configs[id] }

func (p commandProgram) Settings() any { return p.inEffect() }

func (p commandProgram) QuietLogger(w io.Writer) *slog.Logger {
	level := p.Log.level()
	if level == slog.LevelInfo {
		level = slog.LevelWarn
	}
	return p.Log.logger(w, level)
}

func (p commandProgram) Validate(logger *slog.Logger) (cli.Summary, error) {
	if err := p.rehearse(); err != nil {
		return cli.Summary{}, err
	}
	g, err := p.generate(wiring{logger: logger, listen: listenUnbound})
	if err != nil {
		return cli.Summary{}, err
	}
	for _, plugin := range p.enabled {
		if value, ok := g.values[plugin.ID].(validator); ok {
			p.source.Report(keyOf(plugin.ID), lifecycle.Recover(logger, "its Validate method", value.Validate))
		}
	}
	err = errors.Join(p.source.Err(), g.host.Driver().Check())
	return cli.Summary{Valid: err == nil, Name: p.Name, Routes: len(g.host.Routes()), Plugins: ids(p.enabled), File: p.path}, err
}

func (p commandProgram) Unconnected(logger *slog.Logger) (*core.Host, error) {
	g, err := p.generate(wiring{logger: logger, listen: listenUnbound})
	if err != nil {
		return nil, err
	}
	return g.host, nil
}

func (p commandProgram) Client(ctx context.Context, opts cli.ClientOptions) (host *core.Host, err error) {
	// With the service's name, it would take the service's events and release its reserved routes.
	config := core.Config{
		Name: "patchbay-cli-" + rand.Text()[:8], Logger: opts.Logger,
		Timeout: cmp.Or(opts.Timeout, p.Timeout), TopicOnly: opts.TopicOnly || p.TopicOnly, ForgetReservations: p.ForgetReservations,
	}
	conn := connect.Borrow(p.conn, p.NATS)
	if p.conn == nil || p.flags.Remote() {
		if conn, err = p.open(ctx, config.Name, true, config.Logger); err != nil {
			return nil, err
		}
	}
	opts.Defer(conn.Close)
	if host, err = conn.NewHost(config); err != nil {
		return nil, err
	}
	for _, plugin := range p.enabled {
		if !plugin.InClients {
			continue
		}
		if _, err := plugin.New(host, p.configs[plugin.ID]); err != nil {
			return nil, fmt.Errorf("plugin %s: %w", plugin.ID, err)
		}
	}
	for _, step := range opts.Prepare {
		if err := step(host); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, p.startTimeout())
	defer cancel()
	if err := host.Start(ctx); err != nil {
		return nil, err
	}
	opts.Defer(host.Stop)
	return host, nil
}
