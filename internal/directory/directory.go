// Package directory keeps one routing table across the hosts of a topic.
//
// Each host announces the routes that it holds on a topic, numbers its changes
// and repeats the number in a heartbeat, so a listener that missed one notices
// and asks for the whole list. A host knows only the topics that it serves or calls.
package directory

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/singleflight"

	"github.com/patchbay-go/patchbay/internal/link"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/wire"
)

const (
	// tick paces heartbeats, expiry and the repeats of an unanswered question.
	tick = 100 * time.Millisecond
	// patience is how long a silent host holds up a join or a change.
	patience = 2 * time.Second
	// missedBeats in a row make a host count as gone.
	missedBeats = 3
	// MaxWatched bounds the topics that a host follows without serving them.
	MaxWatched = 1024
	// watchIdle is how long an unused topic is followed.
	watchIdle = time.Minute
)

// Config describes the host that owns a Directory.
type Config[T any] struct {
	Host, Service string
	Direct        bool // callers may use the host's direct subject
	Heartbeat     time.Duration
	Link          *link.Link // nil for a table that stays in the process
	Logger        *slog.Logger
	ShapeOf       func(T) *pattern.Shape
}

// Directory is a host's routing table. T is the host's handle on its own routes.
type Directory[T any] struct {
	cfg     Config[T]
	link    *link.Link
	born    time.Time
	inbox   string
	in      chan *nats.Msg
	barrier chan chan struct{}
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	consulting singleflight.Group

	// speak keeps announcements in the order of their revisions. It is taken before mu.
	speak sync.Mutex

	memos memos[T]

	mu        versioned
	subs      link.Subs
	cluster   string
	index     pattern.Index[*entry[T]]
	entries   map[string]*entry[T]
	reserved  map[*entry[T]]struct{}
	members   map[peer]*member
	rooms     map[string]*room
	wildRooms []*room
	watched   int
	exchanges map[string]*exchange
	// subsToClose waits for the next tick, since a stalled connection would block mu.
	subsToClose link.Subs
}

// New returns an empty table.
func New[T any](cfg Config[T]) *Directory[T] {
	d := &Directory[T]{
		cfg: cfg, link: cfg.Link,
		entries:   map[string]*entry[T]{},
		reserved:  map[*entry[T]]struct{}{},
		members:   map[peer]*member{},
		rooms:     map[string]*room{},
		exchanges: map[string]*exchange{},
	}
	d.life, d.end = context.WithCancel(context.Background())
	return d
}

// Start begins to listen for other hosts.
func (d *Directory[T]) Start(ctx context.Context) error {
	if d.link == nil {
		return nil
	}
	d.born, d.inbox, d.cluster = time.Now(), d.link.NewInbox(), d.link.ConnectedClusterName()
	d.in, d.barrier = make(chan *nats.Msg, 16384), make(chan chan struct{})
	subs, err := d.link.Listen(ctx, link.Want{Subject: d.inbox + ".>", Chan: d.in})
	if err != nil {
		return err
	}
	d.subs = subs
	reconnected := d.link.StatusChanged(nats.CONNECTED)
	d.running.Go(func() {
		defer d.link.RemoveStatusListener(reconnected)
		d.run(reconnected)
	})
	return nil
}

// Present lets other hosts ask what this service holds. Call it once the first
// routes are announced: the answer releases the reserved ones that it lacks.
func (d *Directory[T]) Present(ctx context.Context) (link.Subs, error) {
	return d.link.Listen(ctx, link.Want{Subject: wire.Subject(wire.Who, d.cfg.Service, ">"), Chan: d.in})
}

// Close stops all listening and background work.
func (d *Directory[T]) Close() {
	d.mu.Lock()
	d.end()
	d.mu.Unlock()
	d.running.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.subs.Close()
	d.subsToClose.Close()
	for _, r := range d.rooms {
		r.subs.Close()
	}
}

func (d *Directory[T]) run(reconnected chan nats.Status) {
	ticker := time.NewTicker(min(tick, d.cfg.Heartbeat))
	defer ticker.Stop()
	for {
		select {
		case msg := <-d.in:
			d.receive(msg)
		case done := <-d.barrier:
			d.catchUp()
			close(done)
		case now := <-ticker.C:
			d.catchUp() // a backlog must not pass for silence
			d.maintain(now)
		case _, open := <-reconnected:
			if open {
				d.rejoin()
			} else {
				reconnected = nil
			}
		case <-d.life.Done():
			return
		}
	}
}

func (d *Directory[T]) catchUp() {
	for range len(d.in) {
		d.receive(<-d.in)
	}
}

// processed returns once every message that has arrived is in the table.
func (d *Directory[T]) processed() {
	done := make(chan struct{})
	select {
	case d.barrier <- done:
		<-done
	case <-d.life.Done():
	}
}
