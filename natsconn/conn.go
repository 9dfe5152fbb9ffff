// Package natsconn makes a borrowed NATS connection say what it otherwise reports
// only to its owner's callbacks: denied subjects and finished drains.
package natsconn

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/clock"
)

// flushLimit bounds a flush whose context has no earlier deadline.
const flushLimit = 10 * time.Second

// How long a change of subscriptions is given to reach other servers, which
// NATS does not confirm. A server outside any cluster may still have leaf nodes.
const (
	settleInCluster = 25 * time.Millisecond
	settleAlone     = 5 * time.Millisecond
)

// Conn wraps a connection, as in &Conn{Conn: nc}. It never closes it or changes its callbacks.
type Conn struct {
	*nats.Conn
	checking sync.RWMutex
}

// Denied is a permissions violation.
type Denied struct {
	Subject string
	Publish bool
}

// Error names the subject.
func (d *Denied) Error() string {
	if d.Publish {
		return fmt.Sprintf("NATS permissions deny publishing to %q", d.Subject)
	}
	return fmt.Sprintf("NATS permissions deny subscribing to %q", d.Subject)
}

// Unwrap returns nats.ErrPermissionViolation.
func (d *Denied) Unwrap() error { return nats.ErrPermissionViolation }

var violation = regexp.MustCompile(`(Publish|Subscription) to ("(?:[^"\\]|\\.)*")`)

// DeniedSince returns the latest violation if it is newer than *mark, which it advances.
func (c *Conn) DeniedSince(mark *error) *Denied {
	err := c.LastError()
	if !errors.Is(err, nats.ErrPermissionViolation) || errors.Is(err, *mark) {
		return nil
	}
	*mark = err
	m := violation.FindStringSubmatch(err.Error())
	if m == nil {
		return nil
	}
	subject, _ := strconv.Unquote(m[2])
	return &Denied{Subject: subject, Publish: m[1] == "Publish"}
}

// Sync returns once the server has handled all that was sent before.
func (c *Conn) Sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, flushLimit)
	defer cancel()
	if err := c.FlushWithContext(ctx); err != nil {
		return fmt.Errorf("waiting for the NATS server: %w", err)
	}
	return nil
}

// Check runs try and returns a *Denied if the server refuses one of subjects.
// A connection keeps only its last error, so when another violation could have
// hidden ours, try runs again with no other check beside it.
func (c *Conn) Check(ctx context.Context, try func() error, subjects ...string) error {
	unsure, err := c.check(ctx, c.checking.RLocker(), try, subjects)
	if unsure {
		return c.CheckOnce(ctx, try, subjects...)
	}
	return err
}

// CheckOnce is Check for what must not happen twice.
func (c *Conn) CheckOnce(ctx context.Context, try func() error, subjects ...string) error {
	_, err := c.check(ctx, &c.checking, try, subjects)
	return err
}

func (c *Conn) check(ctx context.Context, lock sync.Locker, try func() error, subjects []string) (unsure bool, err error) {
	lock.Lock()
	defer lock.Unlock()
	mark := c.LastError()
	if err := try(); err != nil {
		return false, err
	}
	if err := c.Sync(ctx); err != nil {
		return false, err
	}
	denied := c.DeniedSince(&mark)
	if denied != nil && slices.Contains(subjects, denied.Subject) {
		return false, denied
	}
	return denied != nil, nil
}

// IsDenied reports whether err is a permissions violation.
func IsDenied(err error) bool {
	_, denied := errors.AsType[*Denied](err)
	return denied
}

// Want describes a subscription, with either a Handler or a Chan.
type Want struct {
	Subject, Queue string
	Handler        nats.MsgHandler
	Chan           chan *nats.Msg
	// Length and Bytes, if set, replace nats.go's limits on what waits for the Handler.
	Length, Bytes int
}

// Subs is a set of subscriptions.
type Subs []*nats.Subscription

// Listen makes all of the subscriptions, confirmed by the server, or none.
func (c *Conn) Listen(ctx context.Context, wants ...Want) (subs Subs, err error) {
	subjects := make([]string, len(wants))
	for i, w := range wants {
		subjects[i] = w.Subject
	}
	err = c.Check(ctx, func() error {
		c.Drain(ctx, subs) // an earlier try may have received messages
		subs = nil
		for _, w := range wants {
			sub, err := c.subscribe(w)
			if err != nil {
				return fmt.Errorf("subscribing to %q: %w", w.Subject, err)
			}
			subs = append(subs, sub)
		}
		return nil
	}, subjects...)
	if err != nil {
		subs.Close()
		return nil, err
	}
	return subs, nil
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

// Close ends the subscriptions and drops what they have not delivered.
func (s Subs) Close() {
	for _, sub := range s {
		_ = sub.Unsubscribe() // fails only if it has ended already
	}
}

// Drain ends the subscriptions once they have delivered all that the server
// sent them. It returns how many messages were left when ctx ended.
func (c *Conn) Drain(ctx context.Context, subs Subs) (left int) {
	defer subs.Close()
	pending := func(sub *nats.Subscription) int {
		n, _, _ := sub.Pending()
		return max(n, 0)
	}
	if c.IsConnected() {
		for _, sub := range subs {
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

// Settle waits for subscriptions to spread.
func (c *Conn) Settle(ctx context.Context) {
	pause := settleAlone
	if c.ConnectedClusterName() != "" {
		pause = settleInCluster
	}
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
}

// NoResponders reports whether msg is the server's word that nobody got a request.
func NoResponders(msg *nats.Msg) bool { return len(msg.Data) == 0 && msg.Header.Get("Status") == "503" }
