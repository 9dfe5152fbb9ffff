package natsrpc

import (
	"cmp"
	"hash/maphash"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// Matching can be slower than the network. Past swampedAt, waiting calls are
// refused unread, long before nats.go would drop them in silence.
const (
	swampedAt     = 128 << 20
	backlogBytes  = 1 << 30
	backlogLength = 1 << 20
)

func isSwamped(sub *nats.Subscription) bool {
	length, bytes, _ := sub.Pending()
	return bytes > swampedAt || length > backlogLength/4
}

func (s *server) errSwamped() *driver.Error {
	return driver.Refuse(driver.ErrOverloaded, "service %q receives calls faster than it can read them", s.Self.Service)
}

// isStray reports whether a topic that starts with a wildcard has caught traffic that was never meant for a route.
func (s *server) isStray(msg *nats.Msg) bool {
	filter := msg.Sub.Subject
	return (filter[0] == '*' || filter[0] == '>') && s.isPlumbing(msg.Subject)
}

// onTopic takes a message that a queue group of actions received.
func (s *server) onTopic(msg *nats.Msg) {
	if s.isStray(msg) || msg.Reply != "" && !s.Gossip.CanAnswer(msg.Reply) {
		return
	}
	var m driver.Message
	var to driver.Address
	err := wire.ReadCall(&m, msg)
	if m.Queue = msg.Sub.Queue; msg.Reply != "" {
		to = s.plainAddress(msg, &m)
	}
	switch {
	case err != nil && msg.Reply == "":
		s.Warn("event failed", "topic", m.Topic, "error", err)
	case err != nil:
		to.Responder.Respond(to, driver.Reply{Err: driver.Refuse(driver.ErrInvalid, "%w", err)})
	case !m.Reach.Has(driver.Actions): // its publisher has run a Local action for it
	case msg.Reply != "" && isSwamped(msg.Sub):
		to.Responder.Respond(to, driver.Reply{Err: s.errSwamped()})
	case !s.Receiver.Receive(m, to):
		// The winner's own group has a copy, if it is still alive.
		if t, _ := s.Table.Lookup(&m, m.Reach); t.Row != nil && t.Own == nil {
			for _, replica := range t.Replicas {
				s.Gossip.Suspect(replica.ID, m.Topic)
			}
		}
	}
}

// plainAddress also takes the time that a host's call has spent on its way off its deadline.
func (s *server) plainAddress(msg *nats.Msg, m *driver.Message) driver.Address {
	to := driver.Address{Responder: (*plainResponder)(s.anyone), Subject: msg.Reply, Deferred: true}
	if m.Deadline == 0 { // only hosts send one, and only they cancel
		return to
	}
	to.CancelKey = callerKey(msg.Reply)
	text, inboxEnd, timed := strings.Cut(msg.Header.Get(wire.HeaderSent), " ")
	// An import from another account replaces the inbox.
	if sent, _ := strconv.ParseInt(text, 10, 64); timed && strings.HasSuffix(inboxOf(msg.Reply), "."+inboxEnd) {
		from := s.callerAt(inboxOf(msg.Reply))
		delay, _ := from.arrive(m.Topic, 0, time.Duration(sent), clock.Now())
		to.Responder, m.Deadline = (*plainResponder)(from), cmp.Or(m.Deadline-delay, 1)
	}
	return to
}

// onEvent takes a message that a queue group of listeners received. It waits for
// room, which leaves a burst in the connection's own buffer rather than dropping it.
func (s *server) onEvent(msg *nats.Msg) {
	if msg.Reply != "" || s.isStray(msg) {
		return
	}
	var m driver.Message
	if err := wire.ReadCall(&m, msg); err != nil {
		s.Warn("event failed", "topic", m.Topic, "error", err)
		return
	}
	m.Queue, m.Reach, m.Wait = msg.Sub.Queue, driver.Listeners, true
	s.Receiver.Receive(m, driver.Address{})
}

// onDirect takes a shared message on the host's own subject for a topic.
func (s *server) onDirect(msg *nats.Msg) {
	if !s.Gossip.CanAnswer(msg.Reply) {
		return
	}
	_, topic := wire.Split(msg.Subject)
	inbox, now, swamped := inboxOf(msg.Reply), clock.Now(), isSwamped(msg.Sub)
	from := s.callerAt(inbox)
	if control, ok := wire.ReadControl(msg.Data); ok {
		from.onControl(topic, control)
		return
	}
	frames, sent := wire.ReadCalls(msg.Data)
	number, _ := strconv.ParseUint(msg.Reply[min(len(inbox)+2, len(msg.Reply)):], 10, 64)
	delay, wanted := from.arrive(topic, number, sent, now)
	var head wire.Head
	var m driver.Message
	for wanted && frames.Next(&head, &m) {
		to := driver.Address{Responder: from, ID: head.ID, Subject: msg.Reply, CancelKey: from.key + head.ID, Deferred: true}
		m.Topic = topic
		switch err := head.Finish(&m, now-delay); {
		case swamped:
			from.Respond(to, driver.Reply{Err: s.errSwamped()})
		case err != nil:
			from.Respond(to, driver.Reply{Err: driver.Refuse(driver.ErrInvalid, "%w", err)})
		case m.Reply != "" && !s.Gossip.CanAnswer(m.Reply):
			from.Respond(to, driver.Reply{Err: driver.Refuse(driver.ErrInvalid, "the reply subject leads back into a topic")})
		case !s.Receiver.Receive(m, to):
			s.replies.put(reply{to: from, subject: msg.Reply, id: head.ID, status: wire.Misdirected})
		}
	}
	if frames.Err != nil {
		s.Warn("message refused", "subject", msg.Subject, "error", frames.Err)
	}
}

var cancelSeed = maphash.MakeSeed()

// callerKey identifies a caller by its inbox. Adding a call's ID identifies the call.
func callerKey(inbox string) uint64 { return maphash.String(cancelSeed, inbox) }

func (s *server) onCancel(msg *nats.Msg) {
	var head wire.Head
	var m driver.Message
	for frames := wire.NewReader(msg.Data, wire.Cancels); frames.Next(&head, &m); {
		s.Receiver.Cancel(callerKey(m.Reply) + head.ID)
	}
}
