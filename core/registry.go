package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/wildcard"
)

const (
	// changeTime bounds an Add on a running host.
	changeTime = 15 * time.Second
	// parallelTopics is how many topics are looked up at once.
	parallelTopics = 64
)

// registry is the host's own routes. It puts them into the table, and gives them to their transports.
type registry struct {
	hasLocal atomic.Bool

	// change orders the changes of routes, which can take long. It is taken before mu.
	change           turn
	entered, serving bool     // a new route goes into the table, and to its transport
	removed          []*Route // with calls still running

	transporting sync.Mutex

	mu    sync.RWMutex
	byKey map[routeKey]*Route
	added int
}

// placement is how far a route has come. The registry's change lock guards it.
type placement struct {
	order     int
	inTable   bool
	unfollow  func()           // ends the host's interest in its topic
	transport driver.Transport // set while that serves it
}

// routeKey is what two routes of one host must differ in.
type routeKey struct {
	pattern, group string
	local          bool
}

func (r *Route) key() routeKey {
	if r.listener {
		return routeKey{r.pattern.String(), r.group, r.opts.local}
	}
	return routeKey{pattern: r.pattern.String()}
}

// Routes lists the host's own routes, in the order of adding.
func (h *Host) Routes() []*Route {
	h.routes.mu.RLock()
	defer h.routes.mu.RUnlock()
	return slices.SortedFunc(maps.Values(h.routes.byKey), func(a, b *Route) int { return cmp.Compare(a.order, b.order) })
}

// rekey lists a route under its key, in place of an earlier one.
func (g *registry) rekey(r *Route, was routeKey) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.byKey, was)
	switch taken := g.byKey[r.key()] != nil; {
	case taken && r.listener:
		return ErrInvalid.Withf("the host already listens for %s in queue group %q; give another listener a Queue of its own", r.pattern, r.group)
	case taken:
		return ErrInvalid.Withf("the host already has %s", r.pattern)
	case g.sharesGroup(r):
		return ErrInvalid.Withf("route %s: a topic's actions and listeners cannot share queue group %q", r.pattern, r.group)
	}
	if g.byKey == nil {
		g.byKey = map[routeKey]*Route{}
	}
	if g.byKey[r.key()] = r; r.order == 0 {
		g.added++
		r.order = g.added
	}
	return nil
}

// sharesGroup finds an action and a listener in one queue group. NATS would give each only some of the messages.
func (g *registry) sharesGroup(r *Route) bool {
	onNATS := func(r *Route) bool { return !r.opts.local && r.host.plugins.transportOf(r.pattern.Topic) == nil }
	if r.opts.queue == nil || !onNATS(r) {
		return false
	}
	for _, other := range g.byKey {
		if other.listener != r.listener && other.group == r.group && onNATS(other) && wildcard.Overlap(other.pattern.Topic, r.pattern.Topic) {
			return true
		}
	}
	return r.listener && r.group == driver.ActionQueue
}

// register takes a new route as far as the host's others have come.
func (h *Host) register(r *Route) error {
	g := &h.routes
	g.change.Lock()
	defer g.change.Unlock()
	if h.life.state.Load() >= closed {
		return ErrUnavailable.Withf("the host has stopped")
	}
	if err := g.rekey(r, routeKey{}); err != nil || !g.entered {
		return err
	}
	ctx, cancel := context.WithTimeout(h.life.changes, changeTime)
	defer cancel()
	err := h.enter(ctx, []*Route{r})
	if err == nil && g.serving {
		err = h.serve(ctx, []*Route{r})
	}
	if err != nil {
		_ = h.withdraw(ctx, []*Route{r}) // the first error says why
	}
	return err
}

