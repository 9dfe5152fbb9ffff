package core

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core/driver"
)

// call is a request being served, and the handler's context. Most handlers
// never look at their context, so its timer and channel are made on first use.
type call struct {
	req         Request
	to          driver.Address
	meta        driver.Meta
	mark        string          // of its message
	parent      context.Context // of its message, or nil
	replyHeader nats.Header
	timed       atomic.Pointer[timedContext]

	chain   uint64
	depth   uint8
	class   class
	entered atomic.Bool // the user's handler has started
	ended   atomic.Bool
}

// timedContext is the real context behind a call.
type timedContext struct {
	once   sync.Once
	made   atomic.Bool
	inner  context.Context
	cancel func()
}

// class says what a chain of calls began with, which decides when Stop waits for it.
type class uint8

const (
	fromAction class = iota
	fromListener
	fromProcess
	classes
)

type callKey struct{}

func callFrom(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

// enter notes that the user's handler starts. Middleware may have replaced the request or the context.
func (r *Request) enter(ctx context.Context) {
	c := r.call
	if c == nil {
		c = callFrom(ctx)
	}
	if c != nil {
		c.entered.Store(true)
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
		return &c.meta
	}
	if t := c.timed.Load(); t != nil && t.made.Load() {
		return t.inner.Value(key) // lets a derived context attach without a goroutine
	}
	if c.parent != nil {
		return c.parent.Value(key)
	}
	return nil
}

// outer returns the context that the call's own is derived from.
func (c *call) outer() context.Context {
	if c.parent != nil {
		return c.parent
	}
	return c.req.Route.host.life.calls
}

func (c *call) context() context.Context {
	if c.timed.Load() == nil {
		c.timed.CompareAndSwap(nil, &timedContext{})
	}
	t, h := c.timed.Load(), c.req.Route.host
	t.once.Do(func() {
		inner, cancel := context.WithDeadline(c.outer(), c.req.Deadline())
		if t.inner, t.cancel = inner, cancel; c.parent != nil {
			stop := context.AfterFunc(h.life.calls, cancel)
			t.cancel = func() { stop(); cancel() }
		}
		h.cancels.Watch(c.to.CancelKey, cancel)
		if t.made.Store(true); c.ended.Load() {
			c.end()
		}
	})
	return t.inner
}

// end cancels the call's context, since its handler has returned.
func (c *call) end() {
	c.ended.Store(true)
	if t := c.timed.Load(); t != nil && t.made.Load() {
		t.cancel()
		c.req.Route.host.cancels.Forget(c.to.CancelKey)
	}
}
