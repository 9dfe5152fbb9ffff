// Package cancels brings callers' cancellations to their calls.
package cancels

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/internal/clock"
)

// A cancellation is remembered for one or two of these periods, or generations of this size.
const (
	memory     = time.Minute
	generation = 1 << 16
)

// Set remembers cancellations, since one can overtake its call, and so that only
// the calls that look at their context need to register. Key 0 is never cancelled.
type Set struct {
	any      atomic.Bool
	mu       sync.Mutex
	recent   [2]map[uint64]bool
	rotated  time.Duration
	watching map[uint64]context.CancelFunc
}

// Cancel ends the call with a key, now or when it comes.
func (s *Set) Cancel(key uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.watching[key]; cancel != nil {
		cancel()
	} else if key != 0 {
		if s.recent[0] == nil || len(s.recent[0]) == generation {
			s.rotate(map[uint64]bool{})
		}
		s.recent[0][key] = true
		s.any.Store(true)
	}
}

func (s *Set) rotate(fresh map[uint64]bool) {
	s.recent, s.rotated = [2]map[uint64]bool{fresh, s.recent[0]}, clock.Now()
}

// Expire forgets old cancellations.
func (s *Set) Expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if clock.Now()-s.rotated > memory {
		s.rotate(nil)
		s.any.Store(len(s.recent[1]) > 0)
	}
}

// Has reports whether a key has been cancelled.
func (s *Set) Has(key uint64) bool {
	if !s.any.Load() {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.recent[0][key] || s.recent[1][key]
}

// Watch calls cancel when key is cancelled, or at once if it has been, until Forget.
func (s *Set) Watch(key uint64, cancel context.CancelFunc) {
	if key == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watching == nil {
		s.watching = map[uint64]context.CancelFunc{}
	}
	if s.watching[key] = cancel; s.recent[0][key] || s.recent[1][key] {
		cancel()
	}
}

// Forget undoes Watch.
func (s *Set) Forget(key uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.watching, key)
}
