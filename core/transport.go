package core

import (
	"context"
	"time"

	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// Transport carries a topic in another protocol. The host then sends and
// subscribes to nothing for that topic, and keeps no directory of it.
type Transport struct {
	// Send delivers a call that none of the host's own actions fits, or any event.
	// Its context has the call's deadline and metadata. To bound loops, it passes
	// Depth(ctx)+1 on, for the Delivery at the other end.
	Send Handler
	// Serve starts to receive messages for a route, and hands them to Accept or
	// Notify. Its stop function returns once it has handed over the last. During
	// Start other routes may not be live yet: wait for a Hook's Open.
	Serve func(context.Context, *Route) (stop func(context.Context) error, err error)
}

// SetTransport gives a topic to a Transport. With wildcards it takes every call
// and route that the topic covers, unless one has a transport of its own.
func (h *Host) SetTransport(topic string, t Transport) error {
	wild, err := pattern.CheckTopic(topic)
	switch {
	case err != nil:
		return ErrInvalid.Withf("%w", err)
	case t.Send == nil || t.Serve == nil:
		return ErrInvalid.Withf("a transport needs Send and Serve")
	}
	return h.beforeStart(func() error {
		if h.transports[topic] != nil {
			return ErrInvalid.Withf("topic %q already has a transport", topic)
		}
		if h.transports[topic] = &t; wild {
			h.wildTransports = append(h.wildTransports, topic)
		}
		return nil
	})
}

type viaTransport struct{}

// ViaTransport gives a call to its topic's Transport even if one of the host's own actions fits.
func ViaTransport() CallOption { return Attach(viaTransport{}) }

// Depth returns how deep the call that ctx belongs to is nested, from 1; outside a handler, 0.
func Depth(ctx context.Context) int {
	if c := callFrom(ctx); c != nil {
		return int(c.depth)
	}
	return 0
}

func (h *Host) carry(ctx context.Context, t *Transport, req Request, out *outgoing) ([]byte, *Error) {
	switch _, outward := Attached[viaTransport](&req); {
	case req.Kind == KindEvent:
		if err := h.publishHere(out, false); err != nil {
			return nil, err
		}
	case req.opts.instance != "" && req.opts.instance != h.id:
		return nil, refuse(ErrInvalid, "the transport of topic %q cannot address an instance", req.Topic)
	case !outward && (out.nested || h.state.Load() < draining):
		out.opts = out.opts.with([]CallOption{Local()})
		body, err := h.route(ctx, out)
		if unrouted := err != nil && len(err.Hops) == 0 && (err.Name == ErrNotFound.Name || err.Name == ErrUnavailable.Name); !unrouted {
			return body, err
		}
	}
	ctx, cancel := context.WithDeadline(ctx, req.Deadline())
	defer cancel()
	return encodeResult(t.Send(ctx, &req))
}

// Delivery is a message that a Transport has received.
type Delivery struct {
	// Request needs Topic and Body, and may have Header and Reply.
	Request Request
	// Queue is the group that received it. Only routes whose RouteInfo.Queue is the same see it.
	Queue string
	Meta  map[string]string
	// Depth is how deep the call is nested, or 0 if the protocol does not say.
	Depth int
	// Timeout is the time that the caller has left, or 0 for the route's own.
	Timeout time.Duration
	// Value is for the plugin's own middleware: see Delivered.
	Value any
}

// Delivered returns the Value of the Delivery that a served request came in.
func Delivered[T any](req *Request) (T, bool) { return Attached[T](&Request{opts: req.opts}) }

// deliver makes a call of a Delivery, and finds the host's most specific action for it, if any.
func (h *Host) deliver(d *Delivery, kind Kind) (*call, pattern.Match[*Route], *Error) {
	f := wire.Frame{
		Kind: byte(kind), Header: d.Request.Header, Body: d.Request.Body, Reply: d.Request.Reply,
		Depth: uint8(min(max(d.Depth, 0), MaxDepth+1)), Timeout: min(d.Timeout, 1<<60),
	}
	if len(d.Meta) > 0 {
		f.Meta = metaOf(WithAllMeta(context.Background(), d.Meta)).encoded
	}
	c, err := h.newCall(new(call), d.Request.Topic, &f, now())
	if !h.takesCalls() {
		err = h.notRunning()
	}
	if err != nil {
		return c, pattern.Match[*Route]{}, err
	}
	c.req.opts = &options{attached: []any{d.Value}}
	m, err := h.matchOwn(&c.req, &h.exposed)
	return c, m, err
}

// Accept queues an act for the host's most specific action, within that route's
// limits, and does not wait. It calls respond once, and Stop waits for that. The
// exception is an action in another queue group, which has a copy of its own.
func (h *Host) Accept(d Delivery, respond func(Raw, *Error)) {
	c, m, err := h.deliver(&d, KindAct)
	switch {
	case err != nil:
		respond(nil, err)
		return
	case m.Value == nil:
		respond(nil, errNoPattern(c.req.Topic))
		return
	case m.Value.queue != d.Queue:
		return
	case c.req.deadline == 0:
		c.req.deadline = now() + m.Value.timeout
	}
	w := h.pending.open(c.req.Topic, c.req.deadline, "")
	c.to = returnAddress{way: toWaiter, id: w.id}
	h.active[fromAction].Add(1)
	if !m.Value.offer(c, m.HasTopic, false) {
		h.pending.resolve(w.id, outcome{err: errNoPattern(d.Request.Topic)})
	}
	go func() {
		defer h.active[fromAction].Add(-1)
		got := h.pending.wait(context.Background(), w)
		respond(got.result())
	}()
}

// Notify queues an event for the host's most specific action and its listeners.
// It waits while they have no room, and logs what goes wrong.
func (h *Host) Notify(d Delivery) {
	c, m, err := h.deliver(&d, KindEvent)
	if err == nil {
		if m.Value != nil && m.Value.queue == d.Queue {
			m.Value.offer(c.copy(), m.HasTopic, true)
		}
		err = h.notify(c, d.Queue)
	}
	if err != nil {
		c.answer(nil, err)
	}
}

// Match lays pattern over in and returns the host's own most specific action
// for it, with the request to pass to Route.Serve.
func (h *Host) Match(pattern string, in any) (*Route, *Request, error) {
	req := &Request{InProcess: true}
	if err := h.message(req, pattern, in); err != nil {
		return nil, nil, err
	}
	m, err := h.matchOwn(req, &h.private, &h.exposed)
	if err == nil && m.Value == nil {
		err = errNoPattern(req.Topic)
	}
	if err != nil {
		return nil, nil, err
	}
	return m.Value, req, nil
}
