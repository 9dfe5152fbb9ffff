// Package requestmany gets many replies to one call: from any NATS responder
// with [Many.Request], as a paced stream from one action with [DefineStream]
// and [DefineBytes], or from every instance of an action with [Gather].
//
// Each is an iterator that starts its call when it is ranged over, and ends it
// with the loop. A loop that saw no error has seen every reply.
package requestmany

import (
	"cmp"
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/workers"
)

// Plugin is the plugin for package app.
var Plugin = core.Plugin[Config, *Many]{
	ID:       "requestmany",
	Summary:  "Streamed replies, gathers from every instance, and requests with many replies.",
	New:      New,
	Commands: []core.Command{streamCommand, gatherCommand},
}

// ErrTruncated means that replies are missing. The error also matches its
// cause: ErrStalled, context.DeadlineExceeded, core.ErrUnavailable and so on.
var ErrTruncated = core.NewError(502, "Truncated", "the replies are incomplete")

// Config holds the plugin's settings. The zero value is the default.
type Config struct {
	Window       core.Size     `json:"window" default:"4MiB" doc:"How far a stream's sender may run ahead of this host's loop."`
	Idle         time.Duration `json:"idle" default:"the host's timeout" doc:"How long a stream with no deadline may wait for its handler's next chunk."`
	Pause        time.Duration `json:"pause" default:"1m" doc:"How long a stream with no deadline may wait for its caller to read on."`
	PlainTimeout time.Duration `json:"plain_timeout" default:"1m" doc:"How long a stream to a plain NATS client may last."`
	StopGrace    time.Duration `json:"stop_grace" default:"2s" doc:"How long a stopping host lets streams run on."`
	Buffer       core.Size     `json:"buffer" default:"256MiB" doc:"Replies that one Request holds for a slow loop."`
}

const defaultBuffer = 256 << 20

func (c Config) withDefaults(host core.Config) (Config, error) {
	c.Window, c.Buffer = cmp.Or(c.Window, 4<<20), cmp.Or(c.Buffer, defaultBuffer)
	c.Idle, c.Pause = cmp.Or(c.Idle, host.Timeout), cmp.Or(c.Pause, time.Minute)
	c.PlainTimeout, c.StopGrace = cmp.Or(c.PlainTimeout, time.Minute), cmp.Or(c.StopGrace, 2*time.Second)
	switch {
	case c.Window < minWindow || c.Window > maxWindow:
		return c, core.ErrInvalid.Withf("requestmany: window must be from %s to %s", core.Size(minWindow), core.Size(maxWindow))
	case c.Buffer < 0 || min(c.Idle, c.Pause, c.PlainTimeout, c.StopGrace) < 0:
		return c, core.ErrInvalid.Withf("requestmany: idle, pause, plain_timeout, stop_grace and buffer cannot be negative")
	}
	return c, nil
}

// Many makes and serves a host's calls with many replies. It is safe for concurrent use.
type Many struct {
	host  *core.Host
	conn  *nats.Conn // nil without NATS
	cfg   Config
	inbox string // starts the subjects of the chunks that this host reads
	sub   *nats.Subscription

	workers workers.Pool

	overdue   context.Context // ends when a stopping host's grace is over
	expire    context.CancelFunc
	receiving sync.WaitGroup

	mu        sync.RWMutex
	grace     *time.Timer
	stopped   bool
	receivers map[string]*receiver // by their subject for chunks
	senders   map[string]*sender   // by their subject for credit
	taps      map[string]*tap      // by topic
	unlisted  map[string]bool      // patterns whose directory this host may not read
}

// New adds the plugin to a host that has not started.
func New(host *core.Host, cfg Config) (*Many, error) {
	cfg, err := cfg.withDefaults(host.Config())
	if err != nil {
		return nil, err
	}
	m := &Many{
		host: host, conn: host.Conn(), cfg: cfg, inbox: nats.InboxPrefix + rand.Text(),
		receivers: map[string]*receiver{}, senders: map[string]*sender{}, taps: map[string]*tap{}, unlisted: map[string]bool{},
	}
	if m.conn != nil {
		m.inbox = m.conn.NewInbox()
	}
	m.overdue, m.expire = context.WithCancel(context.Background())
	if err := core.Decorate(host, m); err != nil {
		return nil, err
	}
	return m, host.Hook(core.Hook{Name: "requestmany", Start: m.start, Close: m.close, Stop: m.stop})
}

// From returns the host's plugin.
func From(host *core.Host) (*Many, bool) { return core.Decoration[*Many](host) }

// start opens one inbox for all streams. One for each might not have spread
// through a supercluster by the time of its first chunk.
func (m *Many) start(context.Context) (err error) {
	if m.conn == nil {
		return nil
	}
	if m.sub, err = m.conn.Subscribe(m.inbox+".*", m.onInbox); err != nil {
		return err
	}
	return m.sub.SetPendingLimits(-1, -1) // the windows bound it
}

// close starts the grace period. It does not wait, since the host has yet to close its intake.
func (m *Many) close(ctx context.Context) error {
	grace := m.cfg.StopGrace
	if deadline, ok := ctx.Deadline(); ok {
		grace = min(grace, time.Until(deadline)/2) // the rest is for telling the callers
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.grace == nil {
		m.grace = time.AfterFunc(grace, m.expire)
	}
	return nil
}

func (m *Many) stop(ctx context.Context) error {
	_ = m.close(ctx) // a failed start skips that step
	m.mu.Lock()
	m.stopped = true
	m.mu.Unlock()
	defer context.AfterFunc(ctx, m.expire)()
	defer context.AfterFunc(m.overdue, func() {
		m.mu.RLock()
		defer m.mu.RUnlock()
		for _, r := range m.receivers {
			r.cancel(m.errStopping())
		}
	})()
	m.receiving.Wait()
	m.grace.Stop()
	m.expire()
	unsubscribe(m.sub)
	m.workers.Close()
	return nil
}

func (m *Many) errStopping() error { return errLost("service %q is stopping", m.host.Name()) }

// errLost is for a stream whose other end has gone.
func errLost(format string, args ...any) error {
	return ErrTruncated.Withf("%w", core.ErrUnavailable.Withf(format, args...))
}

func unsubscribe(sub *nats.Subscription) {
	if sub != nil {
		_ = sub.Unsubscribe() // fails only if it has ended already
	}
}
