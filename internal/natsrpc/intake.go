package natsrpc

import (
	"hash/maphash"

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
		to = driver.Address{Responder: (*plainResponder)(s), Subject: msg.Reply}
		if m.Deadline != 0 { // only hosts send one, and only they cancel
			to.CancelKey = callerKey(msg.Reply)
		}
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
	at, caller, swamped := clock.Now(), callerKey(inboxOf(msg.Reply)), isSwamped(msg.Sub)
	frames := wire.NewReader(msg.Data, wire.Calls)
	var head wire.Head
	var m driver.Message
	for frames.Next(&head, &m) {
		to := driver.Address{Responder: s, ID: head.ID, Subject: msg.Reply, CancelKey: caller + head.ID}
		m.Topic = topic
		switch err := head.Finish(&m, at); {
		case swamped:
			s.Respond(to, driver.Reply{Err: s.errSwamped()})
		case err != nil:
			s.Respond(to, driver.Reply{Err: driver.Refuse(driver.ErrInvalid, "%w", err)})
		case m.Reply != "" && !s.Gossip.CanAnswer(m.Reply):
			s.Respond(to, driver.Reply{Err: driver.Refuse(driver.ErrInvalid, "the reply subject leads back into a topic")})
		case !s.Receiver.Receive(m, to):
			s.replies.put(reply{subject: msg.Reply, id: head.ID, status: wire.Misdirected})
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
