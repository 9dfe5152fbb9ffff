package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/internal/link"
	"github.com/patchbay-go/patchbay/internal/pattern"
)

const (
	// ActionQueue is every action's default queue group. One name for all makes
	// NATS deliver a message once, even to overlapping topics.
	ActionQueue = "patchbay"
	// listenerQueue starts the names of listeners' default groups.
	listenerQueue = "patchbay.on."
)

var errNoHandler = ErrInvalid.Withf("the handler is nil")

// Route is an action or a listener that a host holds.
type Route struct {
	host     *Host
	pattern  *pattern.Pattern
	listener bool
	typed    bool // its handler is not given the request
	opts     options
	shape    *pattern.Shape // of what the handler decodes
	inner    Handler
	order    int
	digest   uint64 // of its pattern

	// Set when the route goes live.
	live, counted bool
	unseen        bool // no handler or middleware keeps its requests or reads its results
	handler       Handler
	lane          lane
	queue         string
	timeout       time.Duration
	cancels       link.Subs                   // of its topic, once it is removed as the last action there
	unsubscribe   func(context.Context) error // a Transport's

	calls, failures, busy atomic.Int64
	lastError             atomic.Pointer[string]
}

// RouteInfo describes a route.
type RouteInfo struct {
	Pattern, Topic             string
	Queue                      string
	Listener, Broadcast, Local bool
	In, Out                    reflect.Type // nil if untyped
	Notes                      map[string]string
}

// Stats counts a route's calls, refused ones included.
type Stats struct {
	Calls, Errors int64
	Active        int           // running or queued now
	Busy          time.Duration // spent in its handler and middleware
	LastError     string        // the code and name, never the message
}

// Add serves pattern. Once Add and Start have returned, every host can reach it.
func (h *Host) Add(pattern string, handle Handler, opts ...RouteOption) (*Route, error) {
	if handle == nil {
		return nil, errNoHandler
	}
	return h.add(&Route{inner: func(ctx context.Context, req *Request) (any, error) {
		req.enter(ctx)
		return handle(ctx, req)
	}}, pattern, opts)
}

// On listens for events. Each listener that fits gets an event once, on one of
// its service's replicas. An error is logged, and the event is not repeated.
func (h *Host) On(pattern string, handle func(context.Context, *Request) error, opts ...RouteOption) (*Route, error) {
	if handle == nil {
		return nil, errNoHandler
	}
	return h.add(&Route{listener: true, inner: func(ctx context.Context, req *Request) (any, error) {
		return nil, handle(ctx, req)
	}}, pattern, opts)
}

func (h *Host) add(r *Route, text string, opts []RouteOption) (*Route, error) {
	var err error
	if r.pattern, err = pattern.Parse(text); err != nil {
		return nil, ErrInvalid.Withf("%w", err)
	}
	r.host, r.digest = h, digest(r.pattern.String())
	if err := r.configure(opts); err != nil {
		return nil, err
	}
	h.mu.RLock()
	hooks := h.routeHooks
	h.mu.RUnlock()
	for _, hook := range hooks {
		if err := r.offerTo(hook); err != nil {
			return nil, err
		}
	}
	h.change.Lock()
	defer h.change.Unlock()
	if err := h.register(r); err != nil {
		return nil, err
	}
	if h.serving {
		ctx, cancel := context.WithTimeout(h.life, changeTime)
		defer cancel()
		if err := h.activate(ctx, []*Route{r}); err != nil {
			_ = h.withdraw(ctx, r) // the first error says why
			r.cancels.Close()
			return nil, err
		}
	}
	return r, nil
}

func (r *Route) offerTo(hook RouteHook) error {
	opts, err := hook(r)
	if err != nil {
		return fmt.Errorf("route %s: %w", r.pattern, err)
	}
	return r.configure(opts)
}

