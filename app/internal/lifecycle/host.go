package lifecycle

import (
	"context"
	"errors"

	"go.uber.org/fx"

	"github.com/patchbay-go/patchbay/core"
)

// Split returns the two halves of a host's life. Between outer and inner the host's
// plugins run and it answers its own calls, but no others. Release runs once
// the host has stopped, or has failed to start.
func Split(host *core.Host, release func(context.Context) error) (outer, inner fx.Hook) {
	outer.OnStart = func(ctx context.Context) error {
		if err := host.Driver().Prepare(ctx); err != nil {
			return errors.Join(err, release(ctx))
		}
		return nil
	}
	outer.OnStop = func(ctx context.Context) error { return errors.Join(host.Stop(ctx), release(ctx)) }
	return outer, fx.Hook{OnStart: host.Start, OnStop: host.Driver().Drain}
}
