package natsconn

import (
	"context"
	"errors"
	"strings"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"
)

// MayHaveDropped reports, once for each time, that the server has refused a subscription which
// no Listen was waiting for. That happens when permissions change, or after a reconnect.
func (c *Conn) MayHaveDropped() bool {
	news := func(err error) bool {
		seen := c.explained.Load()
		return (seen == nil || !errors.Is(err, *seen)) && (errors.Is(err, nats.ErrMaxSubscriptionsExceeded) ||
			errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), "Subscription to"))
	}
	if err := c.LastError(); err == nil {
		c.explained.Store(nil)
	} else if news(err) {
		c.checking.Lock() // a check that is under way may explain it
		defer c.checking.Unlock()
		defer c.explained.Store(&err)
		return news(err)
	}
	return false
}

// Repair makes the subscriptions of Listen anew: all of them, since a connection keeps
// only its last error, or else those that the server refused the last time.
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
	made, err := c.confirm(ctx, s.want)
	if errors.Is(err, ErrSubscriptionLimit) { // the old one may hold the last place
		c.mu.Lock()
		old := s.current
		c.mu.Unlock()
		c.drain(ctx, []*nats.Subscription{old})
		made, err = c.confirm(ctx, s.want)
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