// enter puts routes into the table, where the host's own calls find them. It first
// learns their topics' other routes, so that none answers for a special case.
func (h *Host) enter(ctx context.Context, routes []*Route) error {
	h.routes.entered = true
	var lookups errgroup.Group
	lookups.SetLimit(parallelTopics)
	for _, r := range routes {
		if err := r.checkGuards(); err != nil {
			return errors.Join(err, lookups.Wait())
		}
		if _, shared := h.transportOf(r.pattern.Topic); shared && !r.listener && !r.opts.local {
			lookups.Go(func() (err error) {
				if r.unfollow, err = h.nats.Gossip.Follow(ctx, r.pattern.Topic, true); err != nil {
					return AsError(fmt.Errorf("serving topic %q: %w", r.pattern.Topic, err))
				}
				return nil
			})
		}
	}
	if err := lookups.Wait(); err != nil {
		return err
	}
	// The most specific come first, for the same reason.
	for _, r := range slices.SortedStableFunc(slices.Values(routes), bySpecificity) {
		r.prepare(h.routes.serving)
		if r.inTable = true; r.opts.local {
			h.routes.hasLocal.Store(true)
		}
		if r.listener {
			h.table.AddListener(&r.own)
		} else {
			h.table.AddAction(r.pattern, &r.own)
		}
	}
	return nil
}

func bySpecificity(a, b *Route) int { return cmp.Compare(len(b.pattern.Fields), len(a.pattern.Fields)) }

// changeTransport runs one step of a transport at a time, and does not outwait ctx for one that is stalled.
func (h *Host) changeTransport(ctx context.Context, step func() error) error {
	return natsconn.Within(ctx, func() error {
		h.routes.transporting.Lock()
		defer h.routes.transporting.Unlock()
		return h.recovering(step)
	})
}

// serve gives routes to their transports.
func (h *Host) serve(ctx context.Context, routes []*Route) error {
	h.routes.serving = true
	byTransport := map[driver.Transport][]*Route{}
	for _, r := range routes {
		if t, _ := h.transportOf(r.pattern.Topic); t != nil && !r.opts.local {
			byTransport[t] = append(byTransport[t], r)
		}
	}
	for t, routes := range byTransport {
		for _, r := range routes {
			r.transport = t
		}
		if err := h.changeTransport(ctx, func() error { return t.Serve(ctx, driverRoutes(routes)) }); err != nil {
			return err
		}
	}
	return nil
}

// leave takes routes from their transports.
func (h *Host) leave(ctx context.Context, routes []*Route, forGood bool) (err error) {
	byTransport := map[driver.Transport][]*Route{}
	for _, r := range routes {
		if r.listener {
			r.queue.Unblock()
		}
		if r.transport != nil {
			byTransport[r.transport], r.transport = append(byTransport[r.transport], r), nil
		}
	}
	for t, routes := range byTransport {
		err = errors.Join(err, h.changeTransport(ctx, func() error { return t.Leave(ctx, driverRoutes(routes), forGood) }))
	}
	return err
}

// withdraw undoes register, as far as that had come.
func (h *Host) withdraw(ctx context.Context, routes []*Route) error {
	g, err := &h.routes, h.leave(ctx, routes, true)
	g.removed = slices.DeleteFunc(g.removed, func(old *Route) bool { return old.queue.Len() == 0 })
	for _, r := range routes {
		if r.inTable && r.listener {
			h.table.RemoveListener(&r.own)
		} else if r.inTable {
			h.table.AddAction(r.pattern, nil)
		}
		if r.inTable = false; r.unfollow != nil {
			r.unfollow()
		}
		r.queue.Close(false)
		g.removed = append(g.removed, r)
		g.mu.Lock()
		if g.byKey[r.key()] == r {
			delete(g.byKey, r.key())
		}
		g.mu.Unlock()
	}
	return err
}

// Remove ends the route, and waits for its accepted calls. The pattern is
// released unless another host holds it. Removing it again does nothing.
func (r *Route) Remove(ctx context.Context) error {
	if err := r.host.routes.change.lockWithin(ctx, "another change of routes"); err != nil {
		return err
	}
	withdrawing, cancel := r.host.interruptible(ctx)
	defer cancel()
	err := r.host.withdraw(withdrawing, []*Route{r})
	r.host.routes.change.Unlock()
	if c := callFrom(ctx); c != nil && c.req.Route == r {
		return err // its own handler cannot wait for itself
	}
	if !clock.Await(ctx, func() bool { return r.queue.Len() == 0 }) {
		return errors.Join(err, fmt.Errorf("route %s is removed, but %d calls still run: %w", r.pattern, r.queue.Len(), ctx.Err()))
	}
	return err
}
