package reader

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/group"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/health"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/loss"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/store"
)

// recordLife is how long a record outlasts the longest backoff.
const recordLife = 24 * time.Hour

// ledger counts the attempts at the messages that this member has pulled, and settles them.
type ledger struct {
	r       *Reader
	excused atomic.Pointer[string] // the last error that a pause has excused
	paused  bool                   // as health shows it
}

// admit reads a message's record, and reports whether it is to run. If not, it is a dead letter.
func (l *ledger) admit(m *message) bool {
	r := l.r
	if m.turns++; m.turns == 1 {
		m.recalled = m.deliveries == 1 || l.recall(m)
	}
	switch was := m.record; {
	case was.State == format.StateDead:
		l.deadLetter(m, was.Attempts, was.Cause, was.Reason)
	case was.State == format.StateAlone && r.cfg.exhausted(was.Attempts):
		l.deadLetter(m, was.Attempts, format.CauseCrash, "the process ended while it handled the message")
	default:
		return true
	}
	return false
}

// begin notes that a handler is about to get a message, and returns false if the reader closes first.
// A message that ends the process leaves no trace but this. A forwarded one cannot end it.
func (l *ledger) begin(m *message) bool {
	r, state := l.r, format.StateRunning
	if m.deliveries == 1 && m.turns == 1 || r.cfg.Forward || m.marked {
		return true
	}
	if m.record.Crashed() {
		if r.cfg.Suspects.Acquire(r.intake, 1) != nil {
			return false
		}
		m.alone, state = true, format.StateAlone
	}
	m.marked = true
	l.write(m, format.Record{Attempts: m.record.Attempts + 1, State: state})
	return true
}

// settle ends a message's turn by its attempt's outcome.
func (l *ledger) settle(m *message, o group.Outcome, took time.Duration) {
	r, attempts, state := l.r, m.record.Attempts+1, format.StateRunning
	if m.alone {
		m.alone, state = false, format.StateAlone
		// The next suspect may end the process, and this one would be blamed unless it is settled by then.
		defer r.cfg.Suspects.Release(1)
	}
	switch {
	case o.Result == group.Succeeded:
		l.acknowledge(m, true, took)
	case o.Result == group.NotRun:
		l.uncount(m)
		l.retry(m, 0, false)
	case o.Result == group.Vanished:
		m.record, m.marked = format.Record{Attempts: attempts, State: state}, false
		l.retry(m, 0, false)
	case o.Result == group.Unfit:
		l.deadLetter(m, attempts, format.CauseParse, o.Reason)
	case o.Result == group.Permanent:
		l.deadLetter(m, attempts, format.CausePermanent, o.Reason)
	case r.queue.Excuse(&m.item, r.cfg.exhausted(attempts)):
		l.excused.Store(new(o.Reason))
		l.uncount(m)
		l.retry(m, 0, false)
	case r.cfg.exhausted(attempts):
		l.deadLetter(m, attempts, format.CauseAttempts, o.Reason)
	default:
		delay := r.cfg.delay(attempts)
		if o.Result == group.Lapsed {
			delay = 0
		}
		r.cfg.Health.Warn("a message failed, and will be tried again", "sequence", m.Sequence, "attempt", attempts, "delay", delay, "error", o.Reason)
		m.record, m.marked = format.Record{Attempts: attempts, State: format.StateWaiting}, false
		l.retry(m, delay, l.write(m, m.record))
	}
}

func (l *ledger) acknowledge(m *message, succeeded bool, took time.Duration) {
	if m.pulled.Ack(); m.bodyAt != 0 {
		l.discardBody(m)
	}
	l.r.queue.Done(&m.item, succeeded, took)
	l.r.feeds.pull()
}

// retry runs a message again after a delay. It waits on the server, where any member can take it,
// only if its record is stored and no key's order depends on it. Otherwise it waits in this process.
func (l *ledger) retry(m *message, delay time.Duration, stored bool) {
	r := l.r
	if stored && m.recalled && r.cfg.Key == nil || !r.queue.Retry(&m.item, delay) {
		m.pulled.Retry(m.record.Attempts, delay)
		r.queue.Done(&m.item, false, 0)
	}
	r.feeds.pull()
}

// uncount takes back an attempt that was cut short or excused.
func (l *ledger) uncount(m *message) {
	if m.marked {
		if m.marked, m.record.State = false, format.StateWaiting; l.r.store.Conn.IsConnected() {
			l.write(m, m.record)
		}
	}
}

