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
	"github.com/patchbay-go/patchbay/app/internal/sockets"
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
func (p *program) generate(w wiring, more ...fx.Option) (*generation, error) {
	g := &generation{program: p}
	events := &events{}
	g.app = fx.New(
		fx.WithLogger(func() fxevent.Logger { return events }),
		p.graph(w), fx.Options(more...), fx.Populate(&g.assembly, &g.ordered),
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

// announce logs what serves, and what the code lists but the file leaves out.
func (g *generation) announce(message string) {
	attrs := []any{"routes", len(g.host.Routes()), "plugins", ids(g.enabled)}
	var off []listed
	for _, plugin := range g.plugins {
		if plugin.byDefault && !g.enables(plugin) {
			off = append(off, plugin)
		}
	}
	if off != nil {
		attrs = append(attrs, "not_enabled", ids(off))
	}
	g.host.Logger().Info(message, attrs...)
}
