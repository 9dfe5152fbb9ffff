package natsconn

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/wildcard"
)

// ErrSubscriptionLimit is a subscription that the server refused for its number.
var ErrSubscriptionLimit = fmt.Errorf("the connection has reached max_subscriptions (%w)", nats.ErrMaxSubscriptionsExceeded)

// Want describes a subscription, with either a Handler or a Chan.
type Want struct {
	Subject, Queue string
	Handler        nats.MsgHandler
	Chan           chan *nats.Msg
	// Length and Bytes, if set, replace nats.go's limits on what waits for the Handler.
	Length, Bytes int
}

// Sub is a subscription that Repair can renew. Conn.mu guards it.
type Sub struct {
	conn    *Conn
	want    Want
	current *nats.Subscription // nil while it is a part of another, and once it has ended
	earlier []*retired
	wide    *Sub // that it is a part of
	parts   []*Sub
	counted int // of current's dropped messages
}

// retired is a subscription that has a successor, and still delivers what it holds.
type retired struct {
	*nats.Subscription
	users int // the Subs that it delivers to, and that have not ended
}

// Subs is a set of subscriptions.
type Subs []*Sub

// Listen makes all of the subscriptions, confirmed by the server, or none.
func (c *Conn) Listen(ctx context.Context, wants ...Want) (subs Subs, err error) {
	made, err := c.confirm(ctx, wants...)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i, w := range wants {
		subs = append(subs, &Sub{conn: c, want: w})
		c.activate(subs[i], made[i])
	}
	return subs, nil
}

func (c *Conn) activate(s *Sub, current *nats.Subscription) {
	if c.live == nil {
		c.live = map[*Sub]error{}
	}
	s.current, s.counted, c.live[s] = current, 0, nil
}

func (c *Conn) confirm(ctx context.Context, wants ...Want) (made []*nats.Subscription, err error) {
	subjects := make([]string, len(wants))
	for i, w := range wants {
		subjects[i] = w.Subject
	}
	wasAtLimit := errors.Is(c.LastError(), nats.ErrMaxSubscriptionsExceeded)
	err = c.Check(ctx, func() error {
		c.drain(ctx, made) // an earlier try may have received messages
		made = nil
		for _, w := range wants {
			sub, err := c.subscribe(w)
			if err != nil {
				return fmt.Errorf("subscribing to %q: %w", w.Subject, err)
			}
			made = append(made, sub)
		}
		return nil
	}, subjects...)
	if err == nil && errors.Is(c.LastError(), nats.ErrMaxSubscriptionsExceeded) && (!wasAtLimit || c.atLimit(ctx)) {
		c.explained.Store(new(c.LastError()))
		err = ErrSubscriptionLimit
	}
	if err != nil {
		unsubscribe(made...)
		return nil, err
	}
	return made, nil
}

// atLimit tries one more subscription, since the server's error looks the same each time.
func (c *Conn) atLimit(ctx context.Context) bool {
	echo, inbox := make(chan *nats.Msg, 1), c.NewInbox()
	sub, err := c.ChanSubscribe(inbox, echo)
	defer unsubscribe(sub)
	return err == nil && c.Check(ctx, func() error { return c.Publish(inbox, nil) }, inbox) == nil && len(echo) == 0
}

func (c *Conn) subscribe(w Want) (*nats.Subscription, error) {
	if w.Chan != nil {
		return c.ChanQueueSubscribe(w.Subject, w.Queue, w.Chan)
	}
	sub, err := c.QueueSubscribe(w.Subject, w.Queue, w.Handler)
	if err == nil && w.Length != 0 {
		err = sub.SetPendingLimits(w.Length, w.Bytes)
	}
	return sub, err
}

func unsubscribe(subs ...*nats.Subscription) {
	for _, sub := range subs {
		_ = sub.Unsubscribe() // fails only if it has ended already
	}
}

