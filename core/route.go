package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/micro"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/latency"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/queue"
	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/wildcard"
)

var errNoHandler = ErrInvalid.Withf("the handler is nil")

// Route is an action or a listener that a host holds.
type Route struct {
	host     *Host
	pattern  *pattern.Pattern
	digest   uint64 // of its pattern
	listener bool
	typed    bool // its handler is not given the request
	opts     options
	group    string         // its queue group
	shape    *pattern.Shape // of what the handler decodes
	inner    Handler
	placement

	// Set when the route enters the table.
	own     table.Own
	row     table.Row // for a message that names the route
	handler Handler
	blind   bool // no handler or middleware keeps its requests or reads its results
	queue   queue.Queue

	guardSet                       atomic.Pointer[guardSet]
	calls, failures, dropped, busy atomic.Int64
	lastError                      atomic.Pointer[string]
	latency                        latency.Recent
}

// RouteInfo describes a route: its Pattern, Topic and Queue, whether it is a
// Listener, Broadcast or Local, its Go types In and Out, its Notes, its Weight and its Guards.
type RouteInfo = driver.RouteInfo

// Stats counts a route's Calls and Errors, refused ones included. It also has the events that
// were Dropped, the calls that are Active now, the time that the route was Busy, its recent P50 and P99, and the LastError.
type Stats = driver.Stats

// Add serves pattern. Once Add and Start have returned, every host can reach it.
func (h *Host) Add(pattern string, handle Handler, opts ...RouteOption) (*Route, error) {
	if handle == nil {
		return nil, errNoHandler
	}
	return h.add(&Route{opts: options{verbatim: isMounted(handle)}, inner: func(ctx context.Context, req *Request) (any, error) {
		req.enter(ctx)
		return handle(ctx, req)
	}}, pattern, opts)
}

// AddAll adds routes, and reports all that went wrong in one error. See Action.Handle.
func (h *Host) AddAll(routes ...func(*Host) error) (err error) {
	for _, add := range routes {
		err = errors.Join(err, add(h))
	}
	return err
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

func (h *Host) add(r *Route, text string, opts []RouteOption) (_ *Route, err error) {
	if r.pattern, err = pattern.Parse(text); err == nil {
		err = r.pattern.CheckType(r.opts.types.In)
	}
	if err != nil {
		return nil, ErrInvalid.Withf("%w", err)
	}
	r.host, r.digest = h, pattern.Digest(r.pattern.String())
	if err := r.configure(opts); err != nil {
		return nil, err
	}
	for _, hook := range h.plugins.list() {
		if err := r.offerTo(hook); err != nil {
			return nil, err
		}
	}
	if err := h.register(r); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *Route) offerTo(hook Hook) error {
	if hook.Route == nil {
		return nil
	}
	var opts []RouteOption
	if err := r.host.recovering(func() (err error) { opts, err = hook.Route(r); return err }); err != nil {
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
	case o.queue != nil && (*o.queue == "" || len(*o.queue) > driver.MaxQueueName || !wildcard.Printable(*o.queue)):
		err = fmt.Errorf("a queue group's name must have 1 to %d characters, and no white space", driver.MaxQueueName)
	case o.broadcast && (!r.listener || o.queue != nil):
		err = errors.New("only a listener with no queue group can have Broadcast")
	case checkWeight(o.weight) != nil:
		err = checkWeight(o.weight)
	case o.timeout < 0:
		err = errors.New("the timeout cannot be negative")
	}
	if err != nil {
		return ErrInvalid.Withf("route %s: %w", r.pattern, err)
	}
	switch {
	case o.queue != nil:
		r.group = *o.queue
	case o.verbatim:
		r.group = micro.DefaultQueueGroup
	case !r.listener:
		r.group = driver.ActionQueue
	case o.broadcast:
		r.group = wire.ListenerQueue + r.host.ID()
	default:
		// A group for each pattern, so a replica that lacks a listener never takes its events.
		r.group = fmt.Sprintf("%s%s.%x", wire.ListenerQueue, r.host.Name(), r.digest)
	}
	return nil
}

// prepare fixes all that a live route's calls read without a lock.
func (r *Route) prepare(late bool) {
	h, o := r.host, &r.opts
	r.guardSet.Store(nil) // a hook may have asked before all guards were there
	layers, blind := h.plugins.layers(func(hook Hook) Middleware { return hook.Serve }, o.middleware)
	r.handler, r.blind = chain(r.inner, layers), blind && r.typed
	r.own = table.Own{Parsed: r.pattern, Route: r, Local: o.local, Offer: table.Offer{
		Pattern: r.pattern.String(), Queue: r.group, Timeout: cmp.Or(o.timeout, h.cfg.Timeout), Verbatim: o.verbatim, Late: late,
		Weight: cmp.Or(o.weight, h.cfg.Weight), Sticky: o.sticky,
		Guards: slices.DeleteFunc(slices.Clone(o.guards), func(g driver.Guard) bool { return !g.Inherited || g.Open() }),
	}}
	if r.row.Pattern = r.pattern; blind { // other middleware may read any field
		r.own.Shape = r.shape
	}
	limits := o.limits.or(h.cfg.Limits)
	r.queue.Open(queue.Limits{Running: limits.Concurrency, Waiting: max(limits.Queue, 0), Bytes: int(limits.Bytes)}, &h.workers)
}

// Info describes the route.
func (r *Route) Info() RouteInfo {
	o, notes := &r.opts, map[string]string{}
	for _, note := range o.notes {
		if notes[note.Key] = note.Value; note.Current != nil {
			notes[note.Key] = note.Current()
		}
	}
	return RouteInfo{
		Pattern: r.pattern.String(), Topic: r.pattern.Topic, Queue: r.group, Listener: r.listener, Broadcast: o.broadcast, Local: o.local,
		In: o.types.In, Out: o.types.Out, Notes: notes, Guards: slices.Clone(o.guards),
		Weight: *cmp.Or(o.weight, r.host.cfg.Weight, new(table.DefaultWeight)),
	}
}

// Stats returns the route's counts so far.
func (r *Route) Stats() Stats {
	s := Stats{Errors: r.failures.Load(), Calls: r.calls.Load(), Dropped: r.dropped.Load(), Active: r.queue.Len(), Busy: time.Duration(r.busy.Load())}
	s.P50, s.P99 = r.latency.Quantile(0.5, clock.Now()), r.latency.Quantile(0.99, clock.Now())
	if last := r.lastError.Load(); last != nil {
		s.LastError = *last
	}
	return s
}
