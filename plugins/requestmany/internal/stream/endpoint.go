// Package stream is the protocol behind requestmany's streams. An Endpoint holds
// both ends for one host: a Receiver for each call that it makes, and a Sender for
// each that it serves. protocol.go describes the messages.
package stream

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/natsconn"
)

// farewellTime bounds a stopping host's last words on a connection that may be stalled.
const farewellTime = 500 * time.Millisecond

// Config is the plugin's settings for streams, with their defaults filled in.
type Config struct {
	Window, Budget                       int64
	Idle, Pause, PlainTimeout, StopGrace time.Duration
}

// Endpoint makes and serves one host's streams. It is safe for concurrent use.
type Endpoint struct {
	host   *core.Host
	conn   *natsconn.Conn // nil without NATS
	cfg    Config
	inbox  string // starts the subjects of the chunks that this host reads
	subs   natsconn.Subs
	budget budget
	taps   taps

	overdue context.Context // ends when a stopping host's grace is over
	expire  context.CancelFunc
	// receiving counts the pumps, and telling the goroutines that speak for them.
	receiving, telling sync.WaitGroup

	mu        sync.RWMutex
	grace     *time.Timer
	stopped   bool
	receivers map[string]*Receiver // by their subject for chunks
	senders   map[string]*Sender   // by their subject for credit
	unlisted  map[string]bool      // patterns whose directory this host may not read
}

// New returns the endpoint of a host, which must be given its Hook.
func New(host *core.Host, cfg Config) *Endpoint {
	e := &Endpoint{
		host: host, conn: host.Driver().Conn(), cfg: cfg, inbox: nats.InboxPrefix + rand.Text(), budget: budget{size: cfg.Budget},
		receivers: map[string]*Receiver{}, senders: map[string]*Sender{}, unlisted: map[string]bool{},
	}
	if e.conn != nil {
		e.inbox = e.conn.NewInbox()
	}
	e.overdue, e.expire = context.WithCancel(context.Background())
	return e
}

// Hook ties the endpoint to its host's life.
func (e *Endpoint) Hook() core.Hook {
	return core.Hook{Name: "requestmany", Start: e.start, Close: e.close, Stop: e.stop}
}

// start opens one inbox for all streams. One for each might not have spread
// through a supercluster by the time of its first chunk.
func (e *Endpoint) start(ctx context.Context) (err error) {
	if e.conn != nil {
		// The windows bound what waits.
		e.subs, err = e.conn.Listen(ctx, natsconn.Want{Subject: e.inbox + ".*", Handler: e.onInbox, Length: -1, Bytes: -1})
	}
	return err
}

// close starts the grace period. It does not wait, since the host has yet to close its intake.
func (e *Endpoint) close(ctx context.Context) error {
	grace := e.cfg.StopGrace
	if deadline, ok := ctx.Deadline(); ok {
		grace = min(grace, time.Until(deadline)/2) // the rest is for telling the callers
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.grace == nil {
		e.grace = time.AfterFunc(grace, e.expire)
	}
	return nil
}

func (e *Endpoint) stop(ctx context.Context) error {
	_ = e.close(ctx) // a failed start skips that step
	e.mu.Lock()
	e.stopped = true
	e.mu.Unlock()
	defer context.AfterFunc(ctx, e.expire)()
	defer context.AfterFunc(e.overdue, func() {
		e.mu.RLock()
		defer e.mu.RUnlock()
		for _, r := range e.receivers {
			r.cancel(e.errStopping())
		}
	})()
	e.receiving.Wait()
	e.grace.Stop()
	e.expire()
	ctx, cancel := context.WithTimeout(ctx, farewellTime)
	defer cancel()
	_ = natsconn.Within(ctx, func() error { // senders also notice silence
		e.telling.Wait()
		e.subs.Close()
		return nil
	})
	return nil
}

func (e *Endpoint) errStopping() error { return Lost("service %q is stopping", e.host.Name()) }

func (e *Endpoint) sender(subject string) *Sender {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return e.senders[subject]
}

// signal wakes one goroutine, which then looks at what has changed.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
