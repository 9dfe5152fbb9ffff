package stream

import (
	"slices"
	"sync"
)

const (
	// allowance is what every stream may have on its way outside the budget, so that a quiet feed's next small chunk goes at once.
	allowance = 4 << 10
	// chunkOverhead is about what a chunk's subjects and header add on the wire.
	chunkOverhead = 192
)

// weight is what a chunk takes of a grant.
func weight(chunk []byte) int64 { return int64(len(chunk)) + chunkOverhead }

// budget bounds the bytes that all streams together have on their way to a host.
// The server holds those, and cuts off a connection for which it holds more than max_pending.
//
// A sender may send what it has been granted. Grants ahead of need keep a link full, but
// may lie unused, so they take at most half of the budget. The rest is for senders that
// have a chunk ready. Those are served in turn, and use their grant at once.
type budget struct {
	size int64

	mu      sync.Mutex
	out     int64 // the sum of the shares' charges
	waiting []*share
}

// share is one stream's part of a budget. Its positions count from the stream's start.
type share struct {
	*budget
	wake signal // raised when it is time to refill

	granted  int64
	used     int64 // has arrived, or was given back
	want     int64 // the weight of a chunk that the sender cannot send yet
	charge   int64
	appetite int64 // how far ahead of need it is worth granting
	refillAt int64
	last     int64 // the weight of the latest chunk
	queued   bool
	closed   bool
}

// open returns a new stream's share and its first grant.
func (b *budget) open(window int64, wake signal) (*share, int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	first := allowance + min(window, b.spare()/4)
	s := &share{budget: b, wake: wake, granted: first, appetite: first, refillAt: first / 2}
	s.settle()
	return s, first
}

// spare is what can still be granted ahead of need.
func (b *budget) spare() int64 {
	if len(b.waiting) > 0 {
		return 0
	}
	return max(b.size/2-b.out, 0)
}

func (s *share) recharge() {
	charge := max(s.granted-s.used-allowance, 0)
	if s.closed {
		charge = 0
	}
	s.out += charge - s.charge
	s.charge = charge
}

// settle brings the share's charge up to date, and serves the senders that wait.
func (s *share) settle() {
	s.recharge()
	for len(s.waiting) > 0 {
		next := s.waiting[0]
		lacks := max(next.used+next.want-next.granted, 0)
		// A chunk that is larger than the budget travels alone.
		if s.out+lacks > s.size && s.out > next.charge {
			return
		}
		s.waiting = slices.Delete(s.waiting, 0, 1)
		next.granted, next.queued = next.granted+lacks, false
		next.recharge()
		next.wake.raise()
	}
}

// arrive records a chunk.
func (s *share) arrive(weight int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.used < s.refillAt && s.used+weight >= s.refillAt {
		s.wake.raise()
	}
	s.used, s.last, s.want = s.used+weight, weight, 0
	s.settle()
}

// report takes what a sender says between chunks.
func (s *share) report(u usage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if u.used > s.used { // it has given back what it did not need
		s.appetite = s.granted - u.used
		s.refillAt = u.used + s.appetite/2
	}
	s.used, s.want = u.used, u.want
	if s.used+s.want > s.granted && !s.queued && !s.closed {
		s.appetite = min(max(4*s.appetite, 2*s.want), s.size)
		s.queued, s.waiting = true, append(s.waiting, s)
	}
	s.settle()
}

// forgo gives back the grant of a sender that takes no notice of it.
func (s *share) forgo() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.used, s.want = s.granted, 0
	s.settle()
}

// refill grants what it can, and returns the sum of all grants. Room is what is left of the stream's window.
func (s *share) refill(room int64) (granted int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.granted = max(s.granted, s.used+allowance)
	// A sender may pass its window by one chunk, and a weight is a little more than a cost.
	if lacks := s.used + min(s.appetite, room+room/4+s.last) - s.granted; lacks > 0 {
		s.granted += min(lacks, s.spare()/2)
	}
	s.refillAt = (s.used + s.granted) / 2
	s.settle()
	return s.granted
}

// waits reports whether the sender has a chunk ready, and other streams have the budget.
func (s *share) waits() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queued
}

func (s *share) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed = true; s.queued {
		s.queued, s.waiting = false, slices.DeleteFunc(s.waiting, func(other *share) bool { return other == s })
	}
	s.settle()
}
