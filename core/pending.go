package core

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/link"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// nobodyThere is the status of a call that no route received.
const nobodyThere byte = 255

// outcome is how one try of a call ended: with err on this side, or with a reply.
type outcome struct {
	err      *Error
	status   byte
	fromHost bool
	expected bool // the outbox counts its caller as coming
	unsure   bool // nobody is there now, but someone may have been
	header   nats.Header
	body     []byte
}

func (o *outcome) result() ([]byte, *Error) {
	if o.err == nil && o.status != wire.OK {
		return nil, decodeError(o.body)
	}
	return o.body, o.err
}

// waiter is a call that awaits its outcome.
type waiter struct {
	done     chan struct{}
	got      outcome
	id       uint64
	topic    string
	deadline time.Duration

	// For a remote call.
	host     string // "" on the topic subject
	frame    wire.Frame
	doubtAt  time.Duration // when to ask whether anyone can answer, or 0; pending.mu guards it
	progress atomic.Uint64 // queued, claimed, withdrawn or the number of its shared message

	denied *link.Denied // set on what is no call, but news for the sender
}

const (
	queued    = 0
	claimed   = 1 << 62
	withdrawn = 1 << 63
)

var waiters = sync.Pool{New: func() any { return &waiter{done: make(chan struct{}, 1)} }}

func (w *waiter) recycle() {
	*w = waiter{done: w.done}
	waiters.Put(w)
}

// pending holds the host's calls in progress. One sweep enforces their default
// deadlines, which spares each call a timer.
type pending struct {
	mu      sync.Mutex
	lastID  uint64
	waiters map[uint64]*waiter
	closed  func() *Error
}

func (p *pending) open(topic string, deadline time.Duration, host string) *waiter {
	w, _ := waiters.Get().(*waiter)
	w.topic, w.deadline, w.host = topic, deadline, host
	p.mu.Lock()
	p.lastID++
	w.id = p.lastID
	if p.closed == nil {
		p.waiters[w.id] = w
	} else {
		w.finish(outcome{err: p.closed()})
	}
	p.mu.Unlock()
	return w
}

// resolveAll ends the calls that a shared message answers, under one lock. It
// counts in coming the callers whose replies are too small to keep them long.
func (p *pending) resolveAll(frames wire.Reader, coming *atomic.Int64) {
	const smallReply = 256
	var small int64
	var room [64]*waiter
	answered := room[:0]
	p.mu.Lock()
	for f := (wire.Frame{}); frames.Next(&f); {
		if w := p.waiters[f.ID]; w != nil {
			delete(p.waiters, f.ID)
			w.got = outcome{status: min(f.Kind, wire.Misdirected), header: f.Header, body: f.Body}
			if w.got.expected = len(f.Body) <= smallReply; w.got.expected {
				small++
			}
			answered = append(answered, w)
		}
	}
	p.mu.Unlock()
	coming.Add(small)
	for _, w := range answered {
		w.done <- struct{}{}
	}
}

func (p *pending) resolve(id uint64, got outcome) {
	p.mu.Lock()
	w := p.waiters[id]
	delete(p.waiters, id)
	p.mu.Unlock()
	if w != nil {
		w.finish(got)
	}
}

func (w *waiter) finish(got outcome) {
	w.got = got
	w.done <- struct{}{}
}

// resolveWhere ends every call for which decide returns true.
func (p *pending) resolveWhere(decide func(*waiter) (outcome, bool)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, w := range p.waiters {
		if got, ok := decide(w); ok {
			delete(p.waiters, id)
			w.finish(got)
		}
	}
}

func (p *pending) expire(at time.Duration) {
	p.resolveWhere(func(w *waiter) (outcome, bool) {
		if at < w.deadline {
			return outcome{}, false
		}
		return w.interrupted(context.DeadlineExceeded), true
	})
}

func (w *waiter) interrupted(cause error) outcome {
	return outcome{err: AsError(fmt.Errorf("waiting for topic %q: %w", w.topic, cause))}
}

func (p *pending) wait(ctx context.Context, w *waiter) outcome {
	if ended := ctx.Done(); ended != nil {
		select {
		case <-w.done:
			return w.got
		case <-ended:
			p.resolve(w.id, w.interrupted(ctx.Err()))
		}
	}
	<-w.done
	return w.got
}

// close ends every call, now and later, since no sweep is left to do so.
func (p *pending) close(why func() *Error) {
	p.mu.Lock()
	p.closed = why
	p.mu.Unlock()
	p.resolveWhere(func(*waiter) (outcome, bool) { return outcome{err: why()}, true })
}

func (p *pending) len() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.waiters)
}
