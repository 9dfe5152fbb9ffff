// Package pull takes messages from a JetStream consumer, and keeps them alive until they are settled.
//
// It speaks the pull protocol itself, because nats.go's Consume hides its buffer: nothing
// could keep those messages alive, size the buffer by the handler's pace, or hand it back in order.
package pull

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/health"
)

const (
	// A pull cannot be withdrawn, and Stop must see it end to keep the order.
	// So it is brief while messages flow, and otherwise asks for only one. A lone server
	// notices in time that nobody waits for that one, but a cluster may not.
	busyPullLife    = 100 * time.Millisecond
	idlePullLife    = 3 * time.Second
	clusterPullLife = 400 * time.Millisecond
	// A pull that expires before a busy server gets to it sends the first redelivery to the end of the line.
	redeliveryPullLife = 600 * time.Millisecond
	pullGrace          = time.Second
	maxIgnored         = 2
	maxPullBytes       = 8 << 20
)

// Demand is how many messages an Owner has room for.
type Demand struct {
	Room  int
	Least int  // that are worth a pull
	Busy  bool // it has work left
}

// Owner takes a Feed's messages.
type Owner interface {
	// Demand may be called with the feed's lock held.
	Demand() Demand
	// Receive gets each message once, in order of arrival, and must not block.
	Receive(*Message)
	// Check asks the owner to look at the consumer, which may be gone.
	Check()
}

// Feed pulls from one consumer. It is safe for concurrent use.
type Feed struct {
	Stream, Epoch string

	conn     *natsconn.Conn
	owner    Owner
	health   *health.Status
	next     string // where to ask
	inbox    *nats.Subscription
	idleLife time.Duration
	// disowned is set once the consumer is gone. Another may have its name,
	// and would take an acknowledgement for its own message of that number.
	disowned atomic.Bool
	// gaps counts the signs that the consumer gave a message to someone else, or lost one on
	// the way. It was checked, at the count in whole, that the feed has every unsettled message.
	gaps, whole atomic.Uint64

	mu       sync.Mutex
	config   jetstream.ConsumerConfig
	held     map[uint64]*Message // not yet settled, and kept alive
	retrying map[uint64]int      // given back for another attempt, after this many
	settled  settled
	highest  uint64 // of the positions that have come
	delivery uint64 // the consumer's number for the last one
	again    bool   // the last one had been delivered before
	stopped  bool
	owed     int  // asked for, and not yet here
	flowing  bool // a message has come since the feed last ran dry
	pulled   time.Time
	ignored  int       // pulls in a row that got no answer of any kind
	resume   time.Time // no pull before this

	reconnects uint64 // of the connection, at the last Tick
	lastError  error  // of the connection, when it was last looked at
}

// Open returns a feed for a consumer. It asks for messages once Pull or Tick is called.
func Open(conn *natsconn.Conn, apiPrefix string, c *jetstream.ConsumerInfo, owner Owner, status *health.Status) (_ *Feed, err error) {
	f := &Feed{
		Stream: c.Stream, Epoch: format.EpochOf(c), conn: conn, owner: owner, health: status, config: c.Config,
		next: apiPrefix + "CONSUMER.MSG.NEXT." + c.Stream + "." + c.Name,
		held: map[uint64]*Message{}, retrying: map[uint64]int{}, reconnects: conn.Stats().Reconnects, lastError: conn.LastError(),
	}
	if f.idleLife = idlePullLife; c.Cluster != nil && c.Cluster.Name != "" {
		f.idleLife = clusterPullLife
	}
	f.gaps.Store(1) // nothing is known yet
	if f.inbox, err = conn.Subscribe(conn.NewInbox(), f.receive); err != nil {
		return nil, err
	}
	return f, f.inbox.SetPendingLimits(-1, -1) // pulls bound what can arrive
}

// Refresh takes a consumer's current settings, and reports whether it is still the feed's.
func (f *Feed) Refresh(c *jetstream.ConsumerInfo) bool {
	if f == nil || f.Epoch != format.EpochOf(c) || f.disowned.Load() {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.config, f.resume = c.Config, time.Time{}
	f.pull()
	return true
}

// Disown ends a feed whose consumer is gone. Its messages can no longer be settled.
func (f *Feed) Disown() {
	if f == nil || f.disowned.Swap(true) {
		return
	}
	_ = f.inbox.Unsubscribe() // fails only if it is closed already
	f.mu.Lock()
	defer f.mu.Unlock()
	f.heard()
}

// Disowned reports whether Disown was called.
func (f *Feed) Disowned() bool { return f.disowned.Load() }

// Holds returns how many messages the feed has that are not settled.
func (f *Feed) Holds() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.held)
}

