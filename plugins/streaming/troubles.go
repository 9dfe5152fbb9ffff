package streaming

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// trouble is a way in which a subscription can be unwell.
type trouble int

const (
	troubleServer trouble = iota
	troubleHandler
	troubleState
	troubleDeadLetters
	troubleDeleted
	troubleSkipped
	troubleStuck
	troubleRefused
	troubleKinds
)

// troubles is a subscription's health, and logs each change for the worse.
type troubles struct {
	log       *slog.Logger
	limit     *rate.Limiter
	reportFor time.Duration

	mu    sync.Mutex
	errs  [troubleKinds]error
	until [troubleKinds]time.Time // zero while it lasts until it is cleared
}

func (t *troubles) init(log *slog.Logger, reportFor time.Duration) {
	t.log, t.limit, t.reportFor = log, rate.NewLimiter(5, 20), reportFor
}

// set starts a lasting trouble or, with nil, ends it.
func (t *troubles) set(kind trouble, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil && t.errs[kind] == nil {
		t.warn("the subscription is held up", "error", err)
	}
	t.errs[kind], t.until[kind] = err, time.Time{}
}

// report records something that has happened, and shows for a while.
func (t *troubles) report(kind trouble, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !errors.Is(t.errs[kind], err) || t.limit.Allow() {
		t.log.Error("the subscription needs attention", "error", err)
	}
	t.errs[kind], t.until[kind] = err, time.Now().Add(t.reportFor)
}

// warn logs what traffic can cause, at a rate that traffic cannot raise.
func (t *troubles) warn(msg string, args ...any) {
	if t.limit.Allow() {
		t.log.Warn(msg, args...)
	}
}

func (t *troubles) current() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for kind, until := range t.until {
		if !until.IsZero() && time.Now().After(until) {
			t.errs[kind] = nil
		}
	}
	return errors.Join(t.errs[:]...)
}
