package natsrpc

import (
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/natsconn"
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
	frames  packer[destination]
	cancels packer[string]           // by topic
	closed  map[string]time.Duration // the hosts that have said that they are stopping, and when
	at      time.Duration            // read again after each publish, which can block

	last        destination
	lastSubject string
}

func newSender(c *client) *sender {
	s := &sender{client: c, closed: map[string]time.Duration{}}
	s.frames = packer[destination]{limit: c.MaxBody, send: s.sendShared}
	s.cancels = packer[string]{limit: c.MaxBody, send: func(b *batch) { s.mention(&nats.Msg{Subject: b.subject, Data: b.data}) }}
	return s
}

func (s *sender) send(waiting []*call) {
	s.at = clock.Now()
	for _, w := range waiting {
		switch out := &w.State; {
		case out.errand != nil:
			out.errand(s)
		case s.at >= w.Deadline || !out.progress.CompareAndSwap(queued, claimed):
		case out.host == "":
			s.sendAlone(w)
		case len(s.closed) > 0 && s.closed[out.host] != 0:
			s.endAlone(w.ID, statusClosed, driver.Reply{Undelivered: true})
		default:
			s.addCall(w)
		}
	}
	s.frames.flush()
	s.cancels.flush()
}

func (s *sender) addCall(w *call) {
	to := destination{w.State.host, w.Topic}
	b := s.frames.room(to, wire.Size(&w.State.message))
	if b.subject == "" {
		if to != s.last {
			s.last, s.lastSubject = to, to.subject()
		}
		if b.subject, b.version = s.lastSubject, s.Gossip.Use(to.topic, to.host); s.busy.Load() == nil {
			s.busy.Store(new(to))
		}
	}
	if len(b.data) == 0 {
		b.at, b.data = s.at, wire.OpenCalls(b.data, s.at, b.version)
	}
	b.expires, b.data = max(b.expires, w.Deadline), wire.AppendCall(b.data, w.ID, &w.State.message, b.at, b.version)
	w.State.progress.Store(b.number)
}

func (s *sender) addCancel(w *call) {
	id, inbox := w.ID, s.inbox
	if w.State.host == "" {
		id, inbox = 0, s.replySubject('0', w.ID)
	}
	b := s.cancels.room(w.Topic, len(inbox))
	if len(b.data) == 0 {
		b.subject, b.data = wire.Subject(wire.Cancel, wire.All, w.Topic), append(b.data, wire.Cancels)
	}
	b.data = wire.AppendCancel(b.data, id, inbox)
}

// failSent ends the calls that went to a subject unchecked. Some may have left before it was denied, and run.
func (s *sender) failSent(denied *natsconn.Denied) {
	if s.frames.flush(); s.permits.knows(denied.Subject) {
		return
	}
	s.calls.Each(func(w *call) bool {
		sent := w.State.progress.Load() != queued && destination{w.State.host, w.Topic}.subject() == denied.Subject
		if sent {
			w.Reply.Err = driver.ErrForbidden.Withf("%w", denied)
		}
		return sent
	})
}

func (s *sender) sendAlone(w *call) {
	id, m, deadline := w.ID, &w.State.message, w.Deadline
	if m.Kind == driver.Event {
		err := s.publishEvent(m)
		s.at = clock.Now()
		w.State.progress.Store(1)
		s.endAlone(id, wire.OK, driver.Reply{Err: err})
		return
	}
	s.Gossip.Use(m.Topic, "")
	msg := &nats.Msg{Subject: m.Topic, Reply: s.replySubject('0', id), Header: wire.CallHeader(m, s.at), Data: m.Body}
	if wire.Size(m)+wire.Overhead <= s.MaxBody() {
		msg.Header.Set(wire.HeaderSent, strconv.FormatInt(int64(s.at), 10)+" "+s.inbox[len(inboxOf(s.inbox))+1:])
	}
	w.State.progress.Store(1) // from here on, a reply may recycle w
	s.publish(parcel{msg.Subject, msg.Reply, msg.Header, msg.Data, deadline, id, false})
}

func (s *sender) sendShared(b *batch) {
	msg := nats.Msg{Subject: b.subject, Reply: s.replySubject(sharedMark, b.number), Data: b.data}
	if int64(s.at) >= s.unwatchedUntil.Load() && s.Conn.TracesWork() {
		msg.Header = nats.Header{natsconn.TraceHeader: {s.replySubject(traceMark, b.number)}}
	}
	s.publish(parcel{msg.Subject, msg.Reply, msg.Header, msg.Data, b.expires, b.number, true})
}

// mention sends what may be lost, since a deadline or a repeat makes up for it.
func (s *sender) mention(msg *nats.Msg) {
	s.publish(parcel{subject: msg.Subject, reply: msg.Reply, data: msg.Data, expires: s.at + time.Second})
}

func (s *sender) publish(p parcel) {
	s.permits.publish(p)
	s.at = clock.Now()
}

// notSent ends the calls of a parcel that reached nobody.
func (c *client) notSent(p *parcel, err error) {
	status := wire.OK
	// With no reconnect buffer, the latter is a connection that broke just before the write.
	if errors.Is(err, nats.ErrDisconnected) || errors.Is(err, nats.ErrReconnectBufExceeded) {
		status = statusOffline
		c.offlineAt.CompareAndSwap(0, int64(clock.Now()))
	}
	if p.shared {
		c.endShared(p.number, status, err)
	} else {
		c.endAlone(p.number, status, driver.Reply{Err: errNotSent(err)})
	}
}
