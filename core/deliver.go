package core

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
)

// delivery is the address of a call whose sender waits for it in Deliver.
type delivery struct {
	call    *call
	started atomic.Bool // by its route, or else by its sender giving up

	mu       sync.Mutex
	reply    driver.Reply
	answered bool
	done     chan struct{} // made only if the call did not run at once
}

func (h hostDriver) Deliver(m driver.Message) driver.Reply {
	if m.Kind == KindEvent {
		return driver.Reply{Err: driver.Refuse(ErrInvalid, "an event has no reply to wait for; use Receive")}
	}
	d := &delivery{}
	if !h.Receive(m, driver.Address{Responder: d}) {
		return driver.Reply{Err: errNoPattern(m.Topic)}
	}
	d.mu.Lock()
	if !d.answered {
		d.done = make(chan struct{})
	}
	d.mu.Unlock()
	if d.done == nil {
		return d.reply
	}
	if d.call != nil {
		ctx, cancel := context.WithDeadline(d.call.outer(), clock.Time(d.call.req.deadline))
		defer cancel()
		select {
		case <-d.done:
		case <-ctx.Done():
			if !d.started.Swap(true) {
				return driver.Reply{Err: errNotRun(ctx.Err())}
			}
		}
	}
	<-d.done
	return d.reply
}

// Respond implements driver.Responder.
func (d *delivery) Respond(_ driver.Address, r driver.Reply) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.reply, d.answered = detach(r), true; d.done != nil {
		close(d.done)
	}
}
