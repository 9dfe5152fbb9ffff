package core

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/queue"
	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/internal/wire"
)

func routeOf(own *table.Own) *Route { return own.Route.(*Route) } //nolint:errcheck // the host adds nothing else

// weigh returns what a message counts against a queue's bytes.
func weigh(m *driver.Message) int32 {
	const callWeight = 256
	return int32(wire.Size(m) + callWeight)
}

// offer queues a message on the route, or answers it with the reason why not.
// It returns false, with no answer, if the route has just been removed.
func (r *Route) offer(m *driver.Message, to driver.Address, topic pattern.TopicField, class class) bool {
	outcome, err := r.admit(m, to, topic, class)
	if err != nil {
		r.host.refuse(m, to, err, r.pattern.String())
	}
	return outcome != queue.Closed
}

// offerEvent tells a publisher in this host if the route has no room for its event.
func (r *Route) offerEvent(m *driver.Message, topic pattern.TopicField, class class) *Error {
	_, err := r.admit(m, driver.Address{}, topic, class)
	return err
}

// admit is the only way into a route.
func (r *Route) admit(m *driver.Message, to driver.Address, topic pattern.TopicField, class class) (queue.Outcome, *Error) {
	if m.Only != 0 && m.Only != r.digest || m.Header != nil && r.lacksGuard(m.Header.Get(driver.HeaderNeeds)) {
		e := r.failure(ErrNotFound.Withf("the message leads to another action than the caller meant"))
		e.NotRun = true
		return queue.Full, e
	}
	c := &call{to: to, meta: m.Meta, mark: m.Mark, parent: m.Context, depth: max(m.Depth, 1), chain: m.Chain, class: class}
	c.req = Request{
		Kind: m.Kind, InProcess: m.Reach.Has(driver.LocalRoutes), Unsampled: m.Unsampled, Topic: m.Topic, Pattern: r.pattern.String(),
		Body: r.bodyOf(m, topic), Header: m.Header, Reply: m.Reply, Route: r, call: c, deadline: m.Deadline,
	}
	entry := queue.Entry{Job: c, Size: weigh(m)}
	switch d, delivered := to.Responder.(*delivery); {
	case delivered:
		entry.Policy, d.call = queue.Inline, c
	case m.Kind == KindEvent && m.Wait:
		entry.Policy = queue.Block
	case m.Kind == KindEvent:
		entry.Policy = queue.FillBytes
	case m.Chain != 0 && m.Chain&r.chainBits() == r.chainBits():
		entry.Policy, entry.Depth = queue.Nested, c.depth
	}
	if m.Kind == KindEvent {
		c.req.deadline = 0 // its time starts with its handler
	} else if m.Deadline == 0 {
		c.req.deadline = clock.Now() + r.own.Timeout
	}
	entry.Deadline = c.req.deadline
	active := &r.host.life.active[class]
	active.Add(1)
	outcome := r.queue.Offer(entry)
	if outcome != queue.Admitted {
		active.Add(-1)
	}
	if outcome != queue.Full {
		return outcome, nil
	}
	e := driver.Refuse(ErrOverloaded, "the queue of %s is full in service %q", r.pattern, r.host.Name())
	if entry.Policy == queue.Nested {
		e = driver.Refuse(ErrOverloaded, "%s is called from within itself, and has no free place in service %q", r.pattern, r.host.Name())
	}
	if r.count(0, e); m.Kind == KindEvent {
		r.dropped.Add(1)
	}
	return outcome, e
}

// chainBits stands for the route in a message's Chain.
func (r *Route) chainBits() (bits uint64) {
	for hash, n := r.digest*0x9e3779b97f4a7c15, 0; n < 5; hash, n = hash<<6, n+1 {
		bits |= 1 << (hash >> 58)
	}
	return bits
}

// bodyOf fills in a missing topic for a handler that may read it in the body.
func (r *Route) bodyOf(m *driver.Message, topic pattern.TopicField) []byte {
	if topic != pattern.HasTopic && !r.opts.verbatim && (r.shape.HasTopic() || len(m.Body) == 0) {
		return pattern.FillTopic(m.Body, m.Topic, topic)
	}
	return m.Body
}

