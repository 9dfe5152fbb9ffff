// Package gossip feeds a host's routing table with what the other hosts of its topics say.
//
// Each host announces the routes that it holds on a topic, numbers its changes
// and repeats the number in a heartbeat, so a listener that missed one notices
// and asks for the whole list. The heartbeat also has a digest of the topic's
// reservations, and hosts whose digests differ exchange them. A host knows only
// the topics that it serves or calls.
package gossip

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/singleflight"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/claimstore"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/natsconn"
)

const (
	// tick paces heartbeats, expiry and the repeats of an unanswered question.
	tick = 100 * time.Millisecond
	// restPerTopic slows that down for a host with thousands of topics, since each round visits them all.
	restPerTopic = 100 * time.Microsecond
	// patience is how long a silent host holds up a change, if others can speak for it.
	patience = 2 * time.Second
	// missedBeats in a row make a host count as gone.
	missedBeats = 3
	// maxWatched bounds the topics that a host follows without serving them.
	maxWatched = 1024
	// watchIdle is how long an unused topic is followed.
	watchIdle = time.Minute
)

// Config describes the host that gossips.
type Config struct {
	Self      driver.Instance
	Direct    bool // callers may use the host's direct subject
	Heartbeat time.Duration
	Conn      *natsconn.Conn
	Table     *table.Table
	Store     *claimstore.Store // nil if reservations are not stored
	Log       *slog.Logger
}

// Gossip is one host's part in the exchange.
type Gossip struct {
	Config
	born    time.Time
	inbox   string
	in      chan *nats.Msg
	barrier chan chan struct{}
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	consulting singleflight.Group
	storing    sync.Mutex // held while stored claims are brought up to date in the background

	wild struct {
		sync.Mutex // taken before mu
		subs       map[string]natsconn.Subs
	}

	// speak keeps announcements in the order of their revisions. It is taken before mu.
	speak sync.Mutex

	mu        sync.RWMutex
	subs      natsconn.Subs
	members   pattern.Topics[map[string]*member] // by host
	watches   pattern.Topics[*topicWatch]
	watched   int // watches without a membership
	exchanges map[string]*exchange
	// subsToClose waits for the next tick, since a stalled connection would block mu.
	subsToClose natsconn.Subs
}

// New returns a Gossip that follows no topic.
func New(cfg Config) *Gossip {
	g := &Gossip{Config: cfg, exchanges: map[string]*exchange{}}
	g.wild.subs = map[string]natsconn.Subs{}
	g.life, g.end = context.WithCancel(context.Background())
	return g
}

// Start begins to listen for other hosts.
func (g *Gossip) Start(ctx context.Context) (err error) {
	g.born, g.inbox = time.Now(), g.Conn.NewInbox()
	g.in, g.barrier = make(chan *nats.Msg, 16384), make(chan chan struct{})
	g.Table.SetCluster(g.Conn.Locality())
	if g.subs, err = g.Conn.Listen(ctx, natsconn.Want{Subject: g.inbox + ".>", Chan: g.in}); err != nil {
		return err
	}
	reconnected := g.Conn.StatusChanged(nats.CONNECTED)
	g.running.Go(func() {
		defer g.Conn.RemoveStatusListener(reconnected)
		g.run(reconnected)
	})
	return nil
}

// Close stops all listening and background work.
func (g *Gossip) Close() {
	g.mu.Lock()
	g.end()
	g.mu.Unlock()
	g.running.Wait()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.subs.Close()
	for _, subs := range g.wild.subs {
		subs.Close()
	}
	g.subsToClose.Close()
	for w := range g.watches.Overlapping(">") {
		w.subs.Close()
	}
}

func (g *Gossip) run(reconnected chan nats.Status) {
	ticker := time.NewTicker(min(tick, g.Heartbeat))
	defer ticker.Stop()
	for restUntil := time.Now(); ; {
		select {
		case msg := <-g.in:
			g.receive(msg)
		case done := <-g.barrier:
			g.catchUp()
			close(done)
		case now := <-ticker.C:
			if now.After(restUntil) {
				g.catchUp() // a backlog must not pass for silence
				g.maintain(now)
				restUntil = now.Add(min(time.Duration(locked(g, g.watches.Len))*restPerTopic, g.Heartbeat/4))
			}
		case _, open := <-reconnected:
			if open {
				g.rejoin()
			} else {
				reconnected = nil
			}
		case <-g.life.Done():
			return
		}
	}
}

func (g *Gossip) catchUp() {
	for range len(g.in) {
		g.receive(<-g.in)
	}
}

// processed returns once every message that has arrived is in the table.
func (g *Gossip) processed() {
	done := make(chan struct{})
	select {
	case g.barrier <- done:
		<-done
	case <-g.life.Done():
	}
}

func locked[V any](g *Gossip, read func() V) V {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return read()
}