// unreadable deals with a message whose body could not be read from its stream.
func (l *ledger) unreadable(m *message, err error) {
	if !fault.Missing(err) {
		l.r.cfg.Health.Warn("a message cannot be read", "sequence", m.Sequence, "error", err)
		l.retry(m, l.r.cfg.delay(m.turns), false)
		return
	}
	if !m.replay { // a replay's body is deleted when it is settled
		l.r.cfg.Health.Report(health.Skipped, loss.Dropped(m.Sequence))
	}
	l.acknowledge(m, false, 0)
}

// deadLetter settles a message once its dead letter is stored, and not before.
func (l *ledger) deadLetter(m *message, attempts int, cause, reason string) {
	r, status := l.r, l.r.cfg.Health
	m.record, m.marked = format.Record{Attempts: attempts, State: format.StateDead, Cause: cause, Reason: reason}, false
	ctx, cancel := context.WithTimeout(context.Background(), fault.RequestTime)
	defer cancel()
	original, err := r.whole(ctx, m)
	if err != nil {
		l.unreadable(m, err)
		return
	}
	letter := format.Letter{Original: *original, Group: r.cfg.ID.Group, Consumer: r.cfg.ID.Consumer, Cause: cause, Reason: reason, Attempts: attempts}
	if err := r.store.PutLetter(ctx, format.LetterPrefix, fmt.Sprintf("%s.%d", m.pulled.Feed.Epoch, m.position), letter); err != nil {
		status.Report(health.DeadLetters, fmt.Errorf("the dead letter of sequence %d cannot be stored: %w", m.Sequence, err))
		l.retry(m, r.cfg.delay(m.deliveries+m.turns-1), l.write(m, m.record))
		return
	}
	status.Set(health.DeadLetters, nil)
	status.Warn("a message is now a dead letter", "sequence", m.Sequence, "cause", cause, "attempts", attempts, "reason", reason)
	l.acknowledge(m, false, 0)
}

func (l *ledger) discardBody(m *message) {
	ctx, cancel := context.WithTimeout(context.Background(), fault.RequestTime)
	defer cancel()
	t, err := l.r.store.Letters(ctx)
	if err == nil && !m.pulled.Feed.Disowned() {
		err = store.Discard(ctx, t, m.bodyAt)
	}
	if err != nil {
		l.r.cfg.Health.Warn("the body of a settled replay is still stored", "sequence", m.Sequence, "error", err)
	}
}

func (l *ledger) subject(m *message) string {
	return format.RecordSubject(l.r.cfg.ID.Consumer, m.pulled.Feed.Epoch, m.position)
}

func (l *ledger) recall(m *message) bool {
	ctx, cancel := context.WithTimeout(l.r.intake, fault.RequestTime)
	defer cancel()
	err := l.r.store.Recall(ctx, l.subject(m), &m.record)
	if err != nil { // a read does not show that writes work
		l.noteState(err)
	}
	return err == nil
}

func (l *ledger) write(m *message, record format.Record) bool {
	ctx, cancel := context.WithTimeout(context.Background(), fault.RequestTime)
	defer cancel()
	err := l.r.store.Remember(ctx, l.subject(m), record, recordLife+l.r.cfg.MaxBackoff)
	l.noteState(err)
	return err == nil
}

// noteState shows in health whether the state stream works. Delivery goes on without it.
func (l *ledger) noteState(err error) {
	switch r := l.r; {
	case err == nil:
		r.cfg.Health.Set(health.State, nil)
	case errors.Is(err, context.Canceled) || r.store.Closed():
	// An outage has its own report. Silence on a live link is how a missing import looks.
	case !fault.Transient(err) || errors.Is(err, context.DeadlineExceeded) && r.store.Conn.IsConnected():
		r.cfg.Health.Report(health.State, fmt.Errorf("positions and attempts cannot be recorded: %w", err))
	}
}

// showPause brings health up to date with the queue's pause.
func (l *ledger) showPause() {
	r, reason := l.r, l.excused.Load()
	switch paused := r.queue.Paused(); {
	case paused && reason != nil:
		r.cfg.Health.Set(health.Paused, fault.ErrPaused.Withf("the last error: %s", *reason))
		if !l.paused {
			r.tracker.checkSoon() // another member may be able to handle them
		}
		l.paused = true
	case !paused && l.paused:
		l.paused = false
		r.cfg.Health.Set(health.Paused, nil)
		r.cfg.Health.Log.Info("the subscription's pause is over")
	}
}
