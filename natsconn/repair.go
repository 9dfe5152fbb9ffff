package natsconn

import (
	"context"
	"errors"
	"strings"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/patchbay-go/patchbay/internal/clock"
)

// MayHaveDropped reports, once for each time, that the server has refused a subscription which
// no Listen was waiting for. That happens when permissions change, or after a reconnect.
func (c *Conn) MayHaveDropped() bool {
	err := c.LastError()
	if err == nil {
		c.explained.Store(nil)
	}
	if !isRefusal(err) || c.isExplained(err) {
		return false
	}
	// A check that is under way may explain it, by the last of its refusals.
	c.checking.Lock()
	defer c.checking.Unlock()
	if latest := c.LastError(); isRefusal(latest) {
		err = latest
	}
	defer c.explained.Store(&err)
	return !c.isExplained(err)
}

func isRefusal(err error) bool {
	return errors.Is(err, nats.ErrMaxSubscriptionsExceeded) || errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), "Subscription to")
}

func (c *Conn) isExplained(err error) bool {
	seen := c.explained.Load()
	return seen != nil && errors.Is(err, *seen)
}

// Repair makes the subscriptions of Listen anew: all of them, since a connection keeps
// only its last error, or else those that the server refused the last time.
// A Handler outside of any queue group may get the latest messages again, in their order.
func (c *Conn) Repair(ctx context.Context, all bool) {
	var due Subs
	c.mu.Lock()
	for s, refusal := range c.live {
		if all || refusal != nil {
			due = append(due, s)
		}
	}
	c.mu.Unlock()
	var renewals errgroup.Group
	renewals.SetLimit(16)
	for _, s := range due {
		renewals.Go(func() error { c.renew(ctx, s); return nil })
	}
	_ = renewals.Wait() // Refused has the errors
}

func (c *Conn) renew(ctx context.Context, s *Sub) {
	c.mu.Lock()
	old := s.current
	c.mu.Unlock()
	made, err := c.confirm(ctx, s.want.after(old))
	if errors.Is(err, ErrSubscriptionLimit) { // the old one may hold the last place
		c.drain(ctx, []*nats.Subscription{old})
		made, err = c.confirm(ctx, s.want)
	} else if err == nil && s.want.Queue == "" {
		c.Settle(ctx) // the server drops a message that it is still delivering to the old one alone
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch _, live := c.live[s]; {
	case !live:
		unsubscribe(made...)
	case err != nil:
		c.live[s] = err
	default:
		if s.parts == nil {
			retire(s.current, s)
		} else {
			retire(s.current, s.parts...)
		}
		c.activate(s, made[0])
	}
}

// after makes a successor wait until the old subscription has delivered all that it holds.
// For a moment both get every message, unless they share a queue group.
func (w Want) after(old *nats.Subscription) Want {
	if handle := w.Handler; handle != nil && w.Queue == "" {
		w.Handler = func(msg *nats.Msg) {
			givenUp := false
			clock.Await(context.Background(), func() bool {
				givenUp = (msg.Sub.IsDraining() || !msg.Sub.IsValid()) && !old.IsDraining() && old.IsValid()
				return givenUp || !old.IsValid()
			})
			if !givenUp {
				handle(msg)
			}
		}
	}
	return w
}

// Refused returns why Repair could not renew some subscription, or nil.
func (c *Conn) Refused() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, refusal := range c.live {
		if refusal != nil {
			return refusal
		}
	}
	return nil
}
