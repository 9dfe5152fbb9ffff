package core

import (
	"context"
	"errors"
	"sync"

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
// each call. It waits only for a topic that the host has not looked up lately,
// and not while the host is disconnected.
// It reads no more of a Raw payload than it must, so Act may still refuse that.
func (h *Host) Winner(ctx context.Context, act string, in any) (Winner, error) {
	var req Request
	if raw, ok := in.(Raw); ok && len(raw) > 2 && raw[0] == '{' && h.message(&req, act, nil) == nil {
		// Unchecked, the payload can only repeat the pattern's fields, which the matcher ignores or refuses.
		room, _ := winnerBodies.Get().(*[]byte)
		defer winnerBodies.Put(room)
		*room = append(append(append((*room)[:0], req.Body[:len(req.Body)-1]...), ','), raw[1:]...)
		req.Body = *room
		if w, err := h.winnerOf(ctx, &req); !errors.Is(err, ErrInvalid) {
			return w, err
		}
	}
	if err := h.message(&req, act, in); err != nil {
		return Winner{}, err
	}
	return h.winnerOf(ctx, &req)
}

var winnerBodies = sync.Pool{New: func() any { return new([]byte) }}

func (h *Host) winnerOf(ctx context.Context, req *Request) (Winner, error) {
	self := Instance{h.id, h.cfg.Name}
	if h.state.Load() != created && h.transportOf(req.Topic) != nil {
		m, err := h.matchOwn(req, &h.exposed)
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
	if err == nil && !t.Known && h.link != nil && h.link.IsConnected() {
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
