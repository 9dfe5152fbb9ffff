package resilience

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"net/http"
	"time"

	"github.com/sony/gobreaker/v2"
	"golang.org/x/time/rate"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// permit asks the rate limit and the breaker for one try. The try reports to done.
func (p *policy) permit(ctx context.Context, req *core.Request) (done func(error), err error) {
	guarded := p.breaker != nil && !req.Kind.Has(driver.OneWay|driver.NoRetry)
	if guarded && p.breaker.State() == gobreaker.StateOpen {
		return nil, p.refuse(req, core.ErrUnavailable, ErrOpen)
	}
	if err := p.admit(ctx, req, p.sending); err != nil {
		return nil, err
	}
	// A stream does not count: as the one test of a half-open breaker it could hold up all else for hours.
	if !guarded || req.Kind.Has(driver.LongLived) {
		return func(error) {}, nil
	}
	if done, err = p.breaker.Allow(); err != nil {
		return nil, p.refuse(req, core.ErrUnavailable, ErrOpen)
	}
	return done, nil
}

type breaker = gobreaker.TwoStepCircuitBreaker[struct{}]

// windowSteps is how finely a breaker's window slides.
const windowSteps = 10

func newBreaker(pattern string, cfg Breaker, log *slog.Logger) *breaker {
	if cfg.Off {
		return nil
	}
	return gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Interval: cfg.Window, BucketPeriod: cfg.Window / windowSteps, Timeout: cfg.Cooldown,
		ReadyToTrip: func(c gobreaker.Counts) bool {
			calls := int(c.TotalSuccesses + c.TotalFailures)
			return calls >= cfg.MinCalls && float64(c.TotalFailures) >= cfg.Failures*float64(calls)
		},
		IsExcluded: func(err error) bool { return err != nil && core.AsError(err).Same(driver.ErrCanceled) },
		// A refusal of the request itself shows that the service works.
		IsSuccessful: func(err error) bool {
			if err == nil {
				return true
			}
			code := core.AsError(err).Code
			return code < http.StatusInternalServerError && code != http.StatusTooManyRequests
		},
		OnStateChange: func(_ string, _, to gobreaker.State) {
			switch to {
			case gobreaker.StateOpen:
				log.Warn("circuit breaker opened", "pattern", pattern, "cooldown", cfg.Cooldown)
			case gobreaker.StateClosed:
				log.Info("circuit breaker closed", "pattern", pattern)
			}
		},
	})
}

type limiter struct {
	*rate.Limiter
	wait time.Duration
}

func newLimiter(cfg Rate) *limiter {
	if cfg.PerSecond == 0 {
		return nil
	}
	burst := cmp.Or(cfg.Burst, int(min(math.Ceil(cfg.PerSecond), math.MaxInt32)))
	return &limiter{rate.NewLimiter(rate.Limit(cfg.PerSecond), burst), cfg.Wait}
}

// admit returns when it is the call's turn, or at once if that would be too late.
func (p *policy) admit(ctx context.Context, req *core.Request, l *limiter) error {
	if l == nil || l.Allow() {
		return nil
	}
	if wait := min(l.wait, time.Until(req.Deadline())); wait > 0 {
		turn, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		if l.Wait(turn) == nil {
			return nil
		}
		if ctx.Err() != nil {
			return notSent(ctx)
		}
	}
	return p.refuse(req, core.ErrOverloaded, ErrRateLimited)
}
