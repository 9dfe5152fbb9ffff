// Package schedule decides which of the messages that a process holds runs next, and how
// many more to take. It keeps each key's in order, and pauses in an outage. It knows nothing of NATS.
package schedule

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// bufferTime is how much work a process takes ahead. Little enough that
	// replicas share slow messages, and enough that fast ones never wait for a pull.
	bufferTime = 50 * time.Millisecond
	maxAhead   = 768
	maxBytes   = 8 << 20
	// keyedAhead lets workers find other keys behind a run of one.
	keyedAhead = 8
)

// Config describes a Queue.
type Config[T any] struct {
	Slots int // items that can run at once
	// Keyed runs the items with one key one after the other.
	Keyed bool
	// Open, if set, holds back every item while it returns false. Call Wake when it may have changed.
	Open func() bool
	// Shed drops an item's body, to be read again when it runs.
	Shed func(T)
	// ProbeDelay, if set, allows pauses. It returns the wait before a round of probes, from round 1.
	ProbeDelay func(round int) time.Duration
}

// Queue is safe for concurrent use. It calls the functions of its Config with its lock held.
type Queue[T any] struct {
	cfg         Config[T]
	room, least atomic.Int64
	busy        atomic.Bool

	mu       sync.Mutex
	wake     sync.Cond
	ready    list[T]             // what could run now
	lines    map[string]*line[T] // for each key that has an item
	assigned []*Item[T]
	unready  map[*Item[T]]struct{} // detached or resting
	heavy    []*Item[T]            // were parked with their bodies
	outage   outage[T]

	counted, running, bytes int
	slots, window           int
	pace                    time.Duration // of one item, averaged
	ticks                   uint64
}

// New returns an empty queue.
func New[T any](cfg Config[T]) *Queue[T] {
	q := &Queue[T]{cfg: cfg, lines: map[string]*line[T]{}, unready: map[*Item[T]]struct{}{}}
	q.wake.L = &q.mu
	q.AddSlots(cfg.Slots)
	return q
}

// AddSlots changes how many items can run at once.
func (q *Queue[T]) AddSlots(n int) {
	q.mu.Lock()
	defer q.unlock()
	q.slots += n
	q.window = max(q.window, q.minWindow())
}

func (q *Queue[T]) minWindow() int {
	if q.cfg.Keyed {
		return keyedAhead * q.slots
	}
	return q.slots
}

// Demand returns how many more items the queue wants, the least that are worth asking for, and whether it has work. It takes no lock.
func (q *Queue[T]) Demand() (room, least int, busy bool) {
	return int(q.room.Load()), int(q.least.Load()), q.busy.Load()
}

// unlock brings the demand up to date.
func (q *Queue[T]) unlock() {
	room := q.window - q.counted
	if q.bytes > maxBytes {
		room = 0
	}
	q.room.Store(int64(room))
	if least := int64((q.window - q.slots) / 2); least != q.least.Load() {
		q.least.Store(least)
	}
	if busy := q.counted > 0; busy != q.busy.Load() {
		q.busy.Store(busy)
	}
	q.mu.Unlock()
}

func (q *Queue[T]) open() bool { return q.cfg.Open == nil || q.cfg.Open() }

// Push adds an item.
func (q *Queue[T]) Push(it *Item[T]) {
	q.mu.Lock()
	defer q.unlock()
	q.counted++
	q.bytes += it.Size
	// A closed queue waits for items that may come only after many others.
	if q.enqueue(it); !q.open() {
		q.park(it)
	}
}

func (q *Queue[T]) enqueue(it *Item[T]) {
	if it.state = waiting; q.cfg.Keyed {
		l := q.lines[it.Key]
		if l == nil {
			l = &line[T]{}
			q.lines[it.Key] = l
		}
		if l.stalled {
			q.park(it)
		}
		if first := l.waiting.insert(it); !first || l.taken {
			return
		} else if len(l.waiting) > 1 {
			q.ready.remove(l.waiting[1])
		}
	}
	q.ready.insert(it)
	q.wake.Signal()
}

func (q *Queue[T]) park(it *Item[T]) {
	if !it.parked {
		it.parked, q.heavy = true, append(q.heavy, it)
		q.counted--
	}
}

// stall parks the items behind a key's first, so that they keep no other key's from being taken.
func (q *Queue[T]) stall(l *line[T]) {
	if l != nil && !l.stalled {
		l.stalled = true
		for _, it := range l.waiting {
			q.park(it)
		}
	}
}

// Assign adds an item that another process schedules. It runs next, and is not given to Done.
func (q *Queue[T]) Assign(it *Item[T]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.assigned = append(q.assigned, it)
	q.wake.Broadcast() // not every worker takes it
}

// Take waits for the next item, or returns nil once ctx has ended and Wake is called.
// Only a local worker gets assigned items.
func (q *Queue[T]) Take(ctx context.Context, local bool) *Item[T] {
	q.mu.Lock()
	defer q.unlock()
	for ; ctx.Err() == nil; q.wake.Wait() {
		if local && len(q.assigned) > 0 {
			it := q.assigned[0]
			q.assigned = slices.Delete(q.assigned, 0, 1)
			return it
		}
		if len(q.ready) == 0 || !q.open() {
			continue
		}
		if it := q.next(); it != nil {
			q.start(it)
			return it
		}
	}
	q.wake.Signal() // it may have been woken for an item
	return nil
}

