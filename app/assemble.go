package app

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"

	"github.com/patchbay-go/patchbay/app/internal/lifecycle"
	"github.com/patchbay-go/patchbay/core"
)

// assembly is a host with its plugins.
type assembly struct {
	host   *core.Host
	values map[string]any
	// starting is the plugin whose hooks are running.
	starting string
}

func (p *program) hostConfig() core.Config {
	config := core.Config{
		Version: p.Version, Description: p.Description, Lineage: p.lineage,
		Timeout: p.Timeout, Limits: p.Limits, Heartbeat: p.Heartbeat, TopicOnly: p.TopicOnly,
		Weight: p.Weight, TapBodies: p.TapBodies, EventTokens: p.EventTokens, ForgetReservations: p.ForgetReservations,
	}
	if !p.unnamed { // plugins can ask whether the name was chosen
		config.Name = p.Name
	}
	return config
}

// assemble builds the enabled plugins on host, and reports those that fail to source.
func (p *program) assemble(host *core.Host) *assembly {
	a := &assembly{host: host, values: map[string]any{}}
	failed := func(id string) bool { _, ok := a.values[id]; return !ok }
	for _, plugin := range p.enabled {
		if p.source.Faulty(keyOf(plugin.ID)) || slices.ContainsFunc(plugin.Requires, failed) {
			continue
		}
		err := a.add(plugin, p.configs[plugin.ID])
		// core.Decorate refuses a second value of a type, and cannot say whose the first was.
		if sharing := p.enabledWith(plugin.Type); err != nil && sharing[0] != plugin.ID && strings.Contains(err.Error(), plugin.Type.String()) {
			err = fmt.Errorf("%w (plugins %s each have a value of that type)", err, quoted(sharing))
		}
		p.source.Report(keyOf(plugin.ID), p.blame(plugin.ID, err))
	}
	return a
}

func (a *assembly) add(plugin listed, config any) error {
	if err := a.mark(plugin.ID); err != nil {
		return err
	}
	var value any
	err := lifecycle.Recover(a.host.Logger(), "its constructor", func() (err error) {
		value, err = plugin.New(a.host, config)
		return err
	})
	if err != nil {
		return err
	}
	a.values[plugin.ID] = value
	return a.mark("")
}

// protector is the value of a plugin that keeps callers out, even where no route asks for it.
type protector interface{ Protects() bool }

// protects reports whether the host would be more open without a plugin.
func (a *assembly) protects(id string) bool {
	if value, ok := a.values[id].(protector); ok && value.Protects() {
		return true
	}
	return slices.ContainsFunc(a.host.Routes(), func(route *core.Route) bool {
		guard, ok := a.host.Driver().Guard(route, id)
		return ok && !guard.Open()
	})
}

// mark records whose hooks come next.
func (a *assembly) mark(id string) error {
	note := func(context.Context) error { a.starting = id; return nil }
	return a.host.Hook(core.Hook{Name: "app", Start: note, Open: note})
}

// rehearse builds the plugins on a host that never starts, so that all that is
// wrong with a configuration shows at once, before a server or a connection does.
func (p *program) rehearse() error {
	config := p.hostConfig()
	config.Logger, config.Listen = slog.New(slog.DiscardHandler), listenUnbound
	host, err := core.New(config)
	if err != nil { // already reported
		host, err = core.New(core.Config{Logger: config.Logger, Listen: listenUnbound})
	}
	if err != nil {
		return err
	}
	p.assemble(host)
	return p.source.Err()
}

// listenUnbound keeps a program that does not start off the ports of one that runs.
func listenUnbound(string, string) (net.Listener, error) { return unbound{}, nil }

type unbound struct{}

func (unbound) Accept() (net.Conn, error) { return nil, net.ErrClosed }
func (unbound) Close() error              { return nil }
func (unbound) Addr() net.Addr            { return &net.TCPAddr{} }
