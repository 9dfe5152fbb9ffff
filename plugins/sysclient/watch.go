package sysclient

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/natsconn"
)

const (
	// pollGap is the least time between polls, however many events ask for one.
	pollGap = 250 * time.Millisecond
	// parallelProbes bounds the servers that are asked again at once.
	parallelProbes = 64
)

// WatchConfig is the health watcher's settings.
type WatchConfig struct {
	Disabled  bool          `json:"disabled" doc:"Do not watch; queries still work."`
	Interval  time.Duration `json:"interval" default:"10s" doc:"Time between polls of every server's health and leaf links."`
	NoClients bool          `json:"no_clients" doc:"Do not report clients that connect or leave."`
}

// Watch calls report with each change, one at a time, until ctx ends, and then
// returns nil. It fails only at the start. What is already unhealthy is
// reported first. The plugin does this itself, so Watch is for NewClient's users.
func (c *Client) Watch(ctx context.Context, cfg WatchConfig, report func(Event)) error {
	w, err := c.newWatcher(ctx, cfg, report)
	if err == nil {
		w.run(ctx)
	}
	return err
}

type watcher struct {
	tracker
	client  *Client
	cfg     WatchConfig
	conn    *natsconn.Conn
	notices chan *nats.Msg
	closed  chan struct{}
	first   poll
	blind   bool
}

// poll is what the servers said at one time.
type poll struct {
	health []Reply[Health]
	leafs  []Reply[Leafz]
	silent []string // IDs
	err    error    // set if no server answered
}