func (q *Queue[T]) start(it *Item[T]) {
	q.ready.remove(it)
	if l := q.lines[it.Key]; l != nil {
		l.waiting.remove(it)
		l.taken, l.since = true, q.ticks
	}
	if it.parked {
		q.counted++
	}
	it.state, it.parked = running, false
	q.running++
}

// Wake makes every Take look again.
func (q *Queue[T]) Wake() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.wake.Broadcast()
}

// suspend takes an item out of the window, while its key still waits for it.
func (q *Queue[T]) suspend(it *Item[T], to state) {
	if it.state == running {
		q.running--
	}
	it.state, q.unready[it] = to, struct{}{}
	q.park(it)
}

// Detach notes that an item's handler has returned without settling it.
func (q *Queue[T]) Detach(it *Item[T]) {
	q.mu.Lock()
	defer q.unlock()
	if it.state == running {
		q.suspend(it, detached)
		q.bytes, it.Size = q.bytes-it.Size, 0 // the handler decides how many it keeps
	}
}

// Done removes an item that was taken. Took is the time that it ran for, or 0 if it did not.
func (q *Queue[T]) Done(it *Item[T], succeeded bool, took time.Duration) {
	q.mu.Lock()
	defer q.unlock()
	if it.state == absent {
		return
	}
	if q.release(it); !it.parked {
		q.counted--
	}
	if q.bytes -= it.Size; succeeded {
		q.succeeded(it)
	}
	if took == 0 {
		return
	}
	// The window starts small and at most doubles with each round of items.
	q.pace += (took - q.pace) / 8
	ahead := int(min(int64(q.slots)*int64(bufferTime/max(q.pace, time.Microsecond)), maxAhead))
	if took < bufferTime {
		q.window++
	}
	q.window = min(q.window, q.minWindow()+ahead)
}

// release ends an item's turn, and lets the first of its key be ready.
func (q *Queue[T]) release(it *Item[T]) {
	if it.state == running {
		q.running--
	} else {
		delete(q.unready, it)
	}
	it.state = absent
	q.endProbe(it)
	switch l := q.lines[it.Key]; {
	case l == nil:
	case len(l.waiting) == 0:
		delete(q.lines, it.Key)
	default:
		l.taken = false
		q.ready.insert(l.waiting[0])
		q.wake.Signal()
	}
}

// Retry keeps an item that was taken, and runs it again after a delay. The others
// of its key wait for it. It returns false if Clear has removed the item.
func (q *Queue[T]) Retry(it *Item[T], delay time.Duration) bool {
	q.mu.Lock()
	defer q.unlock()
	if it.state == absent {
		return false
	}
	if delay == 0 {
		q.requeue(it)
		return true
	}
	q.suspend(it, resting)
	q.endProbe(it)
	q.stall(q.lines[it.Key])
	it.timer = time.AfterFunc(delay, func() {
		q.mu.Lock()
		defer q.unlock()
		if it.state == resting {
			q.requeue(it)
		}
	})
	return true
}

func (q *Queue[T]) requeue(it *Item[T]) {
	q.release(it)
	q.enqueue(it)
}

// Tick is to be called a few times a second. It finds keys that are held up, and frees memory.
func (q *Queue[T]) Tick() {
	q.mu.Lock()
	defer q.unlock()
	for _, l := range q.lines {
		if l.taken && l.since < q.ticks {
			q.stall(l)
		}
	}
	q.ticks++
	shed := q.bytes > maxBytes/2
	q.heavy = slices.DeleteFunc(q.heavy, func(it *Item[T]) bool {
		if shed && it.parked && (it.state == waiting || it.state == resting) {
			q.cfg.Shed(it.Value)
			q.bytes, it.Size = q.bytes-it.Size, 0
		}
		return !it.parked || it.state == absent || it.Size == 0
	})
}

// Running returns how many items are taken and neither done nor detached.
func (q *Queue[T]) Running() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.running
}

// Clear removes and returns every item that is not running.
func (q *Queue[T]) Clear() (values []T) {
	q.mu.Lock()
	defer q.unlock()
	items := q.ready
	if q.ready = nil; q.cfg.Keyed {
		items = nil
		for key, l := range q.lines {
			if items, l.waiting = append(items, l.waiting...), nil; !l.taken {
				delete(q.lines, key)
			}
		}
	}
	for it := range q.unready {
		if items = append(items, it); it.timer != nil {
			it.timer.Stop()
		}
		q.release(it)
	}
	for _, it := range items {
		if !it.parked {
			q.counted--
		}
		it.state, q.bytes, values = absent, q.bytes-it.Size, append(values, it.Value)
	}
	return values
}

// Unassign removes and returns the chosen ones of the assigned items that have not been taken.
func (q *Queue[T]) Unassign(chosen func(T) bool) (values []T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.assigned = slices.DeleteFunc(q.assigned, func(it *Item[T]) bool {
		if !chosen(it.Value) {
			return false
		}
		values = append(values, it.Value)
		return true
	})
	return values
}

// Quick reports whether items take so little time that one may as well wait behind another.
func (q *Queue[T]) Quick() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.pace < bufferTime
}
