package app

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"slices"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"go.uber.org/fx"

	"github.com/patchbay-go/patchbay/app/internal/cli"
	"github.com/patchbay-go/patchbay/app/internal/lifecycle"
	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/control"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/schema"
)

// Module puts a host into an fx application. It answers the application's own calls from
// before the first component starts until after the last one stops. It takes calls from
// NATS once every component has started, and drains those before any stops.
//
// Call it once for each application, and pass it to fx.New or fx.Options. From
// inside an fx.Module it cannot see every hook: it then waits for the components
// that exist when the last route is added, and logs a warning. It decorates
// fx.Lifecycle, and connects while fx.New runs.
func Module(opts ...Option) fx.Option {
	p, err := collect(opts).load(cli.Flags{})
	if err == nil {
		err = p.source.Err()
	}
	if err != nil {
		return fx.Error(err)
	}
	w := wiring{logger: slog.Default(), owned: true}
	if p.Log != (LogConfig{}) {
		w.logger = p.Log.logger(os.Stderr, p.Log.level())
	}
	w.open = func(logger *slog.Logger) (*connect.Connection, error) {
		ctx, cancel := context.WithTimeout(context.Background(), p.startTimeout())
		defer cancel()
		return p.open(ctx, p.Name, false, logger)
	}
	return fx.Options(p.graph(w), new(nesting).option())
}

// wiring is what differs between Module, run and the commands that do not connect.
type wiring struct {
	logger *slog.Logger
	listen func(network, address string) (net.Listener, error)
	// open is nil for a host that stays unconnected.
	open func(*slog.Logger) (*connect.Connection, error)
	// owned closes the connection with the host.
	owned bool
	// control is set under run.
	control control.Program
}

// The application's own logger and connection, under types that cannot clash with its.
type (
	hostLogger struct{ *slog.Logger }
	lentConn   struct{ *nats.Conn }
)

// graph returns the program as fx options.
func (p *program) graph(w wiring) fx.Option {
	if err := p.checkRoutes(); err != nil {
		return fx.Error(err)
	}
	logger := fx.Supply(hostLogger{cmp.Or(p.logger, w.logger)})
	if p.providedLogger {
		logger = fx.Provide(func(l *slog.Logger) hostLogger { return hostLogger{l} })
	}
	conn := fx.Supply(lentConn{p.conn})
	if w.open == nil {
		conn = fx.Supply(lentConn{})
	} else if p.providedConn {
		conn = fx.Options(
			fx.Provide(func(nc *nats.Conn, ordered *lifecycle.Ordered) lentConn {
				ordered.PostponeFirst() // the connection's own hooks may be what opens it
				return lentConn{nc}
			}),
			// A module's invokes run before its parent's, so few other hooks exist by then.
			fx.Module("patchbay connection", fx.Invoke(func(lentConn) {})),
		)
	}
	var built discarder
	opts := []fx.Option{
		logger, conn,
		fx.Provide(
			func() *lifecycle.Ordered {
				ordered := &lifecycle.Ordered{Log: cmp.Or(p.logger, w.logger)}
				built.Store(ordered)
				return ordered
			},
			// Asking for fx.Lifecycle makes its decorator run.
			func(_ fx.Lifecycle, ordered *lifecycle.Ordered, logger hostLogger, conn lentConn) (*assembly, error) {
				return p.build(w, ordered, logger.Logger, conn.Conn)
			},
			func(a *assembly) *core.Host { return a.host },
		),
		fx.Decorate(func(inner fx.Lifecycle, ordered *lifecycle.Ordered) fx.Lifecycle { return ordered.Wrap(inner) }),
		fx.ErrorHook(&built),
	}
	return fx.Options(slices.Concat(opts, p.provideValues(), p.fx, []fx.Option{
		fx.Invoke(p.routes...),
		// Constructors are lazy, and a route's may have added hooks that the decorator did not see.
		fx.Invoke(func(_ *assembly, ordered *lifecycle.Ordered) { ordered.Append(fx.Hook{}) }),
	})...)
}

// discarder closes the connection of an application that fx.New could not finish.
type discarder struct {
	atomic.Pointer[lifecycle.Ordered]
}

func (d *discarder) HandleError(error) {
	if ordered := d.Load(); ordered != nil {
		ordered.Discard()
	}
}

// build connects, makes the host with its plugins, and gives it its place in the lifecycle.
func (p *program) build(w wiring, ordered *lifecycle.Ordered, logger *slog.Logger, lent *nats.Conn) (*assembly, error) {
	conn := connect.Borrow(lent, p.NATS)
	release := func(context.Context) error { return nil }
	if lent == nil && w.open != nil {
		var err error
		if conn, err = w.open(logger); err != nil {
			return nil, err
		}
		if w.owned {
			release = func(ctx context.Context) error { return closeConnection(ctx, conn) }
			ordered.Defer(release)
		}
	}
	config := p.hostConfig()
	config.Logger, config.Listen = logger, w.listen
	host, err := conn.NewHost(config)
	if err != nil {
		return nil, err
	}
	if w.control != nil {
		if err := core.Decorate(host, w.control); err != nil {
			return nil, err
		}
	}
	a := p.assemble(host)
	if !p.HideSchemas {
		err = schema.Publish(host)
	}
	if err = errors.Join(err, p.source.Err()); err != nil {
		return nil, err
	}
	outer, inner := lifecycle.Split(host, release)
	for _, hook := range []*fx.Hook{&outer, &inner} {
		start := hook.OnStart
		hook.OnStart = func(ctx context.Context) error {
			err := start(ctx)
			return p.blame(a.starting, err)
		}
	}
	ordered.First, ordered.Last = outer, inner
	ordered.Append(fx.Hook{}) // First needs a hook to go before, also where the decorator sees none
	return a, nil
}

func closeConnection(ctx context.Context, conn *connect.Connection) error {
	ctx, cancel := lifecycle.Fresh(ctx)
	defer cancel()
	return conn.Close(ctx)
}
