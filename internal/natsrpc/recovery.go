package natsrpc

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/natsconn"
)

// replyBudget is how many bytes of replies may be on their way to this host, from all of
// its services together. A server cuts off a client for whom it holds 64 MiB.
const replyBudget = 16 << 20

// recovery is what the client keeps to mend lost messages, and to answer the hosts that serve it.
type recovery struct {
	// busy is some host that was called lately.
	busy atomic.Pointer[destination]
	// A subscriber to ">" keeps the server from saying that nobody got a message. Unless
	// the host has lately seen that there is none, each shared message asks for a trace.
	unwatchedUntil atomic.Int64

	// Only the inbox's goroutine uses these.
	traces  map[uint64]*natsconn.Trace
	senders map[string]time.Duration // when each host last asked for a window
}

// onTrace takes a server's report of where a shared message went.
func (c *client) onTrace(msg *nats.Msg, number uint64) {
	const maxTraces = 4096
	if c.traces[number] == nil {
		if len(c.traces) == maxTraces {
			clear(c.traces)
		}
		c.traces[number] = &natsconn.Trace{}
	}
	if t := c.traces[number]; t.Add(msg.Data) {
		if delete(c.traces, number); t.Nobody() {
			c.endShared(number, wire.OK, nil)
		}
	}
}

// lookForWatchers also notices a subject mapping that was added since the topic was looked up.
func (c *client) lookForWatchers() (looked bool) {
	to := c.busy.Swap(nil)
	if to == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(c.life, 2*time.Second)
	defer cancel()
	found, err := c.Conn.Receivers(ctx, to.subject())
	if err == nil && found.Watchers > 0 {
		c.unwatchedUntil.Store(0)
	} else {
		c.unwatchedUntil.Store(int64(clock.Now() + 3*time.Second))
	}
	c.Gossip.CheckMapping(ctx, to.topic)
	return true
}

// onControl takes a question from a host that this one calls.
func (c *client) onControl(msg *nats.Msg) {
	q, ok := wire.ReadControl(msg.Data)
	host := wire.Addressee(q.AnswerTo)
	if verb, topic := wire.Split(q.AnswerTo); !ok || verb != wire.Call || q.AnswerTo != wire.Subject(verb, host, topic) {
		return
	}
	for _, number := range q.Missed {
		c.endShared(number, statusMissed, nil)
	}
	if q.Reconnected {
		c.inquire(host, false)
	}
	if q.Asked == 0 {
		return
	}
	now := clock.Now()
	c.senders[host] = now
	maps.DeleteFunc(c.senders, func(_ string, at time.Duration) bool { return now-at > 2*windowLife })
	answer := wire.Control{Sent: q.Sent, Window: replyBudget / int64(len(c.senders)+1), Asked: q.Asked, Answered: now, Closing: q.Closing}
	c.tellSender(func(s *sender) {
		if q.Closing {
			s.frames.flush()
			maps.DeleteFunc(s.closed, func(_ string, at time.Duration) bool { return now-at > time.Minute })
			s.closed[host] = now
		}
		s.mention(&nats.Msg{Subject: q.AnswerTo, Reply: s.replySubject(sharedMark, 0), Data: answer.Encode()})
	})
}

// inquire asks one host, or with "" all, about the calls that still wait for it.
func (c *client) inquire(host string, reconnected bool) {
	c.tellSender(func(s *sender) {
		s.frames.flush()
		waiting := map[destination][]uint64{}
		s.calls.Each(func(w *call) bool {
			if number := w.State.progress.Load(); w.State.host != "" && (host == "" || host == w.State.host) && number != queued && number < claimed {
				to := destination{w.State.host, w.Topic}
				waiting[to] = append(waiting[to], number)
			}
			return false
		})
		for to, numbers := range waiting {
			if s.Gossip.Use(to.topic, to.host) >= 1 || !s.Gossip.Knows(to.host, to.topic) {
				slices.Sort(numbers)
				question := wire.Control{Reconnected: reconnected, Pending: slices.Compact(numbers)}
				s.mention(&nats.Msg{Subject: to.subject(), Reply: s.replySubject(sharedMark, 0), Data: question.Encode()})
			}
		}
	})
}
