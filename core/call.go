package core

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/codec"
)

// call is a request being served, and the handler's context. Most handlers
// never look at their context, so its timer and channel are made on first use.
type call struct {
	req   Request
	host  *Host
	meta  *metadata
	next  *call   // in its lane
	group *string // the queue group that received it on the topic subject
	to    returnAddress
	only  uint64 // the digest of the one pattern that may run it, or 0

	lease  *lease
	buffer *codec.Buffer // behind its result, until that is sent

	size    int32 // as counted by its lane
	depth   uint8
	class   class
	entered atomic.Bool // the user's handler has started
	inline  bool        // Route.Serve runs it

	ended atomic.Bool
	scope atomic.Pointer[scope]
}

// scope is the real context behind a call.
type scope struct {
	parent context.Context

	once   sync.Once
	made   atomic.Bool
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
		return c.meta
	}
	switch s := c.scope.Load(); {
	case s == nil:
		return nil
	case s.made.Load():
		return s.inner.Value(key) // lets a derived context attach without a goroutine
	default:
		return s.parent.Value(key)
	}
}

func (c *call) context() context.Context {
	if c.scope.Load() == nil {
		c.scope.CompareAndSwap(nil, &scope{parent: c.host.life})
	}
	s := c.scope.Load()
	s.once.Do(func() {
		s.inner, s.cancel = context.WithDeadline(s.parent, c.req.Deadline())
		if c.to.cancelKey != 0 && !c.host.cancels.watch(c.to.cancelKey, s.cancel) {
			s.cancel()
		}
		if s.made.Store(true); c.ended.Load() {
			c.end()
		}
	})
	return s.inner
}

// end cancels the call's context: its handler has returned, or its caller has gone.
func (c *call) end() {
	c.ended.Store(true)
	if s := c.scope.Load(); s != nil && s.made.Load() {
		s.cancel()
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
	case c.to.cancelKey != 0 && c.host.cancels.has(c.to.cancelKey), c.ended.Load():
		e = AsError(context.Canceled)
	default:
		return nil
	}
	e.NotRun = true
	return e
}
