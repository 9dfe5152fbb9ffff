package streaming

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
)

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
		outage := reconnects != was || !nc.IsConnected()
		s.mu.Lock()
		for _, f := range s.feeds() {
			for _, d := range f.held {
				d.outage = d.outage || outage
				// Under the lock, so that it cannot follow a delayed retry and undo the delay.
				if now.Sub(d.touched) > f.ackWait/4 && nc.IsConnected() {
					d.touched = now
					d.answer([]byte("+WPI"))
				}
			}
			if f.settled.age(now, outage, f.ackWait); outage {
				f.owed = 0
			} else if f.owed > 0 && now.Sub(f.pulled) > idlePullLife+pullGrace {
				if f.owed, f.ignored = 0, f.ignored+1; f.ignored >= maxIgnored {
					s.troubles.set(troubleRefused, fmt.Errorf("its consumer does not answer; may this user publish to %s?", f.next))
				}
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
		s.awaitPulls(ctx, f)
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

// awaitPulls lets the open pulls fill or expire. A message sent to a closed inbox is
// queued ahead of those yet to be handed back or, in a cluster, waits out AckWait.
func (s *Sub) awaitPulls(ctx context.Context, f *feed) {
	ctx, cancel := context.WithTimeout(ctx, memberWait/2)
	defer cancel()
	open := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return f.owed > 0 && f.flowing
	}
	for open() && s.streams.conn().IsConnected() {
		if !pause(ctx, time.Millisecond) {
			return
		}
	}
}

// handBack returns unsettled messages to the server in their order, so that the
// next member gets them first, and without waiting for them to time out.
func (s *Sub) handBack() {
	var unacked []*Delivery
	waiting := map[*feed][]*Delivery{}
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
				waiting[f] = append(waiting[f], d)
			}
		}
		clear(f.held)
	}
	s.mu.Unlock()
	for _, list := range waiting {
		s.requeue(list)
	}
	for _, d := range unacked {
		s.uncount(d)
		d.answer(nak(min(manualGrace, s.opts.AckWait)))
	}
}

// requeue returns once the consumer has taken back its messages. It reads
// answers in order but apart from pulls, so a successor's pull could overtake them.
func (s *Sub) requeue(list []*Delivery) {
	last := list[len(list)-1]
	for _, d := range list[:len(list)-1] {
		d.answer(nak(0))
	}
	if nc := s.streams.conn(); nc.IsConnected() && !last.feed.disowned.Load() {
		_, _ = nc.Request(last.reply, nak(0), memberWait) // if it is lost, the message comes again
	} else {
		last.answer(nak(0))
	}
}

func nak(delay time.Duration) []byte {
	if delay == 0 {
		return []byte("-NAK")
	}
	return fmt.Appendf(nil, `-NAK {"delay":%d}`, delay)
}
