package core

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// checkTime bounds a health check whose context has no earlier deadline.
const checkTime = 5 * time.Second

// Check is the result of one health check. Err is nil if it passed.
type Check struct {
	Name string
	Err  error
}

type namedCheck struct {
	name  string
	check func(context.Context) error
}

// AddCheck adds a health check, which should answer quickly.
func (h *Host) AddCheck(name string, check func(context.Context) error) {
	h.plugins.mu.Lock()
	defer h.plugins.mu.Unlock()
	h.plugins.checks = append(h.plugins.checks, namedCheck{name, check})
}

// Health runs every check: "host" (it is serving), "nats" (it is connected), then the
// added ones. They run side by side. One fails if it panics, or outlasts ctx or 5 seconds.
func (h *Host) Health(ctx context.Context) []Check {
	results := []Check{{Name: "host"}}
	switch state := h.life.state.Load(); {
	case h.life.ready.Load():
	case state >= running && state < stopped:
		results[0].Err = errors.New("the host is opening or draining")
	default:
		results[0].Err = h.notRunning()
	}
	var checks []namedCheck
	if h.nats != nil {
		checks = append(checks, namedCheck{"nats", h.nats.Check})
	}
	h.plugins.mu.RLock()
	checks = append(checks, h.plugins.checks...)
	h.plugins.mu.RUnlock()

	ctx, cancel := context.WithTimeout(ctx, checkTime)
	defer cancel()
	answers := make([]chan error, len(checks))
	for i, c := range checks {
		answers[i] = make(chan error, 1)
		go func() { answers[i] <- h.recovering(func() error { return c.check(ctx) }) }()
	}
	for i, c := range checks {
		select {
		case err := <-answers[i]:
			answers[i] <- err
		case <-ctx.Done():
		}
		result := Check{c.name, fmt.Errorf("the check did not answer in time: %w", ctx.Err())}
		if len(answers[i]) > 0 {
			result.Err = <-answers[i]
		}
		results = append(results, result)
	}
	return results
}