func (r *Route) configure(opts []RouteOption) error {
	o := &r.opts
	for _, opt := range opts {
		opt.applyRoute(o)
	}
	err := o.limits.check()
	switch {
	case o.queue != nil && (*o.queue == "" || len(*o.queue) > MaxQueueName || !pattern.Printable(*o.queue)):
		err = fmt.Errorf("a queue group's name must have 1 to %d characters, and no white space", MaxQueueName)
	case o.broadcast && (!r.listener || o.queue != nil):
		err = errors.New("only a listener with no queue group can have Broadcast")
	case o.timeout < 0:
		err = errors.New("the timeout cannot be negative")
	}
	if err != nil {
		return ErrInvalid.Withf("route %s: %w", r.pattern, err)
	}
	h := r.host
	switch {
	case o.queue != nil:
		r.queue = *o.queue
	case !r.listener:
		r.queue = ActionQueue
	case o.broadcast:
		r.queue = listenerQueue + h.id
	default:
		// A group for each pattern, so a replica that lacks a listener never takes its events.
		r.queue = fmt.Sprintf("%s%s.%x", listenerQueue, h.cfg.Name, r.digest)
	}
	return nil
}

// routeKey is what two routes of one host must differ in.
type routeKey struct {
	pattern, queue string
	local          bool
}

func (r *Route) key() routeKey {
	if r.listener {
		return routeKey{r.pattern.String(), r.queue, r.opts.local}
	}
	return routeKey{pattern: r.pattern.String()}
}

func (h *Host) register(r *Route) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.state.Load() >= draining:
		return ErrUnavailable.Withf("the host has stopped")
	case h.routes[r.key()] != nil && r.listener:
		return ErrInvalid.Withf("the host already listens for %s; give another listener a Queue of its own", r.pattern)
	case h.routes[r.key()] != nil:
		return ErrInvalid.Withf("the host already has %s", r.pattern)
	}
	if err := h.checkQueue(r); err != nil {
		return err
	}
	h.added++
	h.routes[r.key()], r.order = r, h.added
	return nil
}

// checkQueue keeps actions and listeners apart: NATS would give each only some of the messages.
func (h *Host) checkQueue(r *Route) error {
	if r.opts.queue == nil || !r.onNATS() {
		return nil
	}
	clash := r.listener && r.queue == ActionQueue
	for _, other := range h.routes {
		if other.listener != r.listener && other.queue == r.queue && other.onNATS() && !clash {
			_, clash = pattern.Meet(other.pattern.Topic, r.pattern.Topic)
		}
	}
	if clash {
		return ErrInvalid.Withf("route %s: a topic's actions and listeners cannot share queue group %q", r.pattern, r.queue)
	}
	return nil
}

// Remove ends the route, and waits for its accepted calls. The pattern is
// released unless another host holds it. Removing it again does nothing.
func (r *Route) Remove(ctx context.Context) error {
	h := r.host
	h.change.Lock()
	err := h.withdraw(ctx, r)
	defer r.cancels.Close()
	h.change.Unlock()
	if c := callFrom(ctx); c != nil && c.req.Route == r {
		return err // its own handler cannot wait for itself
	}
	if !link.Await(ctx, func() bool { return r.lane.load() == 0 }) {
		return errors.Join(err, fmt.Errorf("route %s is removed, but %d calls still run: %w", r.pattern, r.lane.load(), ctx.Err()))
	}
	return err
}

// Info describes the route.
func (r *Route) Info() RouteInfo {
	o := &r.opts
	return RouteInfo{
		Pattern: r.pattern.String(), Topic: r.pattern.Topic, Queue: r.queue,
		Listener: r.listener, Broadcast: o.broadcast, Local: o.local, In: o.in, Out: o.out, Notes: maps.Clone(o.notes),
	}
}

// Stats returns the route's counts so far.
func (r *Route) Stats() Stats {
	s := Stats{Errors: r.failures.Load(), Calls: r.calls.Load(), Active: r.lane.load(), Busy: time.Duration(r.busy.Load())}
	if last := r.lastError.Load(); last != nil {
		s.LastError = *last
	}
	return s
}

// Routes lists the host's own routes, in the order of adding.
func (h *Host) Routes() []*Route {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return slices.SortedFunc(maps.Values(h.routes), func(a, b *Route) int { return cmp.Compare(a.order, b.order) })
}

// readShape tells the matcher which keys the route can come to read.
func (r *Route) readShape() *pattern.Shape { return r.shape }
