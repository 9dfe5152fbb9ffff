package schedule

import (
	"slices"
	"time"
)

const (
	// pauseAfter is how many different items must fail, with no success between them.
	pauseAfter = 3
	// laterProbes is how many items a round tries after the oldest.
	laterProbes = 8
	// maxLoneRounds bounds a pause that has only one item to try, which may be a bad one.
	maxLoneRounds = 60
)

// outage tells bad items from a handler that fails for all of them.
type outage[T any] struct {
	highest uint64   // of the sequences that have succeeded
	failing []uint64 // later ones that have failed since

	paused      bool
	round, lone int      // the rounds so far, and those in a row with one item to try
	left        int      // probes in this round
	cursor      uint64   // the last of the later probes
	probing     *Item[T] // the one that runs
	timer       *time.Timer
}

// Paused reports whether only probes run.
func (q *Queue[T]) Paused() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.outage.paused
}

// Excuse takes note of an item's failure, and reports whether an outage explains it. It then costs
// no attempt, and the caller passes the item to Retry with no delay. Last says that it has no attempt left.
func (q *Queue[T]) Excuse(it *Item[T], last bool) bool {
	q.mu.Lock()
	defer q.unlock()
	o := &q.outage
	switch {
	case q.cfg.ProbeDelay == nil || it.state == absent:
		return false
	case o.paused && o.lone >= maxLoneRounds:
		if last {
			o.lone = 0
		}
		return false
	case !o.paused:
		// An item that fails after a later one has succeeded says nothing about the handler.
		if it.Sequence <= o.highest {
			return false
		}
		if !slices.Contains(o.failing, it.Sequence) {
			o.failing = append(o.failing, it.Sequence)
		}
		if n := len(o.failing); n < pauseAfter && (n == 1 || !last) {
			return false
		}
		o.paused, o.round, o.lone, o.cursor = true, 0, 0, 0
		q.window = max(q.window, 2*laterProbes)
		q.endRound()
	}
	it.probed = true
	q.park(it) // later items take its place, to be tried in turn
	q.stall(q.lines[it.Key])
	return true
}

// succeeded ends a pause.
func (q *Queue[T]) succeeded(it *Item[T]) {
	o := &q.outage
	if o.highest, o.failing = max(o.highest, it.Sequence), o.failing[:0]; o.paused {
		q.resume()
	}
}

func (q *Queue[T]) resume() {
	o := &q.outage
	o.paused, o.probing = false, nil
	o.timer.Stop()
	for _, it := range q.ready {
		it.probed = false
	}
	q.wake.Broadcast()
}

// Reset ends a pause and forgets all failures and successes. It is for a new start, or a stream with new sequences.
func (q *Queue[T]) Reset() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.outage.highest, q.outage.failing = 0, nil; q.outage.paused {
		q.resume()
	}
}

// next chooses among the ready items. In a pause it returns one probe at a time. A round
// starts with the oldest, so that the order holds when the outage is over. It goes on with
// later ones, since the oldest may simply be bad.
func (q *Queue[T]) next() *Item[T] {
	o := &q.outage
	switch {
	case !o.paused:
		return q.ready[0]
	case o.probing != nil || o.left == 0:
		return nil
	case o.left > laterProbes:
		if o.lone++; len(q.ready) > 1 {
			o.lone = 0
		}
		o.probing = q.ready[0]
	default:
		later := q.ready[1:]
		i := slices.IndexFunc(later, func(it *Item[T]) bool { return !it.probed })
		if i < 0 {
			i = later.search(o.cursor + 1)
		}
		if i == len(later) {
			o.cursor = 0
			q.endRound()
			return nil
		}
		o.probing, o.cursor = later[i], later[i].Sequence
	}
	o.left--
	return o.probing
}

func (q *Queue[T]) endProbe(it *Item[T]) {
	if o := &q.outage; o.probing == it {
		if o.probing = nil; o.left == 0 {
			q.endRound()
		}
		q.wake.Signal()
	}
}

func (q *Queue[T]) endRound() {
	o := &q.outage
	o.left = 0
	o.round++
	o.timer = time.AfterFunc(q.cfg.ProbeDelay(o.round), func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		o.left = 1 + laterProbes
		q.wake.Signal()
	})
}
