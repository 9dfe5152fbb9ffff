package app

import (
	"go.uber.org/fx"
	"go.uber.org/fx/fxevent"

	"github.com/patchbay-go/patchbay/app/internal/lifecycle"
	"github.com/patchbay-go/patchbay/core"
)

// nesting learns whether Module stands inside an fx.Module, which fx tells only to a logger.
type nesting struct{ nested bool }

func (n *nesting) LogEvent(event fxevent.Event) {
	if supplied, ok := event.(*fxevent.Supplied); ok {
		// At the top level the trace is fx.Supply, the module in option, and fx.New.
		n.nested = len(supplied.ModuleTrace) > 3
	}
}

func (n *nesting) option() fx.Option {
	return fx.Options(
		fx.Module("patchbay", fx.WithLogger(func() fxevent.Logger { return n }), fx.Supply(n, fx.Private)),
		fx.Invoke(n.followRoutes),
	)
}

// followRoutes does what a nested Module can about the hooks that its decorator does not
// see. A handler's components exist before its route, so each route moves the host behind them.
func (n *nesting) followRoutes(host *core.Host, ordered *lifecycle.Ordered) error {
	if !n.nested {
		return nil
	}
	host.Logger().Warn("app.Module is inside an fx.Module, so it cannot wait for hooks that are appended after its last route; pass it to fx.New")
	return host.Hook(core.Hook{Route: func(*core.Route) ([]core.RouteOption, error) {
		ordered.Append(fx.Hook{})
		return nil, nil
	}})
}
