// Package natsconn makes a borrowed NATS connection say what it otherwise reports
// only to its owner's callbacks: denied subjects and finished drains.
package natsconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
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

	explained               atomic.Pointer[error] // the connection's error that a check has dealt with
	tracesDenied            atomic.Pointer[Denied]
	tracesWork, mergeDenied atomic.Bool

	mu   sync.Mutex
	live map[*Sub]error // with the reason, if the server refuses one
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

// A refused reply subject counts too, since its error hides an earlier one as any other does.
var violation = regexp.MustCompile(`(Publish|Subscription) (?:to|with Reply of) ("(?:[^"\\]|\\.)*")`)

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
	if err := Within(ctx, func() error { return c.FlushWithContext(ctx) }); err != nil {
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
		_, err = c.check(ctx, &c.checking, try, subjects)
	}
	return err
}

// CheckEach runs publish once, and says for each subject that it returns whether the server
// has denied it. Unless one is denied, that takes one round trip.
func (c *Conn) CheckEach(ctx context.Context, publish func() []string) (denials map[string]*Denied, err error) {
	c.checking.Lock()
	defer c.checking.Unlock()
	mark := c.LastError()
	subjects := publish()
	if len(subjects) == 0 {
		return nil, nil
	}
	if err := c.Sync(ctx); err != nil {
		return nil, err
	}
	denials = map[string]*Denied{}
	last := c.DeniedSince(&mark)
	hidden := last != nil // by the last violation, which is all that the connection keeps
	if hidden && slices.Contains(subjects, last.Subject) {
		denials[last.Subject] = last
	}
	for _, subject := range subjects {
		if _, known := denials[subject]; known {
			continue
		}
		var denied *Denied
		if hidden {
			// A server checks the subject first, and then drops any message with this reply subject.
			if err := errors.Join(c.PublishRequest(subject, "_R_.probe", nil), c.Sync(ctx)); err != nil {
				return denials, err
			}
			if denied = c.DeniedSince(&mark); denied != nil && denied.Subject != subject {
				denied = nil
			}
		}
		denials[subject] = denied
	}
	return denials, nil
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
		c.explained.Store(&mark)
		return false, denied
	}
	return denied != nil, nil
}

// IsDenied reports whether err is a permissions violation.
func IsDenied(err error) bool {
	_, denied := errors.AsType[*Denied](err)
	return denied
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

// Within runs do, and returns soon after ctx ends even if do has not. While a connection
// is stalled, nats.go holds a lock that most of its methods wait for, whatever their context.
func Within(ctx context.Context, do func() error) error {
	const grace = 200 * time.Millisecond // for do to report in its own words
	done := make(chan error, 1)
	go func() { done <- do() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(grace):
		return fmt.Errorf("the connection to NATS is stalled: %w", ctx.Err())
	}
}

// Locality names the cluster of the connected server or, if it is in none, the server itself.
func (c *Conn) Locality() string { return cmp.Or(c.ConnectedClusterName(), c.ConnectedServerId()) }
