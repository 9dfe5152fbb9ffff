package natsrpc

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
)

// enoughItems are sent without regard to who else is coming.
const enoughItems = 64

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

func newOutbox[T any]() *outbox[T] { return &outbox[T]{wake: make(chan struct{}, 1)} }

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