// Pull asks for more messages if the owner has room for enough.
func (f *Feed) Pull() {
	if f != nil {
		f.mu.Lock()
		f.pull()
		f.mu.Unlock()
	}
}

// Rest makes no pull for a while, or until Refresh.
func (f *Feed) Rest(d time.Duration) {
	if f != nil {
		f.mu.Lock()
		f.resume = time.Now().Add(d)
		f.mu.Unlock()
	}
}

func (f *Feed) pull() {
	demand := f.owner.Demand()
	room, life := demand.Room-f.owed, busyPullLife
	if room < max(1, demand.Least) || f.stopped || !f.resume.IsZero() || f.disowned.Load() {
		return
	}
	if !f.flowing {
		if f.owed > 0 {
			return
		}
		room, life = 1, f.idleLife
	} else if f.again {
		life = redeliveryPullLife
	}
	limits := &f.config
	room, life = min(room, cmp.Or(limits.MaxRequestBatch, room)), min(life, cmp.Or(limits.MaxRequestExpires, life))
	bytes := min(max(maxPullBytes, 2*int(f.conn.MaxPayload())), cmp.Or(limits.MaxRequestMaxBytes, math.MaxInt))
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, room, bytes, life)
	if f.conn.IsConnected() && f.conn.PublishRequest(f.next, f.inbox.Subject, request) == nil { // else Tick asks again
		f.owed, f.pulled = f.owed+room, time.Now()
	}
}

func (f *Feed) receive(msg *nats.Msg) {
	if msg.Reply == "" {
		f.onStatus(msg)
		return
	}
	m, delivery, ok := parse(msg)
	if !ok {
		f.health.Warn("a message that no consumer sent is ignored")
		return
	}
	if m.Feed = f; f.hold(m, delivery) {
		f.owner.Receive(m)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.owed, f.flowing, m.queued = max(0, f.owed-1), true, true // only now, so that the message always counts somewhere
	f.pull()
}

// hold reports whether a message is new to the owner.
func (f *Feed) hold(m *Message, delivery uint64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.heard()
	if delivery != f.delivery+1 {
		f.gaps.Add(1)
	}
	if f.delivery, f.again = delivery, m.Deliveries > 1; f.again {
		delete(f.retrying, m.Position)
	}
	// An outage has outlasted the ack wait, or made the server forget.
	if m.Position <= f.highest {
		if held := f.held[m.Position]; held != nil && held.stamp() == m.stamp() {
			return false
		}
		if f.settled.has(m) {
			m.answer(nil)
			return false
		}
	}
	f.highest, f.held[m.Position] = max(f.highest, m.Position), m
	return true
}

func (f *Feed) onStatus(msg *nats.Msg) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.heard()
	if unsent, err := strconv.Atoi(msg.Header.Get("Nats-Pending-Messages")); err == nil { // a pull has ended as pulls do
		if f.owed = max(0, f.owed-unsent); unsent > 0 && f.owed == 0 && !f.owner.Demand().Busy {
			f.flowing = false
		}
		f.pull()
		return
	}
	// A deletion, an election or a refusal. The owner finds out which.
	f.owed, f.resume = 0, time.Now().Add(pullGrace)
	if text := msg.Header.Get("Description"); strings.HasPrefix(text, "Exceeded") {
		f.health.Report(health.Refused, fmt.Errorf("its consumer refuses to deliver: %s", text))
	}
	f.owner.Check()
}

// heard notes that the consumer answers. The lock is held.
func (f *Feed) heard() {
	if f.ignored >= maxIgnored {
		f.health.Set(health.Refused, nil)
	}
	f.ignored = 0
}

// Whole reports whether the feed has every message that its consumer has delivered and that is not settled.
// It is false from the start, and after any sign of the contrary, until Verify confirms it.
func (f *Feed) Whole() bool { return f.whole.Load() == f.gaps.Load() }

// Verify compares what the feed holds with what the consumer says, and returns how many messages it lacks.
func (f *Feed) Verify(ask func() (*jetstream.ConsumerInfo, error)) (lacks int, _ error) {
	gaps := f.gaps.Load()
	c, err := ask()
	if err != nil {
		return 0, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	lacks = c.NumAckPending
	for position, m := range f.held {
		if c.AckFloor.Stream < position && position <= c.Delivered.Stream && m.queued && !m.dropped {
			lacks--
		}
	}
	if lacks <= 0 && format.EpochOf(c) == f.Epoch {
		f.delivery = max(f.delivery, c.Delivered.Consumer)
		f.whole.Store(gaps)
	}
	return max(lacks, 0), nil
}
