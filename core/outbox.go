package core

import (
	"context"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/patchbay-go/patchbay/internal/wire"
)

const (
	// shareBytes is the size up to which frames share a message.
	shareBytes = 32 << 10
	// enoughItems are sent without regard to who else is coming.
	enoughItems = 64
)

// outbox hands items to one goroutine, which sends all that has gathered.
// There is no timer, so a lone item goes at once.
type outbox[T any] struct {
	wake chan struct{}
	// coming counts goroutines that have been woken and not yet run. They are
	// likely to add an item, so the last of them wakes the sender.
	coming atomic.Int64

	mu    sync.Mutex
	items []T
	busy  bool
}

func (o *outbox[T]) put(item T) {
	o.mu.Lock()
	o.items = append(o.items, item)
	o.unlockAndWake()
}

func (o *outbox[T]) arrived() {
	if o.coming.Add(-1) == 0 {
		o.mu.Lock()
		o.unlockAndWake()
	}
}

func (o *outbox[T]) due() bool {
	return len(o.items) >= enoughItems || len(o.items) > 0 && o.coming.Load() == 0
}

func (o *outbox[T]) unlockAndWake() {
	wake := !o.busy && o.due()
	o.busy = o.busy || wake
	o.mu.Unlock()
	if wake {
		o.wake <- struct{}{}
	}
}

func (o *outbox[T]) run(ctx context.Context, send func([]T)) {
	var taken []T
	for {
		select {
		case <-o.wake:
		case <-ctx.Done():
			return
		}
		// Goroutines that are ready to run add their items first.
		runtime.Gosched()
		for taken = o.take(taken); len(taken) > 0; taken = o.take(taken) {
			send(taken)
		}
	}
}

func (o *outbox[T]) take(spent []T) []T {
	clear(spent)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.busy = o.due(); !o.busy {
		return spent[:0]
	}
	items := o.items
	o.items = spent[:0]
	return items
}

func (o *outbox[T]) idle() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return !o.busy && len(o.items) == 0
}

// batch is a shared message being filled.
type batch struct {
	subject string
	number  uint64
	data    []byte
}

// packer gathers frames into one message for each destination.
type packer struct {
	magic byte
	limit func() int
	send  func(*batch)

	open    map[string]*batch
	lastKey string
	last    *batch
	spare   []*batch
	opened  uint64
}

// add appends f to key's message, after sending that if f would not fit.
func (p *packer) add(key string, f *wire.Frame) *batch {
	if p.last == nil || key != p.lastKey {
		p.lastKey, p.last = key, p.batchFor(key)
	}
	b := p.last
	if len(b.data) > 0 && len(b.data)+f.Size() > min(shareBytes, p.limit()) {
		p.send(b)
		b.data = b.data[:0]
	}
	if len(b.data) == 0 {
		p.opened++
		b.number, b.data = p.opened, append(b.data, p.magic)
	}
	b.data = f.Append(b.data)
	return b
}

func (p *packer) batchFor(key string) *batch {
	b := p.open[key]
	if b != nil {
		return b
	}
	if n := len(p.spare); n > 0 {
		b, p.spare = p.spare[n-1], p.spare[:n-1]
	} else {
		b = &batch{}
	}
	if p.open == nil {
		p.open = map[string]*batch{}
	}
	p.open[key], b.subject = b, key
	return b
}

func (p *packer) flush() {
	const keptBuffers = 8
	for _, b := range p.open {
		p.send(b)
		if b.data = b.data[:0]; len(p.spare) < keptBuffers {
			p.spare = append(p.spare, b)
		}
	}
	clear(p.open)
	p.last = nil
}

// inboxOf cuts the last part off a reply subject.
func inboxOf(subject string) string {
	return subject[:max(strings.LastIndexByte(subject, '.'), 0)]
}
