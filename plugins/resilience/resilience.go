// Package resilience gives a host's calls retries, circuit breakers and rate
// limits, per pattern.
package resilience

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"sync/atomic"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// Plugin enables the package under the ID "resilience".
var Plugin = core.Plugin[Config, *Resilience]{
	ID: "resilience", Summary: "Retries, circuit breakers and rate limits, per pattern", New: New,
}

// Why a call was refused, for errors.Is. Neither has run.
var (
	// ErrOpen is also core.ErrUnavailable.
	ErrOpen = errors.New("the circuit breaker is open")
	// ErrRateLimited is also core.ErrOverloaded.
	ErrRateLimited = errors.New("the rate limit is reached")
)

type idempotent struct{}

// Idempotent declares that running a call twice does no harm, so it is also
// retried when it may have run. The caller has to see it: give it to
// core.Define or to Act, not to Add.
func Idempotent() core.Option { return core.Attach(idempotent{}) }

// Resilience holds a host's policies.
type Resilience struct {
	matcher  driver.Matcher[*policy]
	policies []*policy
	general  *policy
	// Calls with no policy get a budget by their topic's hash, so that one failing
	// service does not use up all retries, and many topics take no more memory.
	budgets [256]budget
	seed    maphash.Seed
}

type policy struct {
	Policy
	budget          budget
	breaker         *breaker // each nil if off
	sending, taking *limiter

	retries, overBudget, refused atomic.Int64
}

// New adds the plugin to a host that has not started.
func New(host *core.Host, cfg Config) (*Resilience, error) {
	r := &Resilience{general: &policy{Policy: Policy{Retry: cfg.Retry.or(defaultRetry)}}, seed: maphash.MakeSeed()}
	problems := []error{cfg.Retry.check()}
	for i, p := range cfg.Policies {
		if err := r.add(host, p); err != nil {
			problems = append(problems, fmt.Errorf("policies[%d] (%s): %w", i, p.Pattern, err))
		}
	}
	if err := errors.Join(problems...); err != nil {
		return nil, fmt.Errorf("resilience: %w", err)
	}
	if err := core.Decorate(host, r); err != nil {
		return nil, err
	}
	hook := core.Hook{Name: "resilience", Stage: driver.StageLimit, Call: r.call, Blind: true}
	if slices.ContainsFunc(r.policies, func(p *policy) bool { return p.taking != nil }) {
		hook.Serve, hook.Blind = r.serve, false
	}
	return r, host.Hook(hook)
}

// From returns the host's plugin, if it has one.
func From(host *core.Host) (*Resilience, bool) { return core.Decoration[*Resilience](host) }

func (r *Resilience) add(host *core.Host, cfg Policy) error {
	if err := errors.Join(cfg.Retry.check(), cfg.Breaker.check(), cfg.Rate.check("rate"), cfg.ServeRate.check("serve_rate")); err != nil {
		return err
	}
	cfg.Retry = cfg.Retry.or(r.general.Retry)
	p := &policy{
		Policy: cfg, breaker: newBreaker(cfg.Pattern, cfg.Breaker.or(defaultBreaker), host.Logger()),
		sending: newLimiter(cfg.Rate), taking: newLimiter(cfg.ServeRate),
	}
	r.policies = append(r.policies, p)
	return r.matcher.Add(cfg.Pattern, p)
}

func (r *Resilience) call(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		if p, ok := r.matcher.Best(req.Topic, req.Body); ok {
			return p.retry(ctx, req, next, &p.budget)
		}
		return r.general.retry(ctx, req, next, &r.budgets[maphash.String(r.seed, req.Topic)%uint64(len(r.budgets))])
	}
}

func (r *Resilience) serve(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		// Nobody could send these again: a refusal would lose the one and use up the other's attempts.
		exempt := req.Kind == core.KindEvent || req.Kind == core.KindDurable && req.InProcess
		if p, ok := r.matcher.Best(req.Topic, req.Body); ok && !exempt {
			if err := p.admit(ctx, req, p.taking); err != nil {
				return nil, err
			}
		}
		return next(ctx, req)
	}
}

func (p *policy) refuse(req *core.Request, kind *core.Error, why error) error {
	p.refused.Add(1)
	if req.Route != nil {
		return kind.Withf("%w for %s", why, p.Pattern) // the served call's own error
	}
	return driver.Refuse(kind, "%w for %s", why, p.Pattern)
}

// Stats is what one policy has done so far.
type Stats struct {
	// Pattern is "" for the calls that no policy covers.
	Pattern string
	// Breaker is "closed", "open", "half-open" or "off".
	Breaker string
	// Retries were made; OverBudget were not, for want of budget.
	Retries, OverBudget int64
	// Refused counts what the breaker and the rate limits turned away.
	Refused int64
}

// Stats lists the policies in the order of the settings, then the calls that have none.
func (r *Resilience) Stats() []Stats {
	var all []Stats
	for _, p := range append(slices.Clip(r.policies), r.general) {
		s := Stats{p.Pattern, "off", p.retries.Load(), p.overBudget.Load(), p.refused.Load()}
		if p.breaker != nil {
			s.Breaker = p.breaker.State().String()
		}
		all = append(all, s)
	}
	return all
}
