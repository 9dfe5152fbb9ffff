package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"
)

// prepare fixes all that a live route's calls read without a lock.
func (r *Route) prepare() {
	h := r.host
	layers := slices.Concat(h.serveLayers, r.opts.middleware)
	if len(layers) > h.observers {
		r.shape = nil // middleware may read any field
	}
	r.unseen = r.typed && len(layers) == h.observers
	r.handler, r.timeout = chain(r.inner, layers...), cmp.Or(r.opts.timeout, h.cfg.Timeout)
	r.lane.mu.Lock()
	defer r.lane.mu.Unlock()
	r.lane.host, r.lane.limits, r.lane.serve = h, r.opts.limits.or(h.cfg.Limits), r.serve
}

// offer queues c on the route, or answers it if the queue is full. It returns
// false, with c unanswered, if the route has just been removed.
func (r *Route) offer(c *call, hasTopic, wait bool) bool {
	outcome := r.admit(c, hasTopic, wait)
	if outcome == laneFull {
		c.answer(nil, r.overloaded())
	}
	return outcome != laneClosed
}

func (r *Route) admit(c *call, hasTopic, wait bool) admission {
	if r.refuseIfUnmeant(c) {
		return admitted // and answered
	}
	c.req.Route, c.req.Pattern = r, r.pattern.String()
	if !hasTopic && (r.shape.HasTopic() || len(c.req.Body) == 0) {
		nameTopic(&c.req)
	}
	if c.req.deadline == 0 && c.req.Kind != KindEvent {
		c.req.deadline = now() + r.timeout
	}
	return r.lane.admit(c, wait)
}

func (r *Route) overloaded() *Error {
	e := refuse(ErrOverloaded, "the queue of %s is full in service %q", r.pattern, r.host.cfg.Name)
	r.count(0, e)
	return e
}

func (r *Route) serve(c *call, start time.Duration) (end time.Duration) {
	if e := c.unwanted(start); e != nil {
		r.count(0, e)
		c.answer(nil, e)
		return start
	}
	if c.req.deadline == 0 {
		c.req.deadline = start + r.timeout // an event's time starts with its handler
	}
	var body []byte
	var failure *Error
	returned := false
	defer func() {
		if !returned {
			failure = r.Failure(r.crashed(recover()))
		}
		end = now()
		r.count(end-start, failure)
		c.end()
		c.answer(body, failure)
	}()
	body, err := r.invoke(c)
	if err != nil {
		if r.host.abandoned.Load() && errors.Is(err, context.Canceled) {
			err = ErrUnavailable.Withf("service %q stopped before the call had finished", r.host.cfg.Name)
		}
		failure = r.Failure(err)
		failure.NotRun = !c.entered.Load()
	}
	returned = true
	return end
}

func (r *Route) invoke(c *call) ([]byte, error) {
	result, err := r.handler(c.lend(), &c.req)
	if err != nil || c.req.Kind == KindEvent || c.req.Kind == KindDurable && result == nil {
		return nil, err
	}
	body, err := c.encode(result)
	if err != nil {
		r.host.log.Error("result cannot be encoded", "pattern", r.pattern.String(), "error", err)
		return nil, ErrInternal.Withf("the result of %s cannot be encoded", r.pattern)
	}
	if limit := r.host.maxBody(); len(body) > limit && !c.inline {
		return nil, ErrTooLarge.Withf("the reply has %d bytes, and the limit is %d", len(body), limit)
	}
	return body, nil
}

func (r *Route) crashed(value any) error {
	r.host.log.Error("handler panicked", "pattern", r.pattern.String(), "panic", value, "stack", string(debug.Stack()))
	return ErrInternal.Withf("the handler of %s panicked", r.pattern)
}

func (r *Route) count(busy time.Duration, failure *Error) {
	r.calls.Add(1)
	r.busy.Add(int64(busy))
	if failure != nil {
		r.failures.Add(1)
		r.lastError.Store(new(fmt.Sprintf("%d:%s", failure.Code, failure.Name)))
	}
}

// Serve runs the route's middleware and handler on the calling goroutine, for
// a plugin that matches and paces its own deliveries. The body need not be
// JSON. The handler sees ctx's values, and its error comes back as it is.
func (r *Route) Serve(ctx context.Context, req *Request) (result Raw, err error) {
	h, start := r.host, now()
	if state := h.state.Load(); state != running && state != draining {
		return nil, h.notRunning()
	}
	c := &call{req: *req, host: h, meta: metaOf(ctx), inline: true, depth: 1}
	c.scope.Store(&scope{parent: ctx})
	c.req.Route, c.req.Pattern, c.req.call, c.req.deadline = r, r.pattern.String(), c, start+r.timeout
	if deadline, ok := ctx.Deadline(); ok {
		c.req.deadline = deadline.Sub(epoch)
	}
	h.active[fromAction].Add(1)
	defer h.active[fromAction].Add(-1)
	defer func() {
		if value := recover(); value != nil {
			err = r.crashed(value)
		}
		var failure *Error
		if err != nil {
			failure = AsError(err)
		}
		r.count(now()-start, failure)
		c.end()
	}()
	body, err := r.invoke(c)
	return c.detach(body), err
}
