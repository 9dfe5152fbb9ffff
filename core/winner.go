package core

import (
	"context"

	"github.com/patchbay-go/patchbay/internal/directory"
)

// Winner is the action that a message would reach.
type Winner struct {
	// Pattern is "" if no action in the routing table fits.
	Pattern string
	// Holder is one host that has the action. Its ID is "" if its service is down.
	Holder Instance
}

// Winner tells where an External act would go now, cheaply enough to ask before
// each call. It waits only for a topic that the host has not looked up lately.
func (h *Host) Winner(ctx context.Context, pattern string, in any) (Winner, error) {
	var req Request
	if err := h.message(&req, pattern, in); err != nil {
		return Winner{}, err
	}
	self := Instance{h.id, h.cfg.Name}
	if h.state.Load() != created && h.transports[req.Topic] != nil {
		m, err := h.matchOwn(&req, &h.exposed)
		if err != nil {
			return Winner{}, err
		} else if m.Pattern == nil {
			return Winner{}, nil
		}
		return Winner{m.Pattern.String(), self}, nil
	}
	var t directory.Target[*Route]
	look := func() error {
		if err := h.resolve(&t, req.Topic, req.Body, false); err != nil {
			return err
		}
		return nil
	}
	err := look()
	if err == nil && !t.Known && h.link != nil {
		err = h.visit(ctx, req.Topic, look)
	}
	switch {
	case err != nil || t.Pattern == nil:
		return Winner{}, err
	case t.Own != nil:
		return Winner{t.Pattern.String(), self}, nil
	}
	return Winner{t.Pattern.String(), Instance{t.Host, t.Service}}, nil
}
