package core

import (
	"context"
	"sync"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// Act calls the most specific action that fits pattern laid over in, and
// decodes its result into out. Both may be nil. With an empty pattern, in names
// the topic. A payload of type Raw, json.RawMessage or []byte is taken as JSON.
// Every error is an *Error.
func (h *Host) Act(ctx context.Context, pattern string, in, out any, opts ...CallOption) error {
	req := Request{opts: noOptions.with(opts)}
	if err := h.compose(&req, pattern, in); err != nil {
		return err
	}
	reply := h.act(ctx, &req)
	defer reply.Release()
	if reply.Err != nil || out == nil || len(reply.Body) == 0 {
		return orNil(reply.Err)
	}
	return unfit(decodeInto(reply.Body, out))
}

// unfit turns a failure to decode a reply into the call's error.
func unfit(err error) error {
	if err == nil {
		return nil
	}
	return driver.CallError(ErrInternal.Withf("the reply does not fit the result: %w", err))
}

// Publish sends an event and does not wait for its listeners. An action that
// fits runs too, once. Events are not stored: a service that is down misses them.
func (h *Host) Publish(ctx context.Context, pattern string, in any, opts ...CallOption) error {
	req := Request{Kind: KindEvent, opts: noOptions.with(opts)}
	if err := h.compose(&req, pattern, in); err != nil {
		return err
	}
	return orNil(h.act(ctx, &req).Err)
}

var traceHeaders = []string{"traceparent", "tracestate"}

// act completes a request with its deadline, its headers and its trace, and sends it through the middleware.
// The reply's Body lasts until its Release.
func (h *Host) act(ctx context.Context, req *Request) (reply driver.Reply) {
	if h.life.state.Load() == created {
		return driver.Reply{Err: h.notRunning()}
	}
	o := req.opts
	if o.timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, o.timeout)
		defer cancel()
	}
	if deadline, ok := ctx.Deadline(); ok {
		req.deadline = clock.At(deadline)
	} else {
		req.deadline = clock.Now() + h.cfg.Timeout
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
	if h.plugins.caller == nil {
		reply = h.send(ctx, req)
	} else {
		reply.Body, reply.Err = h.sendThroughMiddleware(ctx, *req)
	}
	if reply.Err != nil && o.via == nil {
		reply.Body, reply.Err = nil, driver.CallError(reply.Err)
	}
	return reply
}

var spareRequests = sync.Pool{New: func() any { return new(Request) }}

// sendThroughMiddleware takes a copy, so that a call with no middleware stays off the heap.
func (h *Host) sendThroughMiddleware(ctx context.Context, req Request) (body []byte, _ *Error) {
	lent, _ := spareRequests.Get().(*Request)
	*lent = req
	result, err := h.plugins.caller(ctx, lent)
	if h.plugins.callerBlind {
		*lent = Request{}
		spareRequests.Put(lent)
	}
	if err == nil && result != nil {
		body, err = encode(result)
	}
	if err != nil {
		return nil, AsError(err)
	}
	return body, nil
}

// innermost ends the calling side's middleware, which may have changed the request.
func (h *Host) innermost(ctx context.Context, req *Request) (any, error) {
	if req.opts == nil {
		return nil, ErrInternal.Withf("middleware must pass on the request that it got, or a copy")
	}
	sent := *req
	if deadline, ok := ctx.Deadline(); ok {
		sent.deadline = min(sent.deadline, clock.At(deadline))
	}
	sent.restorePattern()
	reply := detach(h.send(ctx, &sent)) // middleware may keep it
	if reply.Err != nil {
		return nil, reply.Err
	}
	return Raw(reply.Body), nil
}

// send makes a request a message, and takes that to its routes.
func (h *Host) send(ctx context.Context, req *Request) (reply driver.Reply) {
	o, from, parent := req.opts, origin{class: fromProcess}, callFrom(ctx)
	m := driver.Message{
		Kind: req.Kind, Topic: req.Topic, Body: req.Body, Header: req.Header, Meta: metaOf(ctx), Deadline: req.deadline,
		Only: o.only, Named: req.named(), Unsampled: req.Unsampled, Reach: everywhere &^ o.unreached, Pattern: req.Pattern, Values: o.values,
	}
	if parent != nil {
		if m.Depth = parent.depth + 1; parent.req.Route.host == h {
			from = origin{class: parent.class, accepted: true}
		}
		if !m.Kind.Has(driver.OneWay) && !parent.ended.Load() {
			m.Chain = parent.chain | parent.req.Route.chainBits()
		}
		if m.Kind == KindEvent && !o.withToken && !h.cfg.EventTokens && m.Meta.Get(MetaAuthorization) == parent.meta.Get(MetaAuthorization) {
			m.Meta = m.Meta.Without(MetaAuthorization) // anyone may listen
		}
	}
	if err := ctx.Err(); err != nil {
		return driver.Reply{Err: errNotRun(err)}
	}
	if h.tapped(&m) {
		span := h.beginSpan(ctx, req, &m)
		defer func() { span.End(reply.Err) }()
	}
	switch reply.Err = h.check(&m); {
	case reply.Err != nil:
	case o.via != nil:
		reply = o.via(ctx, m)
	case wire.Size(&m) > h.maxBody():
		reply.Err = h.errTooLarge(&m)
	case m.Kind == KindEvent:
		reply.Err = h.publish(ctx, &m, from)
	default:
		reply = h.route(ctx, &m, from, o.instance)
	}
	if o.replyHeader != nil {
		*o.replyHeader = reply.Header
	}
	return reply
}

const everywhere = driver.External | driver.LocalRoutes

// check refuses a message that no route may get, on either side.
func (h *Host) check(m *driver.Message) *Error {
	switch state := h.life.state.Load(); {
	case state == created || state == stopped:
		return h.notRunning()
	case m.Depth > driver.MaxDepth:
		return driver.Refuse(ErrLoop, "the limit is %d", driver.MaxDepth)
	case m.Meta != "":
		return m.Meta.Check()
	}
	return nil
}

func (h *Host) errTooLarge(m *driver.Message) *Error {
	return driver.Refuse(ErrTooLarge, "the request has %d bytes, and the limit is %d", wire.Size(m), h.maxBody())
}
