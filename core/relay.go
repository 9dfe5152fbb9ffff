package core

import (
	"cmp"
	"context"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/queue"
)

// relayLimits exceed a route's defaults, so that the route's own limits decide first.
var relayLimits = queue.Limits{Running: 16384, Bytes: 128 << 20}

// relayGrace is how long, at least, a stopping host goes on relaying a call that may never end.
const relayGrace = time.Second

// relayed is a call that another host's route wins. The reply comes back
// through this host, so that a dead holder is noticed and the next one tried.
type relayed struct {
	host *Host
	m    driver.Message
	to   driver.Address
}

func (h *Host) relay(m driver.Message, to driver.Address, timeout time.Duration) *Error {
	if m.Deadline == 0 || m.Kind == KindEvent {
		m.Deadline = clock.Now() + cmp.Or(timeout, h.cfg.Timeout)
	}
	m.Reach &^= driver.Listeners
	h.life.active[fromAction].Add(1)
	if h.relays.Offer(queue.Entry{Job: &relayed{h, m, to}, Size: weigh(&m)}) != queue.Admitted {
		h.life.active[fromAction].Add(-1)
		return driver.Refuse(ErrOverloaded, "service %q is relaying too many calls", h.Name())
	}
	return nil
}

// Run implements queue.Job.
func (r *relayed) Run(time.Duration) (time.Duration, bool) {
	h := r.host
	defer h.life.active[fromAction].Add(-1)
	ctx, cancel := context.WithCancel(h.life.calls)
	defer cancel()
	h.cancels.Watch(r.to.CancelKey, cancel)
	defer h.cancels.Forget(r.to.CancelKey)
	if r.m.Kind.Has(driver.LongLived) {
		last := false
		go clock.Every(ctx, relayGrace, func() {
			if last {
				cancel()
			}
			last = h.life.state.Load() >= closed
		})
	}
	reply := driver.Reply{Err: errNotRun(context.Canceled)}
	if ctx.Err() == nil {
		reply = h.passOn(ctx, &r.m)
	}
	if reply.Err.Same(driver.ErrCanceled) && h.life.state.Load() >= closed {
		reply.Err = ErrUnavailable.Withf("service %q, which relayed the call, is stopping", h.Name())
	}
	if reply.Err != nil && r.to.Responder == nil {
		h.log.warn("event failed", "topic", r.m.Topic, "error", reply.Err)
	}
	reply.Deadline = r.m.Deadline
	respond(r.to, reply)
	return clock.Now(), false
}
