package hemera

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/natsconn"
)

type groupKey struct{ topic, queue string }

// group is the one subscription that the routes of a topic and a queue group share.
type group struct {
	groupKey
	routes  int
	actions atomic.Int64
	subs    natsconn.Subs
}

// transport is the Bridge as a driver.Transport.
type transport struct{ *Bridge }

func actionsIn(info core.RouteInfo) int64 {
	if info.Listener {
		return 0
	}
	return 1
}

// Serve counts all routes first: a member of Hemera's group must have every pattern from its first message on.
func (b transport) Serve(ctx context.Context, routes []driver.Route) error {
	for _, r := range routes {
		info := r.Info()
		key := groupKey{info.Topic, info.Queue}
		if b.groups[key] == nil {
			b.groups[key] = &group{groupKey: key}
		}
		b.groups[key].routes++
		b.groups[key].actions.Add(actionsIn(info))
	}
	for _, g := range b.groups {
		if g.subs != nil {
			continue
		}
		var err error
		want := natsconn.Want{Subject: g.topic, Queue: g.queue, Handler: func(msg *nats.Msg) { b.receive(g, msg) }}
		if g.subs, err = b.host.Driver().Conn().Listen(ctx, want); err != nil {
			return core.AsError(fmt.Errorf("subscribing to %q: %w", g.topic, err))
		}
	}
	return nil
}

// Leave ends a group with its last route, once what the server had sent is handed over.
func (b transport) Leave(ctx context.Context, routes []driver.Route, _ bool) (err error) {
	for _, r := range routes {
		info := r.Info()
		g := b.groups[groupKey{info.Topic, info.Queue}]
		defer g.actions.Add(-actionsIn(info))
		if g.routes--; g.routes > 0 {
			continue
		}
		delete(b.groups, g.groupKey)
		if left := b.host.Driver().Conn().Drain(ctx, g.subs); left > 0 {
			err = errors.Join(err, fmt.Errorf("abandoned %d calls on topic %q: %w", left, g.topic, ctx.Err()))
		}
	}
	return err
}
