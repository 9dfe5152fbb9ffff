package resilience

import (
	"cmp"
	"errors"
	"math"
	"time"
)

// Config is the plugin's settings. The zero value retries every call that is
// known not to have run, and limits nothing.
type Config struct {
	Retry    Retry    `json:"retry" doc:"Retries of every call, unless its policy says otherwise."`
	Policies []Policy `json:"policies" doc:"Settings per pattern. A call follows the most specific one that fits its message."`
}

// Policy is the treatment of the calls that fit a pattern. They share one
// budget, one breaker and one rate limit.
type Policy struct {
	Pattern    string  `json:"pattern" doc:"The calls that it covers, written as for a route."`
	Idempotent bool    `json:"idempotent" doc:"Running one of these calls twice does no harm."`
	Retry      Retry   `json:"retry" doc:"Replaces the general retry settings, key by key."`
	Breaker    Breaker `json:"breaker" doc:"Stops calling for a while when many calls fail."`
	Rate       Rate    `json:"rate" doc:"Limits the calls that this host makes."`
	ServeRate  Rate    `json:"serve_rate" doc:"Limits the calls that this host's actions accept."`
}

// Retry says how often and how soon a call is tried again.
type Retry struct {
	Attempts       int           `json:"attempts" default:"3" doc:"Tries of one call, the first included; 1 for no retries."`
	Backoff        time.Duration `json:"backoff" default:"50ms" doc:"Longest pause before the first retry. It doubles for each further one."`
	MaxBackoff     time.Duration `json:"max_backoff" default:"2s" doc:"Longest pause before any retry."`
	AttemptTimeout time.Duration `json:"attempt_timeout" doc:"Gives up on a try of an idempotent act after this long, if another can follow."`
	Budget         float64       `json:"budget" default:"0.1" doc:"Retries that each call earns."`
	Reserve        int           `json:"reserve" default:"10" doc:"Retries that can be saved up, and that a host starts with."`
}

// Breaker says when a policy's calls are refused without being sent.
type Breaker struct {
	Off      bool          `json:"off" doc:"Never refuse calls."`
	Failures float64       `json:"failures" default:"0.5" doc:"Share of failed calls that opens the breaker."`
	MinCalls int           `json:"min_calls" default:"20" doc:"Calls in the window before it can open."`
	Window   time.Duration `json:"window" default:"10s" doc:"How far back calls count."`
	Cooldown time.Duration `json:"cooldown" default:"5s" doc:"How long it stays open before one call may test the service."`
}

// Rate is a token bucket. The zero value limits nothing.
type Rate struct {
	PerSecond float64       `json:"per_second" doc:"Calls a second; 0 for no limit."`
	Burst     int           `json:"burst" default:"one second's calls" doc:"Calls that may come at once."`
	Wait      time.Duration `json:"wait" default:"0s" doc:"How long a call may wait for its turn before it is refused."`
}

var (
	defaultRetry   = Retry{Attempts: 3, Backoff: 50 * time.Millisecond, MaxBackoff: 2 * time.Second, Budget: 0.1, Reserve: 10}
	defaultBreaker = Breaker{Failures: 0.5, MinCalls: 20, Window: 10 * time.Second, Cooldown: 5 * time.Second}
)

func (r Retry) or(d Retry) Retry {
	return Retry{
		cmp.Or(r.Attempts, d.Attempts), cmp.Or(r.Backoff, d.Backoff), cmp.Or(r.MaxBackoff, max(d.MaxBackoff, r.Backoff)),
		cmp.Or(r.AttemptTimeout, d.AttemptTimeout), cmp.Or(r.Budget, d.Budget), cmp.Or(r.Reserve, d.Reserve),
	}
}

func (b Breaker) or(d Breaker) Breaker {
	return Breaker{b.Off, cmp.Or(b.Failures, d.Failures), cmp.Or(b.MinCalls, d.MinCalls), cmp.Or(b.Window, d.Window), cmp.Or(b.Cooldown, d.Cooldown)}
}

func (r Retry) check() error {
	if r.Attempts < 0 || r.Reserve < 0 || !amount(r.Budget) || min(r.Backoff, r.MaxBackoff, r.AttemptTimeout) < 0 {
		return errors.New("retry: no setting can be negative")
	}
	return nil
}

func (b Breaker) check() error {
	switch {
	case !amount(b.Failures) || b.Failures > 1:
		return errors.New("breaker: failures must be a share between 0 and 1")
	case b.MinCalls < 0 || b.Window < 0 || b.Cooldown < 0:
		return errors.New("breaker: no setting can be negative")
	}
	return nil
}

func (r Rate) check(key string) error {
	switch {
	case !amount(r.PerSecond) || r.Burst < 0 || r.Wait < 0:
		return errors.New(key + ": no setting can be negative")
	case r.PerSecond == 0 && r != Rate{}:
		return errors.New(key + ": per_second is missing")
	}
	return nil
}

func amount(f float64) bool { return f >= 0 && !math.IsInf(f, 0) }
