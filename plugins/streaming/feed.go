package streaming

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	statusHeader  = "Status"
	pendingHeader = "Nats-Pending-Messages"

	// A pull cannot be withdrawn, and Close must see it end to keep the order.
	// So it is brief while messages flow, and otherwise asks for only one.
	busyPullLife = 100 * time.Millisecond
	idlePullLife = 3 * time.Second
	pullGrace    = time.Second
	maxIgnored   = 2
	// manualGrace lets a manual acknowledgement that is under way beat a hand-back.
	manualGrace = time.Second
)

// feed pulls from one consumer. It speaks the pull protocol itself, because
// nats.go's Consume hides its buffer: nothing could keep those messages alive,
// size the buffer by the handler's pace, or hand it back in order.
type feed struct {
	stream, epoch string
	replays       bool
	next          string // where to ask
	inbox         *nats.Subscription
	// disowned is set once the consumer is gone. Another may have its name,
	// and would take an acknowledgement for its own message of that number.
	disowned atomic.Bool

	// Guarded by queue.mu.
	ackWait  time.Duration
	held     map[uint64]*Delivery // not yet settled, and kept alive
	retrying map[uint64]int       // given back for another attempt, after this many
	highest  uint64               // of the positions that have come
	settled  settled
	busy     int  // waiting or running
	owed     int  // asked for, and not yet here
	flowing  bool // a message has come since the feed last ran dry
	pulled   time.Time
	ignored  int       // pulls in a row that got no answer of any kind
	resume   time.Time // no pull before this
}

// connect points a feed at a consumer, unless it reads from that one already.
func (s *Sub) connect(slot **feed, info *jetstream.ConsumerInfo) (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := *slot
	if s.intake.Err() != nil && f != nil {
		return nil
	}
	if f == nil || f.epoch != epochOf(info) || f.disowned.Load() {
		f.disown()
		f = &feed{
			stream: info.Stream, epoch: epochOf(info), replays: slot == &s.replays,
			next: s.streams.apiPrefix + "CONSUMER.MSG.NEXT." + info.Stream + "." + info.Name,
			held: map[uint64]*Delivery{}, retrying: map[uint64]int{},
		}
		nc := s.streams.conn()
		if f.inbox, err = nc.Subscribe(nc.NewInbox(), func(msg *nats.Msg) { s.receive(f, msg) }); err != nil {
			return err
		}
		// Pulls bound what can arrive.
		if err := f.inbox.SetPendingLimits(-1, -1); err != nil {
			return err
		}
		if *slot != nil {
			s.heard(*slot)
		}
		*slot = f
	}
	f.ackWait, f.resume = info.Config.AckWait, time.Time{}
	s.pull(f)
	return nil
}

func (f *feed) disown() {
	if f != nil && !f.disowned.Swap(true) {
		_ = f.inbox.Unsubscribe() // fails only if it is closed already
	}
}

func (s *Sub) disown() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.main.disown()
}

func (s *Sub) disconnectIdleReplays() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.replays != nil && s.replays.busy == 0 && len(s.replays.held) == 0 {
		s.replays.disown()
		s.replays = nil
	}
}

// feeds lists the live feeds. The lock is held.
func (s *Sub) feeds() []*feed {
	return slices.DeleteFunc([]*feed{s.main, s.replays}, func(f *feed) bool { return f == nil || f.disowned.Load() })
}

// pull asks for more messages if there is room for enough. The lock is held.
func (s *Sub) pull(f *feed) {
	room := s.window - f.busy - f.owed
	if room < max(1, (s.window-len(s.slots))/2) || s.bytes > maxBuffer || !f.resume.IsZero() || s.intake.Err() != nil || f.disowned.Load() {
		return
	}
	nc, life := s.streams.conn(), busyPullLife
	if !f.flowing {
		if f.owed > 0 {
			return
		}
		room, life = 1, idlePullLife
	}
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, room, max(maxBuffer, 2*nc.MaxPayload()), life)
	if nc.IsConnected() && nc.PublishRequest(f.next, f.inbox.Subject, request) == nil { // else the keeper asks again
		f.owed, f.pulled = f.owed+room, time.Now()
	}
}

func (s *Sub) receive(f *feed, msg *nats.Msg) {
	if msg.Reply != "" {
		if meta, err := msg.Metadata(); err == nil {
			s.enqueue(s.newDelivery(f, msg, meta))
		} else {
			s.troubles.warn("a message that no consumer sent is ignored", "error", err)
		}
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heard(f)
	if unsent, err := strconv.Atoi(msg.Header.Get(pendingHeader)); err == nil { // a pull has ended as pulls do
		if f.owed = max(0, f.owed-unsent); unsent > 0 && f.owed+f.busy == 0 {
			f.flowing = false
		}
		s.pull(f)
		return
	}
	// A deletion, an election or a refusal. The watch finds out which.
	f.owed, f.resume = 0, time.Now().Add(pullGrace)
	if text := msg.Header.Get("Description"); strings.HasPrefix(text, "Exceeded") {
		s.troubles.report(troubleRefused, fmt.Errorf("its consumer refuses to deliver: %s", text))
	}
	s.checkSoon()
}

// heard notes that the consumer answers. The lock is held.
func (s *Sub) heard(f *feed) {
	if f.ignored >= maxIgnored {
		s.troubles.set(troubleRefused, nil)
	}
	f.ignored = 0
}
