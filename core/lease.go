package core

import (
	"context"
	"sync"
	"time"
)

// Garbage limits a service with quick handlers, and a call is most of it. Yet a
// handler may keep its context for ever. So it gets a lease, a quarter of the
// size: if it has not looked behind that when it returns, the call is reused.

var spareCalls = sync.Pool{New: func() any { return new(call) }}

func spareCall() *call {
	c, _ := spareCalls.Get().(*call)
	return c
}

// lease is a handler's context. It holds enough to make its call again.
type lease struct {
	mu       sync.Mutex
	call     *call // nil once reused
	route    *Route
	body     []byte
	deadline time.Duration

	depth           uint8
	unsampled, kept bool
}

// lend returns the context for c's handler: c itself, if a lease could not hold all that it says.
func (c *call) lend() context.Context {
	r := &c.req
	if !r.Route.unseen || c.to.way != toFrames || r.Kind != KindAct || r.Route.pattern.Wild || r.Reply != "" || r.Header != nil || c.meta != nil {
		return c
	}
	c.lease = &lease{call: c, route: r.Route, body: r.Body, deadline: r.deadline, depth: c.depth}
	return c.lease
}

// release ends the host's use of c.
func (c *call) release() {
	l := c.lease
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.kept && c.req.Header == nil { // an observer may have set one
		l.call, l.unsampled = nil, c.req.Unsampled
		*c = call{}
		spareCalls.Put(c)
	}
}

func (l *lease) keep() *call {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.kept = true; l.call == nil {
		r := l.route
		c := &call{host: r.host, depth: l.depth}
		c.req = Request{Unsampled: l.unsampled, Topic: r.pattern.Topic, Pattern: r.pattern.String(), Body: l.body, Route: r, call: c, deadline: l.deadline}
		c.ended.Store(true)
		l.call = c
	}
	return l.call
}

func (l *lease) Deadline() (time.Time, bool) { return epoch.Add(l.deadline), true }
func (l *lease) Done() <-chan struct{}       { return l.keep().Done() }
func (l *lease) Err() error                  { return l.keep().Err() }

func (l *lease) Value(key any) any {
	switch key.(type) {
	case callKey:
		return l.keep()
	case metaKey:
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.call == nil {
		return nil
	}
	return l.call.Value(key)
}
