package core

import (
	"context"
	"time"
)

// relayGrace is how long, at least, a stopping host goes on relaying a stream.
const relayGrace = time.Second

// relayOn routes a relayed call. A stream may never end, so a stopping host gives it up.
func (h *Host) relayOn(c *call, out *outgoing) ([]byte, *Error) {
	if c.req.Kind != KindStream {
		return h.route(c, out)
	}
	ctx, cancel := context.WithCancel(c)
	defer cancel()
	go func() {
		defer cancel()
		for last := false; !last && ctx.Err() == nil; {
			last = h.state.Load() >= draining
			select {
			case <-time.After(relayGrace):
			case <-ctx.Done():
			}
		}
	}()
	body, err := h.route(ctx, out)
	if err != nil && ctx.Err() != nil && c.Err() == nil {
		err = ErrUnavailable.Withf("service %q, which relayed the stream, is stopping", h.cfg.Name)
	}
	return body, err
}
