package core

import (
	"cmp"
	"time"

	"github.com/patchbay-go/patchbay/internal/wire"
)

// relayLimits exceed a route's defaults, so that the route's own limits decide first.
var relayLimits = Limits{Concurrency: 16384, Queue: -1, Bytes: 128 << 20}

// relay passes on a call that another host's route wins. The reply comes back
// through this host, so that a dead holder is noticed and the next one tried.
func (h *Host) relay(c *call, timeout time.Duration) {
	c.req.Route = nil
	if c.req.deadline == 0 {
		c.req.deadline = now() + cmp.Or(timeout, h.cfg.Timeout)
	}
	if h.relays.admit(c, false) != admitted {
		c.answer(nil, refuse(ErrOverloaded, "service %q is relaying too many calls", h.cfg.Name))
	}
}

func (h *Host) forward(c *call, start time.Duration) time.Duration {
	if e := c.unwanted(start); e != nil {
		c.answer(nil, e)
		return start
	}
	out := outgoing{
		topic: c.req.Topic, deadline: c.req.deadline, opts: relayOptions, class: c.class, nested: true, relayed: true, group: c.group,
		frame: wire.Frame{Kind: byte(c.req.Kind), Depth: c.depth, Only: c.only, Unsampled: c.req.Unsampled, Header: c.req.Header, Reply: c.req.Reply, Body: c.req.Body},
	}
	if c.meta != nil {
		out.frame.Meta = c.meta.encoded
	}
	body, err := h.relayOn(c, &out)
	c.end()
	c.to.header = out.replyHeader
	c.answer(body, err)
	return now()
}

var relayOptions = &options{external: true}
