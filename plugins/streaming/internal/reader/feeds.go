package reader

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/pull"
)

const (
	terminatedPrefix = "$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED."
	// manualGrace lets a manual acknowledgement that is under way beat a hand-back.
	manualGrace = time.Second
)

// feeds fills the queue from the subscription's consumer and, while there are any, from its replays.
type feeds struct {
	r             *Reader
	consumer      atomic.Pointer[jetstream.ConsumerInfo] // as the tracker last saw it
	main, replays atomic.Pointer[pull.Feed]

	mu      sync.Mutex
	pulling bool
}

func (fs *feeds) everOrdered() bool { return fs.consumer.Load().Config.Metadata[format.KeyOrder] != "" }

// start begins to pull, with new feeds.
func (fs *feeds) start() error {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.r.Closing() {
		return nil
	}
	fs.pulling = true
	fs.main.Store(nil)
	fs.replays.Store(nil)
	fs.r.tracker.checkSoon() // replays may be waiting
	return fs.point(&fs.main, fs.consumer.Load())
}

// connect points a feed at a consumer, unless it reads from that one already.
func (fs *feeds) connect(slot *atomic.Pointer[pull.Feed], c *jetstream.ConsumerInfo) error {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if slot == &fs.main {
		fs.consumer.Store(c)
	}
	return fs.point(slot, c)
}

func (fs *feeds) point(slot *atomic.Pointer[pull.Feed], c *jetstream.ConsumerInfo) error {
	if !fs.pulling || slot.Load().Refresh(c) {
		return nil
	}
	r := fs.r
	slot.Load().Disown()
	f, err := pull.Open(r.store.Conn, r.store.APIPrefix, c, fs, r.cfg.Health)
	if err != nil {
		return err
	}
	if slot.Store(f); slot == &fs.main {
		r.queue.Reset()
		r.sharing.verifySoon()
	}
	f.Pull()
	return nil
}

func (fs *feeds) disconnectIdleReplays() {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f := fs.replays.Load(); f != nil && f.Holds() == 0 {
		f.Disown()
		fs.replays.Store(nil)
	}
}

// Demand implements pull.Owner.
func (fs *feeds) Demand() (d pull.Demand) {
	d.Room, d.Least, d.Busy = fs.r.queue.Demand()
	return d
}

// Check implements pull.Owner.
func (fs *feeds) Check() { fs.r.tracker.checkSoon() }

// Receive implements pull.Owner.
func (fs *feeds) Receive(pulled *pull.Message) {
	r := fs.r
	m := &message{pulled: pulled, deliveries: pulled.Deliveries, position: pulled.Position, replay: pulled.Feed.Stream == format.DeadStream}
	m.read(pulled.Feed.Stream, &jetstream.RawStreamMsg{Subject: pulled.Subject, Sequence: pulled.Position, Header: pulled.Header, Data: pulled.Data, Time: pulled.Time})
	pulled.Data = nil // so that shedding frees it
	m.item.Value, m.item.Sequence, m.item.Size = m, m.Sequence, len(m.Data)
	if r.cfg.Key != nil {
		m.item.Key = r.keyOf(m)
		if !m.replay && !pulled.Feed.Whole() {
			r.sharing.verifySoon()
		}
	}
	r.queue.Push(&m.item)
}

// pull asks for as many messages as the queue has room for.
func (fs *feeds) pull() {
	if room, least, _ := fs.r.queue.Demand(); room >= max(least, 1) {
		fs.replays.Load().Pull()
		fs.main.Load().Pull()
	}
}

func (fs *feeds) tick() {
	fs.replays.Load().Tick()
	fs.main.Load().Tick()
}

// stop ends the pulls, and takes in what is already on its way.
func (fs *feeds) stop(ctx context.Context) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if fs.pulling {
		fs.pulling = false
		fs.main.Load().Stop(ctx)
		fs.replays.Load().Stop(ctx)
	}
}

// handBack gives the server every message that is not running. It returns the reply subjects of those that the consumer is to deliver next.
func (fs *feeds) handBack() (returned []string) {
	r, waiting := fs.r, map[*pull.Feed][]*pull.Message{}
	for _, m := range r.queue.Clear() {
		if a := m.unacked.Load(); a == nil {
			waiting[m.pulled.Feed] = append(waiting[m.pulled.Feed], m.pulled)
		} else {
			a.withdraw(func() {
				r.ledger.uncount(m)
				m.pulled.Retry(m.record.Attempts, min(manualGrace, r.cfg.AckWait))
			})
		}
	}
	for f, list := range waiting {
		if replies := f.HandBack(list); f == fs.main.Load() {
			returned = replies
		}
	}
	return returned
}

// onTerminated hears of delivered messages that left the stream before they were acknowledged.
func (fs *feeds) onTerminated(msg *nats.Msg) {
	var advisory struct {
		Stream   string `json:"stream"`
		Sequence uint64 `json:"stream_seq"`
		Reason   string `json:"reason"`
	}
	f := fs.main.Load()
	if f != nil && codec.Unmarshal(msg.Data, &advisory) == nil && advisory.Stream == f.Stream && strings.Contains(advisory.Reason, "deleted") {
		f.Dropped(advisory.Sequence)
	}
}
