package natsrpc

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/wire"
)

const (
	maxCallers = 4096
	// callerLife is how long a silent caller is remembered.
	callerLife = 5 * time.Minute
	// clockLife is how long the quickest message from a caller stays the measure for the others, at least.
	clockLife = 30 * time.Second
	// maxReceived is how many of a caller's shared messages are remembered, at least.
	maxReceived = 4096
	// closingTime is how long a stopping host waits for its callers to turn away.
	closingTime = 2 * time.Second
)

// caller is another host that calls this one.
type caller struct {
	*server
	inbox string
	key   uint64
	flow  flow

	mu       sync.Mutex
	topic    string // of its last call
	heard    time.Duration
	controls bool // it understands a wire.Control
	direct   bool // it may use this host's direct subjects
	gone     bool // it will send no more

	// The least difference between this host's clock and the caller's, in this period and in the last.
	base            [2]time.Duration
	baseAt, askedAt time.Duration
	unansweredSince time.Duration

	received []uint64 // the numbers of its shared messages, complete above floor
	floor    uint64
	missed   map[uint64]bool
}

// callerAt returns the caller with an inbox. If there are too many, it is not remembered.
func (s *server) callerAt(inbox string) *caller {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.callers[inbox]
	if c == nil {
		c = &caller{server: s, inbox: strings.Clone(inbox), key: callerKey(inbox)}
		if len(s.callers) < maxCallers {
			s.callers[c.inbox] = c
		}
	}
	return c
}

// callersSince returns those that understand controls, and have called within the given time.
func (s *server) callersSince(age time.Duration) (recent []*caller) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := clock.Now()
	maps.DeleteFunc(s.callers, func(_ string, c *caller) bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.controls && c.direct && !c.gone && now-c.heard < age {
			recent = append(recent, c)
		}
		return c.heard != 0 && now-c.heard > callerLife
	})
	return recent
}

// arrive notes a message that left at a time on the caller's clock, or 0, and returns how much
// longer it was on its way than the quickest. Number is that of a shared message. It returns
// false if the caller has been told that this message will never run.
func (c *caller) arrive(topic string, number uint64, sent, now time.Duration) (delay time.Duration, ok bool) {
	c.mu.Lock()
	c.topic, c.heard, c.gone, c.direct = topic, now, false, c.direct || number != 0
	if number != 0 {
		if c.received == nil {
			c.floor = number // earlier ones may have come before the caller was last forgotten
		} else if len(c.received) == 2*maxReceived {
			c.floor, c.received = max(c.floor, slices.Max(c.received[:maxReceived])), slices.Delete(c.received, 0, maxReceived)
		}
		c.received = append(c.received, number)
	}
	ok, ask := !c.missed[number], false
	if sent != 0 {
		delay, ask = c.measure(now-sent, now)
	}
	c.mu.Unlock()
	if ask {
		c.replies.put(reply{errand: func(*replier) { c.ask(wire.Control{Asked: clock.Now()}) }})
	}
	return delay, ok
}

// measure also says whether to ask the caller for its clock, which may have jumped.
func (c *caller) measure(difference, now time.Duration) (delay time.Duration, ask bool) {
	const suspicious = 100 * time.Millisecond
	switch {
	case !c.controls, !c.direct && c.unansweredSince != 0 && now-c.unansweredSince > c.Heartbeat: // it has no way to answer
		c.controls, c.base, c.baseAt = true, [2]time.Duration{difference, difference}, now
	case now-c.baseAt > clockLife:
		c.base, c.baseAt = [2]time.Duration{difference, c.base[0]}, now
	}
	c.base[0] = min(c.base[0], difference)
	if delay = difference - min(c.base[0], c.base[1]); delay < suspicious {
		c.unansweredSince = 0
	} else if ask = now-c.askedAt > suspicious; ask {
		c.askedAt, c.unansweredSince = now, cmp.Or(c.unansweredSince, now)
	}
	return delay, ask
}

// ask sends the caller a control. Only the replier calls it, so that it keeps its place among the replies.
func (c *caller) ask(q wire.Control) {
	c.mu.Lock()
	q.AnswerTo, q.Sent = wire.Subject(wire.Call, c.Self.ID, c.topic), c.flow.sent
	c.mu.Unlock()
	// It is repeated, or has a time limit.
	_ = c.Conn.PublishMsg(&nats.Msg{Subject: c.inbox + "." + string(controlMark), Reply: c.replySubject(callerMark, c.key), Data: q.Encode()})
}

// onControl takes the caller's answer, or its question about its calls.
func (c *caller) onControl(topic string, got wire.Control) {
	var missed []uint64
	c.mu.Lock()
	if c.topic, c.direct, c.heard = topic, true, cmp.Or(c.heard, clock.Now()); got.Asked != 0 {
		// It answered after it was asked, so the clocks differ by at least this much.
		least := got.Asked - got.Answered
		c.base, c.gone = [2]time.Duration{max(c.base[0], least), max(c.base[1], least)}, c.gone || got.Closing
	}
	for _, number := range got.Pending {
		if c.missed[number] || c.received != nil && number > c.floor && len(c.missed) < maxReceived && !slices.Contains(c.received, number) {
			if c.missed == nil {
				c.missed = map[uint64]bool{}
			}
			c.missed[number], missed = true, append(missed, number)
		}
	}
	c.mu.Unlock()
	c.replies.put(reply{errand: func(r *replier) {
		if got.Asked != 0 {
			c.flow.confirm(got)
		}
		if got.Reconnected {
			r.resend(c)
		}
		if missed != nil {
			c.ask(wire.Control{Missed: missed})
		}
	}})
}

// onCallerGone takes the server's word that nobody listens on a caller's inbox.
func (s *server) onCallerGone(key uint64) {
	for _, c := range s.callersSince(callerLife) {
		if c.key == key {
			c.mu.Lock()
			c.gone = true
			c.mu.Unlock()
		}
	}
}

// turnCallersAway returns once each recent caller has confirmed that it has sent its last call to this host.
func (s *server) turnCallersAway(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, closingTime)
	defer cancel()
	told := map[*caller]bool{}
	clock.Await(ctx, func() bool {
		open := s.callersSince(2 * time.Minute) // for as long as a caller follows an unused topic
		for _, c := range open {
			if !told[c] {
				told[c] = true
				s.replies.put(reply{errand: func(*replier) { c.ask(wire.Control{Asked: clock.Now(), Closing: true}) }})
			}
		}
		return len(open) == 0 || !s.Conn.IsConnected()
	})
	s.replies.put(reply{errand: func(r *replier) { r.unpaced = true }}) // no more answers can come
}

// recoverReplies follows a reconnect: it repeats the latest replies, and has callers ask about their calls.
func (s *server) recoverReplies() {
	for _, c := range s.callersSince(callerLife) {
		s.replies.put(reply{errand: func(r *replier) {
			r.resend(c)
			c.ask(wire.Control{Reconnected: true})
		}})
	}
}
