package natsrpc

import (
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/natsconn"
)

// NATS reports a denied publish late, and a connection keeps only its last
// error. So the first message to a subject waits for the server's verdict: for
// this many subjects, and for all of them once one was denied.
const (
	checkedSubjects = 64
	maxVerdicts     = 4096
)

// destination is a host's direct subject for a topic.
type destination struct{ host, topic string }

func (d destination) subject() string {
	if d.host == "" {
		return d.topic
	}
	return wire.Subject(wire.Call, d.host, d.topic)
}

// sender publishes the host's calls and cancellations, on one goroutine, so
// that a stalled connection never keeps a caller past its deadline.
type sender struct {
	*client
	frames      packer[destination]
	cancels     packer[string] // by topic
	verdicts    map[string]error
	everDenied  bool
	last        destination
	lastSubject string
	at          time.Duration // read again after each publish, which can block
}

func newSender(c *client) *sender {
	s := &sender{client: c, verdicts: map[string]error{}}
	s.frames = packer[destination]{magic: wire.Calls, limit: c.MaxBody, send: s.sendShared}
	s.cancels = packer[string]{magic: wire.Cancels, limit: c.MaxBody, send: func(b *batch) {
		if s.verdicts[b.subject] == nil {
			_ = s.publish(&nats.Msg{Subject: b.subject, Data: b.data}) // the deadline still ends the calls
		}
	}}
	return s
}

func (s *sender) send(waiting []*call) {
	s.at = clock.Now()
	for _, w := range waiting {
		switch out := &w.State; {
		case out.denied != nil:
			s.failSent(out.denied)
		case out.cancelled:
			s.addCancel(w)
		case s.at >= w.Deadline || !out.progress.CompareAndSwap(queued, claimed):
		case out.host == "":
			s.sendAlone(w)
		default:
			to := destination{out.host, w.Topic}
			b := s.frames.room(to, wire.Size(&out.message))
			if b.subject == "" {
				if to != s.last {
					s.last, s.lastSubject = to, to.subject()
				}
				b.subject, b.version = s.lastSubject, s.Gossip.Use(to.topic, to.host)
			}
			b.data = wire.AppendCall(b.data, w.ID, &out.message, s.at, b.version)
			out.progress.Store(b.number)
		}
	}
	s.frames.flush()
	s.cancels.flush()
}

func (s *sender) addCancel(w *call) {
	id, inbox := w.ID, s.inbox
	if w.State.host == "" {
		id, inbox = 0, s.replySubject("", w.ID)
	}
	b := s.cancels.room(w.Topic, len(inbox))
	b.subject, b.data = wire.Subject(wire.Cancel, wire.All, w.Topic), wire.AppendCancel(b.data, id, inbox)
}

// failSent ends the calls that went to a subject unchecked. Some may have left before it was denied, and run.
func (s *sender) failSent(denied *natsconn.Denied) {
	s.frames.flush()
	s.calls.Each(func(w *call) bool {
		sent := w.State.progress.Load() != queued && destination{w.State.host, w.Topic}.subject() == denied.Subject
		if sent {
			w.Reply.Err = driver.ErrForbidden.Withf("%w", denied)
		}
		return sent
	})
}

func (s *sender) sendAlone(w *call) {
	id, m := w.ID, &w.State.message
	s.Gossip.Use(m.Topic, "")
	msg := &nats.Msg{Subject: m.Topic, Reply: s.replySubject("", id), Header: wire.CallHeader(m, s.at), Data: m.Body}
	w.State.progress.Store(1) // from here on, a reply may recycle w
	if err := s.publish(msg); err != nil {
		s.calls.End(id, driver.Reply{Err: errNotSent(err)})
	}
}

func (s *sender) sendShared(b *batch) {
	if err := s.publish(&nats.Msg{Subject: b.subject, Reply: s.replySubject(sharedMark, b.number), Data: b.data}); err != nil {
		s.endShared(b.number, func() driver.Reply { return driver.Reply{Err: errNotSent(err)} })
	}
}

// publish returns an error only if the message reached nobody.
func (s *sender) publish(msg *nats.Msg) (err error) {
	defer func() { s.at = clock.Now() }()
	// The reconnect buffer would send it later, when its caller may have given up.
	if !s.Conn.IsConnected() {
		return nats.ErrDisconnected
	}
	verdict, known := s.verdicts[msg.Subject]
	if known && verdict == nil || !s.everDenied && len(s.verdicts) >= checkedSubjects {
		return s.Conn.PublishMsg(msg)
	}
	if len(s.verdicts) >= maxVerdicts {
		clear(s.verdicts)
	}
	checked := *msg
	verdict = s.Conn.CheckOnce(s.life, func() error {
		err = s.Conn.PublishMsg(&checked)
		return err
	}, msg.Subject)
	if natsconn.IsDenied(verdict) {
		s.everDenied, err = true, verdict
	}
	if verdict == nil || natsconn.IsDenied(verdict) {
		s.verdicts[msg.Subject] = verdict
	}
	return err
}
