package streaming

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

const (
	// The wait for a handler grows from the first of these to the second.
	minHandlerPoll, maxHandlerPoll = 10 * time.Millisecond, 500 * time.Millisecond
	maxReason                      = 1024
)

var (
	errTakenOver = errors.New("taken over")
	errClosing   = errors.New("closing")
)

// process makes one attempt at a message, and settles it. It returns false if
// the attempt took so long that another goroutine did.
func (s *Sub) process(d *Delivery) bool {
	d.record = s.readRecord(d)
	d.Attempt = d.record.Attempts + 1
	if d.bodyAt != 0 {
		if err := s.loadBody(d); err != nil {
			s.troubles.warn("a replayed message cannot be read", "sequence", d.Sequence, "error", err)
			s.retry(d, s.opts.delay(d.Deliveries))
			return true
		}
	}
	switch r := d.record; {
	case r.State == stateDead:
		s.bury(d, r)
		return true
	case r.State == stateAlone && s.opts.exhausted(r.Attempts):
		s.bury(d, record{r.Attempts, stateDead, CauseCrash, "the process ended while it handled the message"})
		return true
	}
	err := s.attemptWhenReachable(d)
	if errors.Is(err, errTakenOver) {
		return false
	}
	s.conclude(d, err)
	return true
}

// attemptWhenReachable holds the message for as long as it has no handler.
func (s *Sub) attemptWhenReachable(d *Delivery) error {
	for wait := minHandlerPoll; s.intake.Err() == nil; wait = min(2*wait, maxHandlerPoll) {
		run, err := s.match(d)
		if err == nil {
			if wait > minHandlerPoll && !s.opts.Forward {
				s.troubles.set(troubleHandler, nil)
			}
			err = s.attempt(d, run)
		} else if errors.Is(err, ErrNoHandler) {
			err = unreachable{err}
		}
		missing, waits := errors.AsType[unreachable](err)
		if !waits {
			if wait > minHandlerPoll {
				s.troubles.set(troubleHandler, nil)
			}
			return err
		}
		s.troubles.set(troubleHandler, missing.error)
		pause(s.intake, wait)
	}
	return errClosing
}

func (s *Sub) attempt(d *Delivery, run job) error {
	if text := d.Header.Get(headerMeta); text != "" {
		meta, err := decodeMeta(text)
		if err != nil {
			return err
		}
		d.meta = driver.NewMeta(meta)
	}
	// A message that ends the process leaves no trace but this. A forwarded one cannot end it.
	if d.Deliveries > 1 && !s.opts.Forward {
		state := stateRunning
		if d.record.crashed() {
			if s.streams.suspects.Acquire(s.intake, 1) != nil {
				return errClosing
			}
			d.alone, state = true, stateAlone
		}
		s.writeRecord(d, record{Attempts: d.Attempt, State: state})
	}
	start := driver.Now()
	deadline := int64(start + min(s.opts.HandlerTimeout, math.MaxInt64/4)) // the sum must not overflow
	d.deadline.Store(deadline)
	err := run(context.WithValue(s.life, deliveryKey{}, d), time.Duration(deadline))
	if !d.deadline.CompareAndSwap(deadline, 0) {
		return errTakenOver
	}
	d.took = driver.Now() - start
	return err
}

// conclude settles a message by its attempt's result.
func (s *Sub) conclude(d *Delivery, err error) {
	if d.alone {
		s.streams.suspects.Release(1)
	}
	switch {
	case err == nil && s.opts.ManualAck:
		s.awaitAck(d)
	case err == nil:
		_ = d.Ack() // the handler may have settled it already
	case errors.Is(err, errClosing):
	case s.life.Err() != nil: // the failure is the shutdown's, not the message's
		s.uncount(d)
	default:
		_ = d.fail(err) // as above
	}
}

// uncount takes back an attempt that was cut short.
func (s *Sub) uncount(d *Delivery) {
	if !d.settled.Load() && d.recorded && s.streams.conn().IsConnected() {
		s.writeRecord(d, record{Attempts: d.record.Attempts, State: stateWaiting})
	}
}

func (s *Sub) awaitAck(d *Delivery) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !d.settled.Load() {
		d.expiry = time.AfterFunc(s.opts.AckWait, func() {
			_ = d.fail(lapsed{fmt.Errorf("it was not acknowledged within %s", s.opts.AckWait)}) // Ack may have won the race
		})
	}
}

// lapsed is a failure that has had its delay already.
type lapsed struct{ error }

// fail retries a message later, or makes it a dead letter.
func (s *Sub) fail(d *Delivery, err error) {
	r := record{Attempts: d.Attempt, State: stateDead, Reason: clip(err.Error(), maxReason)}
	switch {
	case d.unfit(core.AsError(err)):
		r.Cause = CauseParse
	case errors.Is(err, ErrPermanent):
		r.Cause = CausePermanent
	case s.opts.exhausted(d.Attempt):
		r.Cause = CauseAttempts
	default:
		delay := s.opts.delay(d.Attempt)
		if _, waited := errors.AsType[lapsed](err); waited {
			delay = 0
		}
		s.troubles.warn("a message failed, and will be tried again", "sequence", d.Sequence, "attempt", d.Attempt, "delay", delay, "error", err)
		s.writeRecord(d, record{Attempts: d.Attempt, State: stateWaiting})
		s.retry(d, delay)
		return
	}
	s.bury(d, r)
}

// unfit reports whether e says that this message does not decode or validate.
// Only the outermost error counts, and none that has come from another route.
func (d *Delivery) unfit(e *core.Error) bool {
	return len(e.Hops) <= 1 && (e.Name == ErrParse.Name || e.Same(core.ErrInvalid) && !d.decoded)
}

func (s *Sub) retry(d *Delivery, delay time.Duration) {
	s.letGo(d, true)
	d.answer(nak(delay))
}

// bury settles a message once its dead letter is stored, and not before.
func (s *Sub) bury(d *Delivery, r record) {
	ctx, cancel := context.WithTimeout(context.Background(), requestTime)
	defer cancel()
	if err := s.storeLetter(ctx, d, r); err != nil {
		s.troubles.report(troubleDeadLetters, fmt.Errorf("the dead letter of sequence %d cannot be stored: %w", d.Sequence, err))
		s.writeRecord(d, r)
		s.retry(d, s.opts.delay(d.Deliveries))
		return
	}
	s.troubles.set(troubleDeadLetters, nil)
	s.troubles.warn("a message is now a dead letter", "sequence", d.Sequence, "cause", r.Cause, "attempts", r.Attempts, "reason", r.Reason)
	s.letGo(d, false)
	if d.answer(nil); d.Replayed {
		s.discardReplay(d)
	}
}
