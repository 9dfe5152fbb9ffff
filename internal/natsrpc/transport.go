// Package natsrpc is the NATS transport. Its client sends calls, several to a
// message where it can, and its server passes those that arrive to the host.
package natsrpc

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/gossip"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/natsconn"
)

// watchEvery paces the looks at the connection.
const watchEvery = 50 * time.Millisecond

// Config describes the host that a Transport works for.
type Config struct {
	Self                 driver.Instance
	Version, Description string
	TopicOnly            bool
	Heartbeat            time.Duration
	// Sweep is how often deadlines are checked.
	Sweep time.Duration

	Conn     *natsconn.Conn
	Table    *table.Table
	Gossip   *gossip.Gossip
	Receiver driver.Receiver
	// Routes lists the host's routes, for discovery.
	Routes func() []driver.Route
	Log    *slog.Logger
	// Warn logs what traffic can cause.
	Warn func(msg string, args ...any)
}

// Transport implements driver.Transport.
type Transport struct {
	*client
	*server
	*shared
	running sync.WaitGroup
	end     context.CancelFunc
}

// shared is what the client and the server both use.
type shared struct {
	Config
	life       context.Context // ends when the transport closes
	inbox      string
	maxPayload atomic.Int64
	offlineAt  atomic.Int64 // when the connection was first seen broken, or 0
}

// New returns a transport that does nothing until Start.
func New(cfg Config) *Transport {
	s := &shared{Config: cfg, inbox: cfg.Conn.NewInbox()}
	s.maxPayload.Store(1 << 20)
	t := &Transport{shared: s, client: newClient(s), server: newServer(s)}
	s.life, t.end = context.WithCancel(context.Background())
	return t
}

// Start makes the transport ready to send and to serve.
func (t *Transport) Start(ctx context.Context) (err error) {
	t.permits = permits{conn: t.Conn, notSent: t.notSent, waiting: newOutbox[*parcel](), verdicts: map[string]*verdict{}}
	t.running.Go(func() { t.outbox.run(t.life, newSender(t.client).send) })
	t.running.Go(func() { t.permits.waiting.run(t.life, func(parcels []*parcel) { t.permits.check(t.life, parcels) }) })
	t.running.Go(func() { t.replies.run(t.life, newReplier(t.server).send) })
	t.running.Go(func() { clock.Every(t.life, t.Sweep, t.calls.Expire) })
	watcher := &connWatcher{client: t.client, lastErr: t.Conn.LastError(), trusted: map[string]time.Duration{}}
	t.Conn.MayHaveDropped() // an earlier error is not about this host
	// Callers bound what can arrive here, and a dropped reply would be a lost call.
	inbox := natsconn.Want{Subject: t.inbox + ".*", Handler: t.onInbox, Length: -1, Bytes: -1}
	if t.inboxSubs, err = t.Conn.Listen(ctx, inbox); err != nil {
		return fmt.Errorf("opening the inbox: %w", err)
	}
	t.maxPayload.Store(t.Conn.MaxPayload())
	t.running.Go(func() { clock.Every(t.life, watchEvery, watcher.look) })
	t.running.Go(func() {
		clock.Every(t.life, watchEvery, (&keeper{Transport: t, reconnects: t.Conn.Stats().Reconnects}).look)
	})
	t.running.Go(func() { clock.Every(t.life, t.Heartbeat, (&orphans{client: t.client}).look) })
	return t.Gossip.Start(ctx)
}

func (t *Transport) onInbox(msg *nats.Msg) {
	token := msg.Subject[len(t.inbox)+1:]
	n, _ := strconv.ParseUint(token[1:], 10, 64) // 0 is nobody's
	switch token[0] {
	case traceMark:
		t.onTrace(msg, n)
	case controlMark:
		t.onControl(msg)
	case callerMark:
		t.onCallerGone(n)
	default:
		t.onReply(msg, token[0] == sharedMark, n)
	}
}

// Connected reports whether the connection was up a moment ago. Unlike the connection's own method, it never blocks.
func (t *Transport) Connected() bool { return t.offlineAt.Load() == 0 }

// Pending returns how many calls wait for their replies.
func (t *Transport) Pending() int { return t.calls.Len() }

// EndCalls ends every call with why, now and later.
func (t *Transport) EndCalls(why *driver.Error) { t.calls.Close(why) }

// Close sends what is left to send, and stops every goroutine.
func (t *Transport) Close(ctx context.Context) (err error) {
	if t.Conn.IsConnected() && t.inboxSubs != nil {
		t.replies.put(reply{errand: func(r *replier) { r.unpaced = true }})
		clock.Await(ctx, func() bool {
			return t.outbox.idle() && t.permits.waiting.idle() && t.replies.idle() && !t.backlogged.Load() || !t.Conn.IsConnected()
		})
		err = t.Conn.Sync(ctx)
	}
	t.end()
	t.running.Wait()
	t.Gossip.Close()
	t.inboxSubs.Close()
	for _, c := range t.cancelSubs {
		c.subs.Close()
	}
	return err
}

// MaxBody is the most that a call or a reply can hold in any wire form.
func (s *shared) MaxBody() int { return int(s.maxPayload.Load()) - wire.Overhead }

// isPlumbing reports whether a subject belongs to NATS or Patchbay, rather than to users.
func (s *shared) isPlumbing(subject string) bool {
	return strings.HasPrefix(subject, "$") || strings.HasPrefix(subject, "_R_.") || strings.HasPrefix(subject, pattern.Reserved) ||
		strings.HasPrefix(subject, nats.InboxPrefix) || strings.HasPrefix(subject, inboxOf(s.inbox)+".")
}

// inboxOf cuts the last part off a reply subject.
func inboxOf(subject string) string { return subject[:max(strings.LastIndexByte(subject, '.'), 0)] }

func errNotSent(err error) *driver.Error {
	switch {
	case natsconn.IsDenied(err):
		return driver.Refuse(driver.ErrForbidden, "%w", err)
	case errors.Is(err, nats.ErrMaxPayload):
		return driver.Refuse(driver.ErrTooLarge, "%w", err)
	case errors.Is(err, nats.ErrBadHeaderMsg):
		return driver.Refuse(driver.ErrInvalid, "a header's name is not valid")
	case errors.Is(err, nats.ErrDisconnected), errors.Is(err, nats.ErrReconnectBufExceeded), errors.Is(err, nats.ErrConnectionClosed):
		return driver.Refuse(driver.ErrUnavailable, "not connected to NATS: %w", err)
	}
	// A failed write may have been sent in part.
	return driver.ErrUnavailable.Withf("sending to NATS: %w", err)
}

// Check is the health check of the connection.
func (t *Transport) Check(context.Context) error {
	if !t.Conn.IsConnected() {
		return fmt.Errorf("the connection is %s", t.Conn.Status())
	}
	if err := t.Conn.Refused(); err != nil {
		return fmt.Errorf("the server has dropped a subscription: %w", err)
	}
	return nil
}
