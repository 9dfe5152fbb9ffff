// Package health keeps what is wrong with a subscription, and logs each change for the worse.
package health

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Problem is a way in which a subscription can be unwell.
type Problem int

// The problems. Each holds one error at a time.
const (
	Server Problem = iota
	Handler
	State
	DeadLetters
	Deleted
	Skipped
	Stuck
	Refused
	Mapped
	Order
	Group
	Key
	Timers
	Paused
	problems
)

// Status is safe for concurrent use.
type Status struct {
	Log       *slog.Logger
	limit     *rate.Limiter
	reportFor time.Duration

	mu    sync.Mutex
	errs  [problems]error
	until [problems]time.Time // zero while it lasts until it is cleared
}

// New returns a healthy status, in which a report shows for the given time.
func New(log *slog.Logger, reportFor time.Duration) *Status {
	return &Status{Log: log, limit: rate.NewLimiter(5, 20), reportFor: reportFor}
}

// Set starts a lasting problem or, with nil, ends it.
func (s *Status) Set(p Problem, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && s.errs[p] == nil {
		s.Warn("delivery is held up", "error", err)
	}
	s.errs[p], s.until[p] = err, time.Time{}
}

// Report records something that has happened, and shows for a while.
func (s *Status) Report(p Problem, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !errors.Is(s.errs[p], err) || s.limit.Allow() {
		s.Log.Error("the subscription needs attention", "error", err)
	}
	s.errs[p], s.until[p] = err, time.Now().Add(s.reportFor)
}

// Warn logs what traffic can cause, at a rate that traffic cannot raise.
func (s *Status) Warn(msg string, args ...any) {
	if s.limit.Allow() {
		s.Log.Warn(msg, args...)
	}
}

// Current returns all that is wrong now, and whether the host is ready for work in spite of it.
// It is after what was only reported, and while its handlers merely fail or lack a key.
func (s *Status) Current() (ready bool, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ready = true
	for p := range problems {
		if until := s.until[p]; until.IsZero() {
			ready = ready && (s.errs[p] == nil || p == Paused || p == Key)
		} else if time.Now().After(until) {
			s.errs[p] = nil
		}
	}
	return ready, errors.Join(s.errs[:]...)
}
