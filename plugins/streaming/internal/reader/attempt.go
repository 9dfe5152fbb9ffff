package reader

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/group"
)

// ErrBusy says that the handler had no room for the message.
var ErrBusy = errors.New("the handler is busy")

// Unreachable says that a message reached no handler. No handler can return one.
type Unreachable struct{ Err error }

func (u Unreachable) Error() string { return u.Err.Error() }

var (
	errSettled = errors.New("the message is already settled, or its time is up")
	errClosing = errors.New("the subscription is closing")
)

const takenOver = -1

// Attempt is one run of a handler. It is also that handler's context.
type Attempt struct {
	context.Context
	*format.Original
	Number, Deliveries int
	Replayed           bool
	// Decoded is for the handler to set once the message has proved valid.
	Decoded bool
	// Offered is for the handler to note when, on the clock of driver.Now, it began to wait for a route.
	Offered time.Duration

	r        *Reader
	m        *message
	begun    time.Duration // on the clock of driver.Now
	took     time.Duration
	refused  bool         // by Begin
	deadline atomic.Int64 // on that clock while the handler runs, else 0 or takenOver

	mu       sync.Mutex
	outcome  group.Outcome // zero until it is settled
	returned bool
	expiry   *time.Timer // for a manual acknowledgement
}

type attemptKey struct{}

// AttemptFrom returns the attempt that a handler's context belongs to, or nil.
func AttemptFrom(ctx context.Context) *Attempt {
	a, _ := ctx.Value(attemptKey{}).(*Attempt)
	return a
}

// Value implements context.Context.
func (a *Attempt) Value(key any) any {
	if key == (attemptKey{}) {
		return a
	}
	return a.Context.Value(key)
}

// TimeLimit returns how long the handler has, small enough to be added to the clock.
func (a *Attempt) TimeLimit() time.Duration { return min(a.r.cfg.HandlerTimeout, math.MaxInt64/4) }

// Running reports whether Begin was called and the handler has not returned.
func (a *Attempt) Running() bool { return a.deadline.Load() != 0 }

// Begin is to be called as the handler is about to start. It returns the deadline, on the clock of driver.Now.
func (a *Attempt) Begin() (deadline time.Duration, _ error) {
	if a.m.job == nil && !a.r.ledger.begin(a.m) {
		a.refused = true
		return 0, errClosing
	}
	a.begun = driver.Now()
	deadline = a.begun + a.TimeLimit()
	a.deadline.Store(int64(deadline))
	return deadline, nil
}

// Ack settles the attempt as a success.
func (a *Attempt) Ack() error { return a.settle(group.Outcome{Result: group.Succeeded}) }

// Fail settles the attempt as if the handler had returned cause.
func (a *Attempt) Fail(cause error) error { return a.settle(a.failure(cause)) }

func (a *Attempt) failure(cause error) group.Outcome {
	return group.Outcome{Result: a.r.cfg.Judge(a, cause), Reason: format.Clip(cause.Error(), format.MaxReason)}
}

// settle gives the attempt its outcome. While the handler runs, its key stays taken, and only the server hears of a success.
func (a *Attempt) settle(o group.Outcome) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.outcome.Result != "" {
		return errSettled
	}
	if a.outcome = o; a.expiry != nil {
		a.expiry.Stop()
	}
	switch {
	case a.returned:
		a.conclude()
	case o.Result != group.Succeeded:
	case a.m.job != nil:
		a.r.jobs.answer(a.m.job, nil)
	default:
		a.m.pulled.Ack()
	}
	return nil
}

// end is called once, when the handler has returned or is given up.
func (a *Attempt) end(o group.Outcome) {
	a.mu.Lock()
	defer a.mu.Unlock()
	cfg := &a.r.cfg
	switch a.returned = true; {
	case a.outcome.Result != "":
	case o.Result == group.Succeeded && cfg.ManualAck:
		a.m.unacked.Store(a)
		a.expiry = time.AfterFunc(cfg.AckWait, func() {
			_ = a.settle(group.Outcome{Result: group.Lapsed, Reason: fmt.Sprintf("it was not acknowledged within %s", cfg.AckWait)}) // Ack may have won the race
		})
		a.r.queue.Detach(&a.m.item)
		a.r.feeds.pull()
		return
	default:
		a.outcome = o
	}
	a.conclude()
}

func (a *Attempt) conclude() {
	if a.m.unacked.Load() != nil {
		a.m.unacked.Store(nil)
	}
	if a.m.job != nil {
		a.r.jobs.finish(a.m, a.outcome)
	} else {
		a.r.ledger.settle(a.m, a.outcome, a.took)
	}
}

// withdraw stops waiting for a manual acknowledgement, and calls giveBack unless one has come. A later one still counts.
func (a *Attempt) withdraw(giveBack func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.outcome.Result == "" {
		a.expiry.Stop()
		giveBack()
	}
}
