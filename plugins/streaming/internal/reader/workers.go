package reader

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/group"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/health"
)

// The wait for a handler grows from the first of these to the second.
const minHandlerPoll, maxHandlerPoll = 10 * time.Millisecond, 500 * time.Millisecond

var notRun = group.Outcome{Result: group.NotRun}

// workers run this process's handlers.
type workers struct {
	r     *Reader
	slots []atomic.Pointer[Attempt] // what each runs
}

func (w *workers) start() {
	w.slots = make([]atomic.Pointer[Attempt], w.r.cfg.Concurrency)
	w.r.busy.Add(len(w.slots))
	for i := range w.slots {
		go w.work(&w.slots[i])
	}
}

func (w *workers) work(slot *atomic.Pointer[Attempt]) {
	r := w.r
	for {
		it := r.queue.Take(r.intake, true)
		if it == nil {
			r.busy.Done()
			return
		}
		a := w.prepare(it.Value)
		if a == nil {
			continue
		}
		slot.Store(a)
		outcome, mine := w.run(a)
		if !mine {
			return // another goroutine has taken over the slot
		}
		a.end(outcome)
	}
}

// prepare returns the next attempt at a message, or nil if it has dealt with the message in another way.
func (w *workers) prepare(m *message) *Attempt {
	r := w.r
	if m.job == nil && !r.ledger.admit(m) {
		return nil
	}
	if m.job != nil && !r.sharing.connected() {
		r.jobs.finish(m, notRun)
		return nil
	}
	original, err := r.whole(r.intake, m)
	switch {
	case err == nil:
		return &Attempt{Context: r.life, Original: original, Number: m.record.Attempts + 1, Deliveries: m.deliveries, Replayed: m.replay, r: r, m: m}
	case m.job != nil:
		r.jobs.finish(m, notRun)
	default:
		r.ledger.unreadable(m, err)
	}
	return nil
}

// run makes an attempt, and holds the message for as long as it has no handler. Mine
// is false if the handler took so long that another goroutine has ended the attempt.
func (w *workers) run(a *Attempt) (_ group.Outcome, mine bool) {
	r, reported := w.r, false
	defer func() {
		if reported {
			r.cfg.Health.Set(health.Handler, nil)
		}
	}()
	for wait := minHandlerPoll; ; wait = min(2*wait, maxHandlerPoll) {
		err := r.cfg.Handle(a)
		switch deadline := a.deadline.Swap(0); {
		case deadline == takenOver:
			return notRun, false
		case deadline != 0:
			a.took = max(driver.Now()-a.begun, 1)
		}
		if err == nil {
			return group.Outcome{Result: group.Succeeded}, true
		}
		missing, unreachable := errors.AsType[Unreachable](err)
		switch {
		case a.refused || r.life.Err() != nil: // the failure is the shutdown's, not the message's
			return notRun, true
		case !unreachable && !errors.Is(err, ErrBusy):
			return a.failure(err), true
		case a.m.job != nil: // the leader finds another member
			return notRun, true
		case unreachable || reported:
			r.cfg.Health.Set(health.Handler, missing.Err)
			reported = unreachable
		}
		if !fault.Sleep(r.intake, wait) || r.cfg.Key != nil && !r.sharing.mayRun() {
			return notRun, true
		}
	}
}

func (w *workers) running() (n int) {
	for i := range w.slots {
		if a := w.slots[i].Load(); a != nil && a.deadline.Load() > 0 {
			n++
		}
	}
	return n
}

// takeOverStuck fails each attempt whose handler has ignored its deadline, and
// replaces its worker, since a goroutine cannot be ended.
func (w *workers) takeOverStuck() {
	limit := w.r.cfg.HandlerTimeout
	late := int64(driver.Now() - min(limit, time.Second))
	for i := range w.slots {
		slot := &w.slots[i]
		a := slot.Load()
		if a == nil {
			continue
		}
		if deadline := a.deadline.Load(); deadline > 0 && deadline < late && a.deadline.CompareAndSwap(deadline, takenOver) {
			err := fmt.Errorf("the handler of sequence %d still runs after its limit of %s", a.Sequence, limit)
			w.r.cfg.Health.Report(health.Stuck, err)
			go func() {
				a.end(group.Outcome{Result: group.Failed, Reason: err.Error()})
				w.work(slot)
			}()
		}
	}
}
