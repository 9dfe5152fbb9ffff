package core

import (
	"context"
	"errors"
	"fmt"
)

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
	h.mu.Lock()
	defer h.mu.Unlock()
	h.checks = append(h.checks, namedCheck{name, check})
}

// Health runs every check: "host" (it is serving), "nats" (it is connected), then the added ones.
func (h *Host) Health(ctx context.Context) []Check {
	results := []Check{{Name: "host"}}
	switch state := h.state.Load(); {
	case h.ready.Load():
	case state == running || state == draining:
		results[0].Err = errors.New("the host is opening or draining")
	default:
		results[0].Err = h.notRunning()
	}
	if h.link != nil {
		results = append(results, Check{Name: "nats"})
		if !h.link.IsConnected() {
			results[1].Err = fmt.Errorf("the connection is %s", h.link.Status())
		}
	}
	h.mu.RLock()
	checks := h.checks
	h.mu.RUnlock()
	for _, c := range checks {
		results = append(results, Check{c.name, c.check(ctx)})
	}
	return results
}
