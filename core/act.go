package core

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/wire"
)

// Act calls the most specific action that fits pattern laid over in, and
// decodes its result into out. Both may be nil. With an empty pattern, in names
// the topic. A payload of type Raw, json.RawMessage or []byte is taken as JSON.
// Every error is an *Error.
func (h *Host) Act(ctx context.Context, pattern string, in, out any, opts ...CallOption) error {
	req := Request{opts: noOptions.with(opts)}
	if err := h.message(&req, pattern, in); err != nil {
		return err
	}
	body, err := h.act(ctx, &req)
	if err != nil || out == nil || len(body) == 0 {
		return err
	}
	return unfit(decodeInto(body, out))
}

// unfit turns a failure to decode a reply into the call's error.
func unfit(err error) error {
	if err == nil {
		return nil
	}
	failure := ErrInternal.Withf("the reply does not fit the result: %w", err)
	failure.called = true
	return failure
}

// Publish sends an event and does not wait for its listeners. An action that
// fits runs too, once. Events are not stored: a service that is down misses them.
func (h *Host) Publish(ctx context.Context, pattern string, in any, opts ...CallOption) error {
	req := Request{Kind: KindEvent, opts: noOptions.with(opts)}
	if err := h.message(&req, pattern, in); err != nil {
		return err
	}
	_, err := h.act(ctx, &req)
	return err
}

// Intercept runs the calling side's middleware around send, for a plugin that
// delivers a request in its own way. Send finds the trace context in the
// request's header, and its result and error come back as they are.
func (h *Host) Intercept(ctx context.Context, req *Request, send Handler, opts ...CallOption) (any, error) {
	if !h.takesCalls() {
		return nil, h.notRunning()
	}
	o := *noOptions.with(opts)
	o.send, req.opts = send, &o
	ctx, cancel := h.begin(ctx, req)
	defer cancel()
	if h.caller == nil {
		return send(ctx, req)
	}
	return h.caller(ctx, req)
}

var traceHeaders = []string{"traceparent", "tracestate"}

// begin completes a request with its deadline, its headers and the trace that it belongs to.
func (h *Host) begin(ctx context.Context, req *Request) (context.Context, context.CancelFunc) {
	o, cancel := req.opts, context.CancelFunc(func() {})
	if o.timeout != 0 {
		ctx, cancel = context.WithTimeout(ctx, o.timeout)
	}
	if deadline, ok := ctx.Deadline(); ok {
		req.deadline = min(deadline.Sub(epoch), forever)
	} else {
		req.deadline = now() + h.cfg.Timeout
	}
	if req.Kind == KindAct {
		req.Kind = o.kind
	}
	for key := range o.header {
		req.SetHeader(key, o.header.Get(key))
	}
	if parent := callFrom(ctx); parent != nil && req.Header.Get(traceHeaders[0]) == "" {
		req.Unsampled = parent.req.Unsampled
		for _, key := range traceHeaders {
			if value := parent.req.Header.Get(key); value != "" {
				req.SetHeader(key, value)
			}
		}
	}
	return ctx, cancel
}

func (h *Host) act(ctx context.Context, req *Request) ([]byte, error) {
	if h.state.Load() == created {
		return nil, h.notRunning()
	}
	ctx, cancel := h.begin(ctx, req)
	defer cancel()
	var body []byte
	var failure *Error
	if h.caller == nil {
		body, failure = h.send(ctx, req)
	} else {
		body, failure = h.sendThroughMiddleware(ctx, *req)
	}
	if failure != nil {
		failure.called = true
		return nil, failure
	}
	return body, nil
}

// sendThroughMiddleware takes a copy, so that a call with no middleware stays off the heap.
func (h *Host) sendThroughMiddleware(ctx context.Context, req Request) ([]byte, *Error) {
	lent, _ := spareRequests.Get().(*Request)
	*lent = req
	result, err := h.caller(ctx, lent)
	if len(h.callLayers) == h.callObservers {
		*lent = Request{}
		spareRequests.Put(lent)
	}
	return encodeResult(result, err)
}

