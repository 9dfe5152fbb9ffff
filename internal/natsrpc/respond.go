package natsrpc

import (
	"maps"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// reply is an answer that waits to share a message with others to the same caller.
type reply struct {
	subject string
	id      uint64
	status  byte
	header  nats.Header
	body    []byte
	buffer  *codec.Buffer
}

// Respond answers a call that came on the direct subject.
func (s *server) Respond(to driver.Address, r driver.Reply) {
	out := reply{to.Subject, to.ID, wire.OK, r.Header, r.Body, r.Buffer}
	if r.Err != nil {
		out.status, out.body = wire.Failed, driver.EncodeError(r.Err, s.MaxBody())
	}
	s.replies.put(out)
}

// sendReplies packs waiting replies by caller.
func (s *server) sendReplies() func([]reply) {
	p := packer[string]{magic: wire.Replies, limit: s.MaxBody, send: func(b *batch) {
		if err := s.Conn.Publish(b.subject, b.data); err != nil {
			s.Warn("replies not sent", "error", err)
		}
	}}
	return func(replies []reply) {
		for i := range replies {
			r := &replies[i]
			b := p.room(inboxOf(r.subject), wire.HeaderSize(r.header)+len(r.body))
			b.subject, b.data = r.subject, wire.AppendReply(b.data, r.id, r.status, r.header, r.body)
			r.buffer.Release()
		}
		p.flush()
	}
}

// plainResponder answers calls that came on the topic subject.
type plainResponder server

// Respond sends a plain client the bare result where it can. A host, which gave
// its call a CancelKey, always gets a header, and so learns that the topic has a table.
func (s *plainResponder) Respond(to driver.Address, r driver.Reply) {
	defer r.Buffer.Release()
	var err error
	if r.Err == nil && to.CancelKey == 0 && r.Header == nil && !isStreamAck(r.Body) {
		err = s.Conn.Publish(to.Subject, r.Body)
	} else {
		header := nats.Header{}
		maps.Copy(header, r.Header)
		if header.Set(wire.HeaderHost, s.Self.ID); r.Err != nil {
			r.Body = driver.ErrorReply(r.Err, header, s.MaxBody())
		}
		err = s.Conn.PublishMsg(&nats.Msg{Subject: to.Subject, Header: header, Data: r.Body})
	}
	if err != nil {
		s.Warn("reply not sent", "error", err)
	}
}
