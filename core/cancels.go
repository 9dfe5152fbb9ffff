package core

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/wire"
)

// A cancellation is remembered for one or two of these periods, or generations of this size.
const (
	cancelMemory = time.Minute
	maxCancelled = 1 << 16
)

// cancels brings remote callers' cancellations to their calls. It remembers
// them, since one can overtake its call, and so that calls need not register.
type cancels struct {
	any      atomic.Bool
	mu       sync.Mutex
	recent   [2]map[uint64]struct{}
	rotated  time.Duration
	watching map[uint64]context.CancelFunc
}

var cancelSeed = maphash.MakeSeed()

// callerKey identifies a caller by its inbox. Adding a call's ID identifies the call.
func callerKey(inbox string) uint64 { return maphash.String(cancelSeed, inbox) }

func (s *cancels) receive(msg *nats.Msg) {
	s.mu.Lock()
	defer s.mu.Unlock()
	frames := wire.NewReader(msg.Data, wire.Cancels)
	for f := (wire.Frame{}); frames.Next(&f); {
		key := callerKey(f.Reply) + f.ID
		if cancel := s.watching[key]; cancel != nil {
			cancel()
			continue
		}
		if s.recent[0] == nil || len(s.recent[0]) == maxCancelled {
			s.rotate(map[uint64]struct{}{})
		}
		s.recent[0][key] = struct{}{}
		s.any.Store(true)
	}
}

func (s *cancels) rotate(fresh map[uint64]struct{}) {
	s.recent, s.rotated = [2]map[uint64]struct{}{fresh, s.recent[0]}, now()
}

func (s *cancels) expire(at time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at-s.rotated > cancelMemory {
		s.rotate(nil)
		s.any.Store(len(s.recent[1]) > 0)
	}
}

func (s *cancels) has(key uint64) bool {
	if !s.any.Load() {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.remembers(key)
}

func (s *cancels) remembers(key uint64) bool {
	_, fresh := s.recent[0][key]
	_, old := s.recent[1][key]
	return fresh || old
}

// watch arranges for cancel to be called. It returns false if that is already due.
func (s *cancels) watch(key uint64, cancel context.CancelFunc) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watching == nil {
		s.watching = map[uint64]context.CancelFunc{}
	}
	s.watching[key] = cancel
	return !s.remembers(key)
}

func (s *cancels) forget(key uint64) {
	if key == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.watching, key)
}
