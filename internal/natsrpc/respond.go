package natsrpc

import (
	"maps"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// reply is an answer that waits for the replier.
type reply struct {
	driver.Reply
	to      *caller
	subject string
	id      uint64 // of a frame; a reply on the topic subject has none
	status  byte
	plain   bool
	// errand makes it a job for the replier, rather than an answer.
	errand func(*replier)
}

// Respond answers a call that came on the direct subject.
func (c *caller) Respond(to driver.Address, r driver.Reply) {
	out := reply{Reply: r, to: c, subject: to.Subject, id: to.ID}
	if r.Err != nil {
		out.status, out.Body = wire.Failed, driver.EncodeError(r.Err, c.MaxBody()-wire.HeaderSize(r.Header))
	}
	c.replies.put(out)
}

// plainResponder answers a caller's calls on the topic subject.
type plainResponder caller

// Respond sends a plain client the bare result where it can. A host, which gave
// its call a CancelKey, always gets a header, and so learns that the topic has a table.
func (p *plainResponder) Respond(to driver.Address, r driver.Reply) {
	c := (*caller)(p)
	if r.Err != nil || to.CancelKey != 0 || r.Header != nil || isStreamAck(r.Body) {
		header := nats.Header{}
		maps.Copy(header, r.Header)
		header.Set(wire.HeaderHost, c.Self.ID)
		if r.Header = header; r.Err != nil {
			r.Body = driver.ErrorReply(r.Err, header, c.MaxBody())
		}
	}
	// A small reply gains nothing from the replier, unless it must wait for the connection.
	if len(r.Body) <= shareBytes && c.publishPlain(to.Subject, &r) == nil {
		r.Release()
		return
	}
	c.replies.put(reply{Reply: r, to: c, subject: to.Subject, plain: true})
}

func (s *shared) publishPlain(subject string, r *driver.Reply) error {
	if r.Header == nil {
		return s.Conn.Publish(subject, r.Body)
	}
	return s.Conn.PublishMsg(&nats.Msg{Subject: subject, Header: r.Header, Data: r.Body})
}
