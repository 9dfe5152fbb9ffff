// Package pending pairs calls with their replies. One sweep enforces all of
// their deadlines, which spares each call a timer.
package pending

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
)

// Call awaits its reply. T is what its sender keeps with it.
type Call[T any] struct {
	ID       uint64
	Topic    string
	Deadline time.Duration
	// Reply is set by whoever ends the call.
	Reply driver.Reply
	State T

	done chan struct{}
}

// Table holds calls in progress. The zero value is empty.
type Table[T any] struct {
	spare sync.Pool

	mu     sync.Mutex
	lastID uint64
	calls  map[uint64]*Call[T]
	closed *driver.Error
}

// New returns a call for Add.
func (t *Table[T]) New(topic string, deadline time.Duration) *Call[T] {
	c, ok := t.spare.Get().(*Call[T])
	if !ok {
		c = &Call[T]{done: make(chan struct{}, 1)}
	}
	c.Topic, c.Deadline = topic, deadline
	return c
}

// Recycle takes back a call that has ended, and that nothing refers to any more.
func (t *Table[T]) Recycle(c *Call[T]) {
	*c = Call[T]{done: c.done}
	t.spare.Put(c)
}

// Add gives a call its ID.
func (t *Table[T]) Add(c *Call[T]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.calls == nil {
		t.calls = map[uint64]*Call[T]{}
	}
	t.lastID++
	if c.ID = t.lastID; t.closed == nil {
		t.calls[c.ID] = c
	} else {
		c.Reply.Err = driver.AsError(t.closed)
		c.Wake()
	}
}

// Wait returns once a call has ended, and ends it itself if ctx does.
func (t *Table[T]) Wait(ctx context.Context, c *Call[T]) {
	if ended := ctx.Done(); ended != nil {
		select {
		case <-c.done:
			return
		case <-ended:
			t.End(c.ID, c.interrupted(ctx.Err()))
		}
	}
	<-c.done
}

func (c *Call[T]) interrupted(cause error) driver.Reply {
	return driver.Reply{Err: driver.AsError(fmt.Errorf("waiting for topic %q: %w", c.Topic, cause))}
}

// Take appends the calls with the given IDs, or nil for each that has ended.
// The taker sets their replies and wakes them.
func (t *Table[T]) Take(into []*Call[T], ids ...uint64) []*Call[T] {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, id := range ids {
		into = append(into, t.calls[id])
		delete(t.calls, id)
	}
	return into
}

// Wake lets Wait return.
func (c *Call[T]) Wake() { c.done <- struct{}{} }

// End gives a call its reply, unless it has ended.
func (t *Table[T]) End(id uint64, reply driver.Reply) {
	var room [1]*Call[T]
	if c := t.Take(room[:0], id)[0]; c != nil {
		c.Reply = reply
		c.Wake()
	}
}

// Each shows every call to see, which ends one by setting its Reply and returning true.
func (t *Table[T]) Each(see func(*Call[T]) (ended bool)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, c := range t.calls {
		if see(c) {
			delete(t.calls, id)
			c.Wake()
		}
	}
}

// Expire ends the calls whose deadline has passed.
func (t *Table[T]) Expire() {
	now := driver.Now()
	t.Each(func(c *Call[T]) bool {
		if now >= c.Deadline {
			c.Reply = c.interrupted(context.DeadlineExceeded)
		}
		return now >= c.Deadline
	})
}

// Close ends every call with why, now and later, since no sweep is left to do so.
func (t *Table[T]) Close(why *driver.Error) {
	t.mu.Lock()
	t.closed = why
	t.mu.Unlock()
	t.Each(func(c *Call[T]) bool {
		c.Reply.Err = driver.AsError(why)
		return true
	})
}

// Len returns how many calls are in progress.
func (t *Table[T]) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.calls)
}
