package hemera

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
)

// flushTime bounds a round trip to the server when the context does not.
const flushTime = 10 * time.Second

type groupKey struct{ topic, queue string }

// group is the one subscription that the routes of a topic and a queue group share.
type group struct {
	groupKey
	routes  int
	actions atomic.Int64
	sub     *nats.Subscription
	closed  chan struct{}
}

func (b *Bridge) serve(ctx context.Context, r *core.Route) (func(context.Context) error, error) {
	info := r.Info()
	key, actions := groupKey{info.Topic, info.Queue}, int64(1)
	if info.Listener {
		actions = 0
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	g := b.groups[key]
	if g == nil {
		g = &group{groupKey: key, closed: make(chan struct{})}
		if b.open {
			if err := b.subscribe(ctx, g); err != nil {
				return nil, err
			}
		}
		b.groups[key] = g
	}
	g.routes++
	g.actions.Add(actions)
	return func(ctx context.Context) error {
		defer g.actions.Add(-actions)
		return b.leave(ctx, g)
	}, nil
}

// subscribeAll waits for Open: a member of Hemera's group must have every pattern from its first message on.
func (b *Bridge) subscribeAll(ctx context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open = true
	for _, g := range b.groups {
		if err := b.subscribe(ctx, g); err != nil {
			return err
		}
	}
	return nil
}

func (b *Bridge) subscribe(ctx context.Context, g *group) error {
	nc := b.host.Conn()
	before := nc.LastError()
	sub, err := nc.QueueSubscribe(g.topic, g.queue, func(msg *nats.Msg) { b.receive(g, msg) })
	if err != nil {
		return core.ErrUnavailable.Withf("subscribing to %q: %w", g.topic, err)
	}
	sub.SetClosedHandler(func(string) { close(g.closed) })
	ctx, cancel := context.WithTimeout(ctx, flushTime)
	defer cancel()
	if err = nc.FlushWithContext(ctx); err == nil {
		err = denial(nc, before, g.topic)
	}
	if err != nil {
		_ = sub.Unsubscribe() // the first error says why
		return fmt.Errorf("subscribing to %q: %w", g.topic, err)
	}
	g.sub = sub
	return nil
}

// denial returns the permission for a topic that the server has refused since before, if any.
func denial(nc *nats.Conn, before error, topic string) error {
	err := nc.LastError()
	if errors.Is(err, before) || !errors.Is(err, nats.ErrPermissionViolation) || !strings.Contains(err.Error(), fmt.Sprintf("%q", topic)) {
		return nil
	}
	return core.ErrForbidden.Withf("%w", err)
}

// leave ends a group with its last route, once what the server had sent is handed over.
func (b *Bridge) leave(ctx context.Context, g *group) error {
	b.mu.Lock()
	g.routes--
	last := g.routes == 0
	if last {
		delete(b.groups, g.groupKey)
	}
	b.mu.Unlock()
	if !last || g.sub == nil {
		return nil
	}
	defer func() { _ = g.sub.Unsubscribe() }() // fails if the drain has finished
	if !b.host.Conn().IsConnected() || g.sub.Drain() != nil {
		return nil
	}
	select {
	case <-g.closed:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("draining topic %q: %w", g.topic, ctx.Err())
	}
}
