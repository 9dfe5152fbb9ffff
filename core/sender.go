package core

import (
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/link"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// NATS reports a denied publish late, and a connection keeps only its last
// error. So the first message to a subject waits for the server's verdict: for
// this many subjects, and for all of them once one was denied.
const (
	checkedSubjects = 64
	maxVerdicts     = 4096
)

// sender publishes the host's calls and cancellations, on one goroutine, so
// that a stalled connection never keeps a caller past its deadline.
type sender struct {
	host           *Host
	calls, cancels packer
	verdicts       map[string]error
	everDenied     bool
	at             time.Duration // read again after each publish, which can block

	lastHost, lastTopic, lastSubject string
}

func newSender(h *Host) *sender {
	s := &sender{host: h, verdicts: map[string]error{}}
	s.calls = packer{magic: wire.Calls, limit: h.maxBody, send: s.sendShared}
	s.cancels = packer{magic: wire.Cancels, limit: h.maxBody, send: func(b *batch) {
		if s.verdicts[b.subject] == nil {
			_ = s.publish(&nats.Msg{Subject: b.subject, Data: b.data}) // the deadline still ends the calls
		}
	}}
	return s
}

func (s *sender) send(waiting []*waiter) {
	s.at = now()
	for _, w := range waiting {
		switch {
		case w.denied != nil:
			s.failSent(w.denied)
		case w.host == wire.All:
			s.cancels.add(wire.Subject(wire.Cancel, wire.All, w.topic), &w.frame)
		case s.at >= w.deadline || !w.progress.CompareAndSwap(queued, claimed):
		case w.host == "":
			w.frame.Timeout = w.deadline - s.at
			s.sendAlone(w)
		default:
			if w.host != s.lastHost || w.topic != s.lastTopic {
				s.lastHost, s.lastTopic, s.lastSubject = w.host, w.topic, w.subject()
			}
			w.frame.Timeout = w.deadline - s.at
			w.progress.Store(s.calls.add(s.lastSubject, &w.frame).number)
		}
	}
	s.calls.flush()
	s.cancels.flush()
}

// failSent ends the calls that went to a subject unchecked. Some may have left before it was denied, and run.
func (s *sender) failSent(denied *link.Denied) {
	s.calls.flush()
	s.host.pending.resolveWhere(func(w *waiter) (outcome, bool) {
		if w.progress.Load() == queued || w.subject() != denied.Subject {
			return outcome{}, false
		}
		return outcome{err: ErrForbidden.Withf("%w", denied)}, true
	})
}

func (s *sender) sendAlone(w *waiter) {
	id := w.id
	msg := &nats.Msg{Subject: w.topic, Reply: s.host.replySubject("", id), Header: w.frame.CallHeader(), Data: w.frame.Body}
	w.progress.Store(1) // from here on, a reply may recycle w
	if err := s.publish(msg); err != nil {
		s.host.pending.resolve(id, outcome{err: errNotSent(err)})
	}
}

func (s *sender) sendShared(b *batch) {
	if err := s.publish(&nats.Msg{Subject: b.subject, Reply: s.host.replySubject(sharedMark, b.number), Data: b.data}); err != nil {
		s.host.pending.resolveWhere(func(w *waiter) (outcome, bool) {
			if w.host == "" || w.progress.Load() != b.number {
				return outcome{}, false
			}
			return outcome{err: errNotSent(err)}, true
		})
	}
}

// publish returns an error only if the message reached nobody.
func (s *sender) publish(msg *nats.Msg) (err error) {
	l := s.host.link
	defer func() { s.at = now() }()
	// The reconnect buffer would send it later, when its caller may have given up.
	if !l.IsConnected() {
		return nats.ErrDisconnected
	}
	verdict, known := s.verdicts[msg.Subject]
	if known && verdict == nil || !s.everDenied && len(s.verdicts) >= checkedSubjects {
		return l.PublishMsg(msg)
	}
	if len(s.verdicts) >= maxVerdicts {
		clear(s.verdicts)
	}
	checked := *msg
	verdict = l.CheckOnce(s.host.life, func() error {
		err = l.PublishMsg(&checked)
		return err
	}, msg.Subject)
	if link.IsDenied(verdict) {
		s.everDenied, err = true, verdict
	}
	if verdict == nil || link.IsDenied(verdict) {
		s.verdicts[msg.Subject] = verdict
	}
	return err
}

func errNotSent(err error) *Error {
	switch {
	case link.IsDenied(err):
		return refuse(ErrForbidden, "%w", err)
	case errors.Is(err, nats.ErrMaxPayload):
		return refuse(ErrTooLarge, "%w", err)
	case errors.Is(err, nats.ErrBadHeaderMsg):
		return refuse(ErrInvalid, "a header's name is not valid")
	case errors.Is(err, nats.ErrDisconnected), errors.Is(err, nats.ErrReconnectBufExceeded), errors.Is(err, nats.ErrConnectionClosed):
		return refuse(ErrUnavailable, "not connected to NATS: %w", err)
	}
	// A failed write may have been sent in part.
	return ErrUnavailable.Withf("sending to NATS: %w", err)
}
