package streaming

import (
	"context"
	"sync"
	"time"
)

type deliveryKey struct{}

// DeliveryFrom returns the message that a handler's context belongs to. It
// returns nil in any other context, and in a handler that a message is forwarded to.
func DeliveryFrom(ctx context.Context) *Delivery {
	d, _ := ctx.Value(deliveryKey{}).(*Delivery)
	return d
}

// attemptContext is a context with a deadline whose timer is made on first
// use. Most handlers never need it, and it costs as much as a small message.
type attemptContext struct {
	delivery *Delivery
	deadline time.Time

	mu     sync.Mutex
	inner  context.Context
	cancel context.CancelFunc
	ended  bool
}

func (c *attemptContext) Deadline() (time.Time, bool) { return c.deadline, true }
func (c *attemptContext) Done() <-chan struct{}       { return c.timed().Done() }
func (c *attemptContext) Err() error                  { return c.timed().Err() }

func (c *attemptContext) Value(key any) any {
	if key == (deliveryKey{}) {
		return c.delivery
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.inner.Value(key)
}

func (c *attemptContext) timed() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cancel == nil {
		if c.inner, c.cancel = context.WithDeadline(c.inner, c.deadline); c.ended {
			c.cancel()
		}
	}
	return c.inner
}

func (c *attemptContext) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended = true; c.cancel != nil {
		c.cancel()
	}
}