// Run implements queue.Job.
func (c *call) Run(start time.Duration) (end time.Duration, expired bool) {
	r := c.req.Route
	reply := driver.Reply{Err: c.unwanted(start)}
	if reply.Err != nil {
		c.finish(reply, 0)
		return start, true
	}
	if c.req.deadline == 0 {
		c.req.deadline = start + r.own.Timeout
	}
	returned := false
	defer func() {
		if !returned { // a panic, or runtime.Goexit
			r.host.log.Error("handler panicked", "pattern", c.req.Pattern, "trace", c.trace(), "panic", recover(), "stack", string(debug.Stack()))
			reply.Err = r.failure(ErrInternal.Withf("the handler of %s panicked", r.pattern))
		}
		end = clock.Now()
		expired = reply.Err != nil && end >= c.req.deadline
		r.latency.Add(end-start, end)
		c.finish(reply, end-start)
	}()
	if err := c.invoke(&reply); err != nil {
		if r.host.life.calls.Err() != nil && errors.Is(err, context.Canceled) {
			err = ErrUnavailable.Withf("service %q stopped before the call had finished", r.host.Name())
		}
		reply.Body, reply.Err = nil, r.failure(err)
		reply.Err.NotRun = !c.entered.Load()
		c.logFailure(err, reply.Err)
	}
	reply.Header, returned = c.replyHeader, true
	return end, expired
}

// unwanted says why the call should not start, if there is a reason.
func (c *call) unwanted(at time.Duration) *Error {
	h := c.req.Route.host
	switch d, delivered := c.to.Responder.(*delivery); {
	case c.req.deadline != 0 && at >= c.req.deadline:
		return errNotRun(context.DeadlineExceeded)
	case h.life.abandoned.Load():
		return driver.Refuse(ErrUnavailable, "service %q has stopped", h.Name())
	case h.cancels.Has(c.to.CancelKey), delivered && d.started.Swap(true), c.parent != nil && c.parent.Err() != nil:
		return errNotRun(context.Canceled)
	}
	return nil
}

// encoded is a result that its typed handler has encoded.
type encoded codec.Buffer

// invoke runs the middleware and the handler, and puts the result into reply.
func (c *call) invoke(reply *driver.Reply) error {
	r := c.req.Route
	if err := r.checkInherited(); err != nil {
		return err
	}
	result, err := r.handler(c, &c.req)
	if err != nil || c.to.Responder == nil {
		return err
	}
	switch result := result.(type) {
	case Raw:
		reply.Body = result
	case *encoded:
		reply.Buffer = (*codec.Buffer)(result)
	default:
		if reply.Buffer, err = codec.Encode(result); err != nil {
			r.host.log.Error("result cannot be encoded", "pattern", c.req.Pattern, "error", err)
			return ErrInternal.Withf("the result of %s cannot be encoded", r.pattern)
		}
	}
	if reply.Buffer != nil {
		reply.Body = reply.Buffer.Bytes()
	}
	if _, delivered := c.to.Responder.(*delivery); len(reply.Body)+wire.HeaderSize(c.replyHeader) > r.host.maxBody() && !delivered {
		c.replyHeader = nil
		return ErrTooLarge.Withf("the reply has %d bytes, and the limit is %d", len(reply.Body), r.host.maxBody())
	}
	return nil
}

// finish counts and answers a call that was admitted.
func (c *call) finish(reply driver.Reply, took time.Duration) {
	r, req := c.req.Route, &c.req
	r.count(took, reply.Err)
	c.end()
	if r.host.taps.on() {
		m := driver.Message{Kind: req.Kind, Topic: req.Topic, Body: req.Body, Header: req.Header, Meta: c.meta, Depth: c.depth, Mark: c.mark}
		if req.InProcess {
			m.Reach = everywhere
		}
		r.host.taps.show(driver.Call{Served: true, Message: m, Reply: reply, Pattern: req.Pattern, Instance: r.host.ID(), Took: took})
	}
	c.logEnd(reply.Err, took)
	const smallReply = 1 << 10 // weighs little more than its call did
	if size := len(reply.Body); c.to.Deferred && size > smallReply {
		r.queue.Charge(size)
		reply.Sent = func() { r.queue.Charge(-size) }
	}
	reply.Deadline = req.deadline
	respond(c.to, reply)
	r.host.life.active[c.class].Add(-1)
}

// failure returns the error that a caller gets when the route's handler returns err.
func (r *Route) failure(err error) *Error {
	return driver.Failure(err, Hop{Service: r.host.Name(), Instance: r.host.ID(), Pattern: r.pattern.String()})
}

func (r *Route) count(busy time.Duration, failure *Error) {
	r.calls.Add(1)
	r.busy.Add(int64(busy))
	if failure != nil {
		r.failures.Add(1)
		r.lastError.Store(new(fmt.Sprintf("%d:%s", failure.Code, failure.Name)))
	}
}
