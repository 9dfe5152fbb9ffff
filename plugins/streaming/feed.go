package streaming

import (
	"context"
	"fmt"
	"maps"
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

	pullLife  = 3 * time.Second
	pullGrace = time.Second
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
	retrying map[uint64]struct{}  // given back for another attempt
	busy     int                  // waiting or running
	owed     int                  // asked for, and not yet here
	pulled   time.Time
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
			held: map[uint64]*Delivery{}, retrying: map[uint64]struct{}{},
		}
		nc := s.streams.conn()
		if f.inbox, err = nc.Subscribe(nc.NewInbox(), func(msg *nats.Msg) { s.receive(f, msg) }); err != nil {
			return err
		}
		// Pulls bound what can arrive.
		if err := f.inbox.SetPendingLimits(-1, -1); err != nil {
			return err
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
	nc := s.streams.conn()
	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, room, max(maxBuffer, 2*nc.MaxPayload()), pullLife)
	if nc.IsConnected() && nc.PublishRequest(f.next, f.inbox.Subject, request) == nil { // else the keeper asks again
		f.owed, f.pulled = f.owed+room, time.Now()
	}
}

func (s *Sub) receive(f *feed, msg *nats.Msg) {
	if msg.Reply != "" {
		if d, ok := s.newDelivery(f, msg); ok {
			s.enqueue(d)
		}
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if unsent, err := strconv.Atoi(msg.Header.Get(pendingHeader)); err == nil { // a pull has ended as pulls do
		f.owed = max(0, f.owed-unsent)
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

// keep tells the server which messages are still being worked on, and makes up
// for pulls that were lost.
func (s *Sub) keep() {
	nc := s.streams.conn()
	ticker := time.NewTicker(min(s.opts.AckWait/4, 250*time.Millisecond))
	defer ticker.Stop()
	reconnects := nc.Stats().Reconnects
	for {
		select {
		case <-s.life.Done():
			return
		case <-ticker.C:
		}
		s.takeOverStuck()
		now, was := time.Now(), reconnects
		if reconnects = nc.Stats().Reconnects; reconnects != was {
			s.checkSoon()
		}
		s.mu.Lock()
		for _, f := range s.feeds() {
			for _, d := range f.held {
				// Under the lock, so that it cannot follow a delayed retry and undo the delay.
				if now.Sub(d.touched) > f.ackWait/4 && nc.IsConnected() {
					d.touched = now
					d.answer([]byte("+WPI"))
				}
			}
			if reconnects != was || now.Sub(f.pulled) > pullLife+pullGrace {
				f.owed = 0
			}
			if now.After(f.resume) {
				f.resume = time.Time{}
			}
			s.pull(f)
		}
		s.mu.Unlock()
	}
}

// stopFeeds ends the pulls, takes in what is already on its way, and sends idle workers home.
func (s *Sub) stopFeeds(ctx context.Context) {
	s.mu.Lock()
	feeds := s.feeds()
	s.wake.Broadcast()
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, memberWait)
	defer cancel()
	for _, f := range feeds {
		closed := f.inbox.StatusChanged(nats.SubscriptionClosed)
		if s.streams.conn().IsConnected() && f.inbox.Drain() == nil {
			select {
			case <-closed:
			case <-ctx.Done():
			}
		}
		_ = f.inbox.Unsubscribe() // closed already, if it has drained
	}
}

// handBack returns unsettled messages to the server in their order, so that the
// next member gets them first, and without waiting for them to time out.
func (s *Sub) handBack() {
	var unacked []*Delivery
	s.mu.Lock()
	for _, f := range s.feeds() {
		for _, position := range slices.Sorted(maps.Keys(f.held)) {
			switch d := f.held[position]; {
			case d.deadline.Load() > 0: // its handler ignores the cancellation, so it waits for the timeout
			case d.dropped:
				s.reportDropped(d.Sequence)
			case d.expiry != nil:
				d.expiry.Stop()
				unacked = append(unacked, d)
			default:
				d.answer(nak(0))
			}
		}
		clear(f.held)
	}
	s.mu.Unlock()
	for _, d := range unacked {
		s.uncount(d)
		d.answer(nak(min(manualGrace, s.opts.AckWait)))
	}
}

func nak(delay time.Duration) []byte {
	if delay == 0 {
		return []byte("-NAK")
	}
	return fmt.Appendf(nil, `-NAK {"delay":%d}`, delay)
}
