package app

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/dig"
	"go.uber.org/fx"
	"go.uber.org/fx/fxevent"

	"github.com/patchbay-go/patchbay/app/internal/lifecycle"
	"github.com/patchbay-go/patchbay/app/internal/settings"
	"github.com/patchbay-go/patchbay/app/internal/sockets"
	"github.com/patchbay-go/patchbay/connect"
)

// generation is the fx application of one configuration under Main.
type generation struct {
	*program
	*assembly
	app     *fx.App
	ordered *lifecycle.Ordered
	sockets *sockets.Generation
	// shutdown has a component's request to end the program.
	shutdown <-chan fx.ShutdownSignal
}

// generate builds the program's components, and starts none.
func (p *program) generate(w wiring) (*generation, error) {
	g := &generation{program: p}
	events := &events{}
	g.app = fx.New(
		fx.WithLogger(func() fxevent.Logger { return events }),
		p.graph(w), fx.RecoverFromPanics(), fx.Populate(&g.assembly, &g.ordered),
	)
	err := g.app.Err()
	if err == nil {
		return g, nil
	}
	cause := dig.RootCause(err)
	// Fx's own complaint, such as a missing type, does not say who asked.
	if own := dig.Error(nil); errors.As(cause, &own) && events.failed != "" {
		return nil, fmt.Errorf("%s: %w", events.failed, cause)
	}
	return nil, cause
}

// events keeps the name of the function that fx could not run.
type events struct{ failed string }

func (e *events) LogEvent(event fxevent.Event) {
	if invoked, ok := event.(*fxevent.Invoked); ok && invoked.Err != nil {
		e.failed = invoked.FunctionName
	}
}

func (g *generation) start(ctx context.Context) error {
	err := g.app.Start(ctx)
	if err == nil {
		g.shutdown = g.app.Wait()
		return nil
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("the start took longer than start_timeout, %s: %w", g.startTimeout(), err)
	}
	return errors.Join(err, g.stop(ctx))
}

// stop drains the host, then stops every component, even if ctx ends meanwhile.
func (g *generation) stop(ctx context.Context) error {
	err := g.ordered.Unwind(ctx)
	// Every hook has run, so this only ends fx's signal handling.
	rest, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = g.app.Stop(rest)
	return errors.Join(err, g.sockets.Close())
}

// announce logs what serves, and what the code lists but the file turns off.
func (g *generation) announce(message string, more ...any) {
	attrs := []any{"routes", len(g.host.Routes()), "plugins", ids(g.enabled)}
	var off []listed
	for _, plugin := range g.plugins {
		if plugin.byDefault && !g.enables(plugin) {
			off = append(off, plugin)
		}
	}
	if off != nil {
		attrs = append(attrs, "off", ids(off))
	}
	g.host.Logger().Info(message, append(attrs, more...)...)
}

// needRestart refuses, by name, what next changes that a reload cannot.
func (g *generation) needRestart(next *program) error {
	keys := settings.NeedRestart("", g.Config, next.Config, false)
	for _, plugin := range g.plugins {
		// The connection and the server behind it outlive a reload.
		_, isSource := g.configs[plugin.ID].(connect.Source)
		switch was, is := g.enables(plugin), next.enables(plugin); {
		case was && is:
			keys = append(keys, settings.NeedRestart(keyOf(plugin.ID), g.configs[plugin.ID], next.configs[plugin.ID], isSource)...)
		case was != is && isSource:
			keys = append(keys, keyOf(plugin.ID))
		case was && g.protects(plugin.ID):
			next.source.Report(keyOf(plugin.ID), errors.New("it protects this service, so turning it off needs a restart"))
		}
	}
	for _, key := range keys {
		next.source.Report(key, errors.New("changing it needs a restart"))
	}
	return next.source.Err()
}
