package pull

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/health"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/loss"
)

// stopTime bounds each wait for the server while a feed stops.
const stopTime = time.Second

// TickInterval is how often to call Tick.
func TickInterval(ackWait time.Duration) time.Duration { return min(ackWait/4, 250*time.Millisecond) }

// Tick tells the server which messages are still being worked on, and makes up for pulls that were lost.
func (f *Feed) Tick() {
	if f == nil || f.disowned.Load() {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	now, was, connected := time.Now(), f.reconnects, f.conn.IsConnected()
	if f.reconnects = f.conn.Stats().Reconnects; f.reconnects != was {
		f.owner.Check()
	}
	outage := f.reconnects != was || !connected
	for _, m := range f.held {
		m.outage = m.outage || outage
		if m.touched.IsZero() { // reading the clock for each arrival would cost more
			m.touched = now
		}
		// Under the lock, so that it cannot follow a delayed retry and undo the delay.
		if now.Sub(m.touched) > f.config.AckWait/5 && connected {
			m.touched = now
			m.answer(Progress)
		}
	}
	if f.settled.age(now, outage, f.config.AckWait); outage {
		f.owed = 0
	} else if f.owed > 0 {
		f.checkAnswered(now)
	}
	if now.After(f.resume) {
		f.resume = time.Time{}
	}
	f.pull()
}

// checkAnswered gives up a pull that was denied or has had no answer. The lock is held.
func (f *Feed) checkAnswered(now time.Time) {
	if denied := f.conn.DeniedSince(&f.lastError); denied != nil && denied.Subject == f.next {
		f.ignored = maxIgnored
		f.health.Set(health.Refused, denied)
	} else if now.Sub(f.pulled) > idlePullLife+pullGrace {
		if f.owed, f.ignored = 0, f.ignored+1; f.ignored >= maxIgnored {
			f.health.Set(health.Refused, fmt.Errorf("its consumer does not answer on %s", f.next))
		}
	}
}

// Stop ends the pulls, and takes in what is already on its way. What the feed holds is still kept alive.
func (f *Feed) Stop(ctx context.Context) {
	if f == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, stopTime)
	defer cancel()
	// The open pulls get to fill or expire. A message sent to a closed inbox is queued
	// ahead of those yet to be handed back or, in a cluster, waits out AckWait.
	open := func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.stopped = true
		return f.owed > 0 && (f.flowing || f.idleLife == clusterPullLife) && !f.disowned.Load()
	}
	for end := time.Now().Add(stopTime * 3 / 4); open() && f.conn.IsConnected() && time.Now().Before(end); {
		if !fault.Sleep(ctx, time.Millisecond) {
			break
		}
	}
	closed := f.inbox.StatusChanged(nats.SubscriptionClosed)
	if f.conn.IsConnected() && f.inbox.Drain() == nil {
		select {
		case <-closed:
		case <-ctx.Done():
		}
	}
	_ = f.inbox.Unsubscribe() // closed already, if it has drained
	f.mu.Lock()
	defer f.mu.Unlock()
	f.owed = 0
	f.heard()
}

// HandBack returns messages to the server in their order, so that the next member gets them
// first, and without waiting for them to time out. It returns their reply subjects.
func (f *Feed) HandBack(list []*Message) (replies []string) {
	slices.SortFunc(list, func(a, b *Message) int { return cmp.Compare(a.Position, b.Position) })
	f.mu.Lock()
	for _, m := range list {
		if m.release(); m.dropped {
			f.health.Report(health.Skipped, loss.Dropped(m.Position))
		} else if !f.disowned.Load() {
			replies = append(replies, m.Reply)
		}
	}
	f.mu.Unlock()
	Requeue(f.conn, replies)
	return replies
}

// Requeue has a consumer deliver messages again, and returns once it has taken note. It
// reads answers in order but apart from pulls, so a later pull could else overtake them.
func Requeue(conn *natsconn.Conn, replies []string) {
	for i, reply := range replies {
		switch {
		case !strings.HasPrefix(reply, AckPrefix):
		case i < len(replies)-1 || !conn.IsConnected():
			_ = conn.Publish(reply, nak(0)) // if it is lost, the message comes again
		default:
			_, _ = conn.Request(reply, nak(0), stopTime) // as above
		}
	}
}