// newWatcher subscribes and polls once, so that no change after it returns is missed.
func (c *Client) newWatcher(ctx context.Context, cfg WatchConfig, emit func(Event)) (*watcher, error) {
	nc, err := c.connection()
	if err != nil {
		return nil, err
	}
	w := &watcher{client: c, cfg: cfg, conn: &natsconn.Conn{Conn: nc}, notices: make(chan *nats.Msg), closed: make(chan struct{}), tracker: tracker{
		emit: emit, servers: map[string]*tracked{}, gone: map[string]time.Time{}, ended: map[string]time.Time{},
	}}
	listening := make(chan error, 1)
	go w.listen(ctx, listening)
	select {
	case err = <-listening:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err == nil {
		w.first = c.poll(ctx, nil)
		err = w.first.err
	}
	if err != nil {
		close(w.closed)
		return nil, err
	}
	return w, nil
}

// listen holds the subscriptions to the servers' events until the watcher ends. It reports whether it got them.
func (w *watcher) listen(ctx context.Context, result chan<- error) {
	if err := w.client.connected(); err != nil {
		result <- err
		return
	}
	pass := func(msg *nats.Msg) {
		select {
		case w.notices <- msg:
		case <-w.closed:
		}
	}
	// One subscription for both keeps each connection's two events in order.
	subs, err := w.conn.Listen(ctx,
		natsconn.Want{Subject: "$SYS.ACCOUNT.*.*", Handler: pass},
		natsconn.Want{Subject: "$SYS.SERVER.*.*", Handler: pass},
		natsconn.Want{Subject: "$SYS.SERVER.*.CLIENT.AUTH.ERR", Handler: pass})
	result <- asNoAccess(err)
	<-w.closed
	subs.Close()
}

func (c *Client) poll(ctx context.Context, known []string) (p poll) {
	var asking errgroup.Group
	asking.SetLimit(parallelProbes)
	asking.Go(func() error {
		p.leafs, _ = c.Leafz(ctx, LeafzOptions{}) // a server that is silent here keeps its links
		return nil
	})
	health, err := c.Healthz(ctx, HealthzOptions{Details: true})
	p.health = health
	if len(health) == 0 {
		p.err, known = err, nil
	}
	// A query can end before a server that the others do not count yet has answered.
	var mu sync.Mutex
	for _, id := range known {
		if slices.ContainsFunc(health, func(r Reply[Health]) bool { return r.Server.ID == id }) {
			continue
		}
		asking.Go(func() error {
			replies, err := c.Healthz(ctx, HealthzOptions{Filter: Filter{Server: id}, Details: true})
			mu.Lock()
			defer mu.Unlock()
			if p.health = append(slices.Clip(p.health), replies...); len(replies) == 0 && !errors.Is(err, core.ErrUnavailable) {
				p.silent = append(p.silent, id)
			}
			return nil
		})
	}
	_ = asking.Wait() // none fails
	return p
}

// run owns the tracker. Polls go on beside it, so a slow one delays no event.
func (w *watcher) run(ctx context.Context) {
	defer close(w.closed)
	w.apply(w.first)
	w.settled = true
	interval := cmp.Or(w.cfg.Interval, 10*time.Second)
	timer, polled := time.NewTimer(interval), make(chan poll)
	defer timer.Stop()
	for polling, hurried := false, false; ctx.Err() == nil || polling; {
		done := ctx.Done()
		if polling {
			done = nil // the poll ends with ctx
		}
		select {
		case <-done:
		case <-timer.C:
			polling, hurried = true, false
			go func(known []string) { polled <- w.client.poll(ctx, known) }(w.ids())
		case p := <-polled:
			if polling = false; ctx.Err() == nil {
				w.apply(p)
			}
			if timer.Reset(interval); hurried {
				timer.Reset(min(pollGap, interval))
			}
		case msg := <-w.notices:
			if w.hear(ctx, msg) && !hurried {
				if hurried = true; !polling && interval > pollGap {
					timer.Reset(pollGap)
				}
			}
		}
	}
}

func (w *watcher) apply(p poll) {
	if was := w.blind; was != (p.err != nil) {
		if w.blind = !was; w.blind {
			w.report(ServerInfo{}, Event{Kind: MonitorLost, Reason: p.err.Error()})
		} else {
			w.report(ServerInfo{}, Event{Kind: MonitorRestored})
		}
	}
	for _, id := range p.silent {
		w.lose(id, "no answer")
	}
	for _, r := range p.health {
		if s := w.meet(r.Server); s != nil {
			w.setHealth(s, r.Data)
		}
	}
	for _, r := range p.leafs {
		if s := w.servers[r.Server.ID]; s != nil {
			w.setLeafs(s, r.Data.Leafs)
		}
	}
}

// notice is any of the servers' own events. Those of a server's end are its ServerInfo alone.
type notice struct {
	Server ServerInfo `json:"server"`
	Client ClientInfo `json:"client"`
	Reason string     `json:"reason"`
}

// hear takes one of the servers' events, and says whether a poll should follow soon.
func (w *watcher) hear(ctx context.Context, msg *nats.Msg) (pollSoon bool) {
	var n notice
	if codec.Unmarshal(msg.Data, &n) != nil || n.Server.ID == "" && codec.Unmarshal(msg.Data, &n.Server) != nil || n.Server.ID == "" {
		return false
	}
	e := Event{Account: n.Client.Account, Client: &n.Client, Reason: n.Reason}
	switch msg.Subject[strings.LastIndexByte(msg.Subject, '.')+1:] {
	case "STATSZ":
		return w.servers[n.Server.ID] == nil
	case "LAMEDUCK":
		w.lameDuck(n.Server)
		return false
	case "SHUTDOWN":
		w.shutdown(n.Server)
		return true
	case "ERR":
		e.Kind = AuthFailed
		w.report(n.Server, e)
		return false
	case "CONNECT":
		e.Kind = ClientConnected
	case "DISCONNECT":
		e.Kind = ClientLost
	default:
		return false
	}
	if n.Client.Kind == "Leafnode" {
		// Links come from polls alone, since a server that dies announces the end of none.
		// A ping with no reply subject makes the servers on both sides count each other now.
		_ = natsconn.Within(ctx, func() error { return w.conn.Publish(statszPing, nil) }) // their next heartbeat does it too
		return true
	}
	// A client that never logged in has no arrival to match its loss.
	if !w.cfg.NoClients && n.Reason != "Authentication Failure" && n.Reason != "Authentication Timeout" {
		w.report(n.Server, e)
	}
	return false
}
