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
			} else if f.owed > 0 && now.Sub(f.pulled) > pullLife+pullGrace {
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

// awaitPulls lets a backlog fill the open pulls. A message that the server sends
// to a closed inbox is queued again at once, ahead of those yet to be handed back.
func (s *Sub) awaitPulls(ctx context.Context, f *feed) {
	ctx, cancel := context.WithTimeout(ctx, memberWait/2)
	defer cancel()
	filling := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return f.owed > 0 && f.more && len(f.held) > 0
	}
	for filling() {
		if !pause(ctx, time.Millisecond) {
			return
		}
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