var spareRequests = sync.Pool{New: func() any { return new(Request) }}

func encodeResult(result any, err error) ([]byte, *Error) {
	var body []byte
	if err == nil && result != nil {
		body, err = encode(result)
	}
	if err != nil {
		return nil, AsError(err)
	}
	return body, nil
}

// innermost ends the calling side's middleware.
func (h *Host) innermost(ctx context.Context, req *Request) (any, error) {
	if req.opts == nil {
		return nil, ErrInternal.Withf("middleware must pass on the request that it got, or a copy")
	}
	if req.opts.send != nil {
		return req.opts.send(ctx, req)
	}
	body, err := h.send(ctx, req)
	if err != nil {
		return nil, err
	}
	return Raw(body), nil
}

// outgoing is a call on its way to a route.
type outgoing struct {
	topic     string
	frame     wire.Frame
	deadline  time.Duration
	opts      *options
	class     class
	nested    bool // a call that this host has accepted makes it
	relayed   bool
	group     *string // of a relayed call from the topic subject
	actionRan bool    // for an event, in this host
	delivered bool    // a route of this host has taken the event

	replyHeader nats.Header
}

func (h *Host) newOutgoing(ctx context.Context, out *outgoing, req *Request) *Error {
	*out = outgoing{
		topic: req.Topic, deadline: req.deadline, opts: req.opts,
		frame: wire.Frame{Kind: byte(req.Kind), Only: req.opts.only, Unsampled: req.Unsampled, Header: req.Header, Body: req.Body},
	}
	if deadline, ok := ctx.Deadline(); ok && h.caller != nil {
		out.deadline = min(out.deadline, deadline.Sub(epoch)) // middleware may have shortened it
	}
	if parent := callFrom(ctx); parent != nil {
		if parent.depth >= MaxDepth {
			return errTooDeep()
		}
		out.frame.Depth = parent.depth + 1
		if out.nested = parent.host == h; out.nested {
			out.class = parent.class
		}
	}
	if m := metaOf(ctx); m != nil {
		out.frame.Meta = m.encoded
	}
	if !h.takesCalls() {
		return h.notRunning()
	}
	if err := ctx.Err(); err != nil {
		e := AsError(err)
		e.NotRun = true
		return e
	}
	if size, limit := out.frame.Size(), h.maxBody(); size > limit {
		return refuse(ErrTooLarge, "the request has %d bytes, and the limit is %d", size, limit)
	}
	return checkMetaSize(out.frame.Meta)
}

// failed keeps an event that some route has from reading as safe to send again.
func (out *outgoing) failed(err *Error) *Error {
	if err != nil && out.delivered {
		err.NotRun = false
	}
	return err
}

func (h *Host) send(ctx context.Context, req *Request) ([]byte, *Error) {
	var out outgoing
	if err := h.newOutgoing(ctx, &out, req); err != nil {
		return nil, err
	}
	if t := h.transportOf(req.Topic); t != nil && !req.opts.local {
		body, err := h.carry(ctx, t, *req, &out)
		return body, out.failed(err)
	}
	if req.Kind == KindEvent {
		return nil, out.failed(h.publish(&out))
	}
	return h.route(ctx, &out)
}

// localCall makes the call that a route of this host would get for out over NATS.
func (h *Host) localCall(out *outgoing) (*call, *Error) {
	c, err := h.newCall(new(call), out.topic, &out.frame, 0)
	c.class, c.req.InProcess = out.class, !out.opts.external
	if c.req.Kind != KindEvent {
		c.req.deadline = out.deadline
	}
	// Middleware on the calling side may send the request again.
	if h.caller != nil {
		c.req.Body, c.req.Header = slices.Clone(c.req.Body), maps.Clone(c.req.Header)
	}
	return c, err
}
