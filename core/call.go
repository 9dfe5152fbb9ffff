package core

import (
	"context"
	"sync"
	"time"
)

// call is a request being served, and the handler's context. Most handlers
// never look at their context, so its timer and channel are made on first use.
type call struct {
	req  Request
	host *Host
	meta *metadata
	next *call // in its lane
	to   returnAddress

	size    int32 // as counted by its lane
	depth   uint8
	class   class
	entered bool // the user's handler has started

	mu     sync.Mutex
	ended  bool
	parent context.Context // a plugin's, in Route.Serve
	inner  context.Context
	cancel context.CancelFunc
}

// class says what a chain of calls began with, which decides when Stop waits for it.
type class uint8

const (
	fromAction class = iota
	fromListener
)

type callKey struct{}

func callFrom(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

func (r *Request) enter() {
	if r.call != nil {
		r.call.entered = true
	}
}

func (c *call) Deadline() (time.Time, bool) { return c.req.Deadline(), true }
func (c *call) Done() <-chan struct{}       { return c.context().Done() }
func (c *call) Err() error                  { return c.context().Err() }

func (c *call) Value(key any) any {
	switch key.(type) {
	case callKey:
		return c
	case metaKey:
		return c.meta
	}
	c.mu.Lock()
	from := c.inner // lets a derived context attach without a goroutine
	c.mu.Unlock()
	if from == nil {
		from = c.parent
	}
	if from == nil {
		return nil
	}
	return from.Value(key)
}

func (c *call) context() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inner == nil {
		parent := c.parent
		if parent == nil {
			parent = c.host.life
		}
		c.inner, c.cancel = context.WithDeadline(parent, c.req.Deadline())
		if c.ended || c.to.cancelKey != 0 && !c.host.cancels.watch(c.to.cancelKey, c.cancel) {
			c.cancel()
		}
	}
	return c.inner
}

// end cancels the call's context: its handler has returned, or its caller has gone.
func (c *call) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = true
	if c.cancel != nil {
		c.cancel()
		c.host.cancels.forget(c.to.cancelKey)
	}
}

// unwanted says why the call should not start, if there is a reason.
func (c *call) unwanted(at time.Duration) *Error {
	var e *Error
	switch {
	case c.req.deadline != 0 && at >= c.req.deadline:
		e = AsError(context.DeadlineExceeded)
	case c.host.abandoned.Load():
		e = refuse(ErrUnavailable, "service %q has stopped", c.host.cfg.Name)
	case c.to.cancelKey != 0 && c.host.cancels.has(c.to.cancelKey), c.to.way == toWaiter && c.hasEnded():
		e = AsError(context.Canceled)
	default:
		return nil
	}
	e.NotRun = true
	return e
}

func (c *call) hasEnded() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ended
}