// retire lets a subscription that has a successor deliver what it holds.
func retire(old *nats.Subscription, into ...*Sub) {
	if old != nil && old.Drain() == nil {
		r := &retired{Subscription: old, users: len(into)}
		for _, s := range into {
			s.earlier = append(slices.DeleteFunc(s.earlier, func(e *retired) bool { return !e.IsValid() }), r)
		}
	}
}

// Merge serves subscriptions of one queue group from a single one on a wider
// subject, until any of them ends. If the server refuses that, they stay as they are.
//
// A server drops a message whose subscription ends while it is being delivered. That can
// happen here, and when some of the parts end before the others.
func (c *Conn) Merge(ctx context.Context, subject string, parts ...*Sub) {
	if c.mergeDenied.Load() {
		return
	}
	wide := &Sub{conn: c, parts: parts, want: Want{Subject: subject, Queue: parts[0].want.Queue, Handler: func(msg *nats.Msg) {
		for _, part := range parts {
			if w := &part.want; !wildcard.Covers(w.Subject, msg.Subject) {
				continue
			} else if w.Chan == nil {
				w.Handler(msg)
			} else {
				select {
				case w.Chan <- msg:
				default: // as nats.go does
				}
			}
			return
		}
	}}}
	for _, part := range parts {
		wide.want.Length, wide.want.Bytes = max(wide.want.Length, part.want.Length), max(wide.want.Bytes, part.want.Bytes)
	}
	made, err := c.confirm(ctx, wide.want)
	if err != nil {
		c.mergeDenied.Store(IsDenied(err))
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.activate(wide, made[0])
	for _, part := range parts {
		retire(part.current, part)
		part.current, part.wide = nil, wide
		delete(c.live, part)
	}
}

// end takes subscriptions out of the connection's care. It returns what is behind them
// alone, and the retired ones that others still get messages from.
func (s Subs) end() (behind, shared []*nats.Subscription) {
	if len(s) == 0 {
		return nil, nil
	}
	c := s[0].conn
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, sub := range s {
		if wide := sub.wide; wide != nil {
			for _, part := range wide.parts {
				if part.wide = nil; !slices.Contains(s, part) {
					made, _ := c.subscribe(part.want) // fails only if the connection is closed
					c.activate(part, made)
				}
			}
			retire(wide.current, wide.parts...)
			delete(c.live, wide)
		}
		if delete(c.live, sub); sub.current != nil {
			behind, sub.current = append(behind, sub.current), nil
		}
		for _, old := range sub.earlier {
			if old.users--; old.users == 0 {
				behind = append(behind, old.Subscription)
			} else {
				shared = append(shared, old.Subscription)
			}
		}
		sub.earlier = nil
	}
	return behind, shared
}

// Close ends the subscriptions and drops what they have not delivered.
func (s Subs) Close() {
	behind, _ := s.end()
	unsubscribe(behind...)
}

// Dropped returns how many messages nats.go has had no room for since the last call.
func (s Subs) Dropped() (n int) {
	for _, sub := range s {
		sub.conn.mu.Lock()
		if total, err := sub.current.Dropped(); err == nil {
			n, sub.counted = n+total-sub.counted, total
		}
		sub.conn.mu.Unlock()
	}
	return n
}

// Drain ends the subscriptions once they have delivered all that the server
// sent them. It returns how many messages were left when ctx ended.
func (c *Conn) Drain(ctx context.Context, subs Subs) (left int) {
	return c.drain(ctx, slices.Concat(subs.end()))
}

func (c *Conn) drain(ctx context.Context, subs []*nats.Subscription) (left int) {
	defer unsubscribe(subs...)
	pending := func(sub *nats.Subscription) int {
		n, _, _ := sub.Pending()
		return max(n, 0)
	}
	for _, sub := range subs {
		if c.IsConnected() && !sub.IsDraining() {
			_ = sub.Drain() // fails only if it has ended already
		}
	}
	for _, sub := range subs {
		if !clock.Await(ctx, func() bool { return !sub.IsValid() || !c.IsConnected() && pending(sub) == 0 }) {
			left += pending(sub)
		}
	}
	return left
}
