package resilience

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// budget keeps retries to a share of the calls. The zero value is full.
type budget struct {
	mu    sync.Mutex
	spent float64
}

func (b *budget) earn(retries float64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent = max(b.spent-retries, 0)
}

func (b *budget) spend(reserve int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.spent+1 > float64(reserve) {
		return false
	}
	b.spent++
	return true
}

// The header of a call with an idempotency key, and the plugin that honours it.
const (
	headerKey = "Idempotency-Key"
	keyPlugin = "idempotency"
)

// retry makes one call, in as many tries as the policy, the budget and the deadline allow.
func (p *policy) retry(ctx context.Context, req *core.Request, next core.Handler, b *budget) (any, error) {
	_, marked := core.Attached[idempotent](req)
	declared := marked || p.Idempotent
	// A stream that has run may have delivered chunks, which cannot be taken back.
	repeatable := req.Kind == core.KindAct && (declared || req.Header.Get(headerKey) != "")
	attempts := p.Retry.Attempts
	if req.Kind.Has(driver.NoRetry) {
		attempts = 1 // a gather asks a certain instance, and a durable message has retries of its own
	}
	if ctx.Err() != nil {
		return next(ctx, req) // the host refuses it, which says nothing about the service
	}
	b.earn(p.Retry.Budget)

	var failure error
	mayHaveRun := false
	ceiling := min(p.Retry.Backoff, p.Retry.MaxBackoff)
	for try := 1; ; try++ {
		done, err := p.permit(ctx, req)
		if err != nil {
			if failure == nil {
				return nil, err
			}
			break // the earlier failure says more
		}
		// Any client can send a key, so a call that may have run goes on only to a route that honours it.
		if mayHaveRun && !declared {
			req.SetHeader(driver.HeaderNeeds, keyPlugin)
		}
		pause := rand.N(max(ceiling, 1))
		var result any
		var paid bool // the next try has its share of the budget
		if repeatable && try < attempts && p.Retry.AttemptTimeout > 0 {
			result, paid, err = p.limitedAttempt(ctx, req, next, done, b, pause)
		} else {
			result, err = attempt(ctx, req, next, done)
		}
		if err == nil {
			return result, nil
		}
		e := core.AsError(err)
		if mayHaveRun && !declared && e.NotRun && e.Same(core.ErrNotFound) {
			break // the route does not
		}
		failure, mayHaveRun = err, mayHaveRun || !e.NotRun
		if try >= attempts || !worthRetrying(e, repeatable) || ctx.Err() != nil || pause >= time.Until(req.Deadline()) {
			break
		}
		if !paid && !b.spend(p.Retry.Reserve) {
			p.overBudget.Add(1)
			break
		}
		if err := sleep(ctx, pause); err != nil {
			failure = err
			break
		}
		p.retries.Add(1)
		ceiling = min(ceiling, p.Retry.MaxBackoff/2) * 2
	}
	if mayHaveRun && core.NotRun(failure) {
		e := core.AsError(failure)
		e.NotRun = false
		return nil, e
	}
	return nil, failure
}

// worthRetrying reports whether another try is both safe and able to end differently.
func worthRetrying(e *core.Error, repeatable bool) bool {
	switch {
	case e.Code == http.StatusTooManyRequests, e.Code == http.StatusServiceUnavailable, e.Code == http.StatusGatewayTimeout:
		return (e.NotRun || repeatable) && !nested(e)
	case e.Code >= http.StatusInternalServerError:
		return repeatable && !nested(e) && !e.Same(core.ErrLoop)
	}
	return false
}

// nested reports whether the failure began further down, where its own caller could retry it.
func nested(e *core.Error) bool { return len(e.Hops) > 1 || e.Same(core.ErrDownstream) }

var errAttemptTimeout = errors.New("attempt timeout")

// attempt makes one try, and tells done how it went.
func attempt(ctx context.Context, req *core.Request, next core.Handler, done func(error)) (result any, err error) {
	err = core.ErrInternal // stays if next panics
	defer func() { done(err) }()
	return next(ctx, req)
}

// limitedAttempt gives a try up at the attempt timeout, if there is time and
// budget for another after the pause. Otherwise this one is the last, and runs on.
func (p *policy) limitedAttempt(ctx context.Context, req *core.Request, next core.Handler, done func(error), b *budget, pause time.Duration) (result any, paid bool, err error) {
	limit, deadline := p.Retry.AttemptTimeout, req.Deadline()
	// Cancelled rather than timed out: only a cancellation stops the handler before the call's deadline.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer time.AfterFunc(limit, func() {
		if pause < time.Until(deadline) && b.spend(p.Retry.Reserve) {
			cancel(errAttemptTimeout)
		}
	}).Stop()
	result, err = attempt(ctx, req, func(ctx context.Context, req *core.Request) (any, error) {
		result, err := next(ctx, req)
		if paid = errors.Is(context.Cause(ctx), errAttemptTimeout); paid && errors.Is(err, context.Canceled) {
			err = core.AsError(context.DeadlineExceeded).Withf("no reply within attempt_timeout, %s", limit)
		}
		return result, err
	}, done)
	return result, paid, err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return notSent(ctx)
	}
}

// notSent is the error of a try whose context ended while it waited.
func notSent(ctx context.Context) error {
	e := core.AsError(ctx.Err())
	e.NotRun = true
	return e
}
