package core

import (
	"maps"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// way is how a call's answer travels.
type way uint8

const (
	toNobody  way = iota // an event
	toWaiter             // a caller in this host
	toFrames             // a host that called on the direct subject
	toSubject            // a plain NATS client
	toHost               // a host that called on the topic subject
)

type returnAddress struct {
	way       way
	id        uint64
	cancelKey uint64
	subject   string
	header    nats.Header // set by the handler
}

// reply is an answer that waits to share a message with others to the same caller.
type reply struct {
	subject string
	id      uint64
	status  byte
	header  nats.Header
	body    []byte
	buffer  *codec.Buffer
}

// errorHeadroom is what an error's headers can take of a message.
const errorHeadroom = 2 * maxErrorHeader

// answer sends a call's result or its failure. It is called once for each call.
func (c *call) answer(body []byte, failure *Error) {
	h, status := c.host, wire.OK
	if failure != nil {
		if c.to.way == toNobody {
			h.warn("event failed", "topic", c.req.Topic, "pattern", c.req.Pattern, "error", failure)
			return
		}
		body, status = failure.encode(h.maxBody()-errorHeadroom), wire.Failed
	}
	switch c.to.way {
	case toWaiter:
		h.pending.resolve(c.to.id, outcome{status: status, body: c.detach(body)})
	case toFrames:
		h.replies.put(reply{c.to.subject, c.to.id, status, c.to.header, body, c.buffer})
	case toSubject, toHost:
		c.answerPlainly(body, failure)
		c.buffer.Release()
	}
}

func (c *call) answerPlainly(body []byte, failure *Error) {
	h := c.host
	var err error
	if failure == nil && c.to.way == toSubject && c.to.header == nil && !isStreamAck(body) {
		err = h.link.Publish(c.to.subject, body)
	} else {
		header := nats.Header{}
		maps.Copy(header, c.to.header)
		header.Set(wire.HeaderHost, h.id)
		if failure != nil {
			failure.setHeaders(header)
		}
		err = h.link.PublishMsg(&nats.Msg{Subject: c.to.subject, Header: header, Data: body})
	}
	if err != nil {
		h.warn("reply not sent", "topic", c.req.Topic, "error", err)
	}
}

// sendReplies packs waiting replies by caller.
func (h *Host) sendReplies() func([]reply) {
	p := packer{magic: wire.Replies, limit: h.maxBody, send: func(b *batch) {
		if err := h.link.Publish(b.subject, b.data); err != nil {
			h.warn("replies not sent", "error", err)
		}
	}}
	return func(replies []reply) {
		for i := range replies {
			r := &replies[i]
			b := p.add(inboxOf(r.subject), &wire.Frame{ID: r.id, Kind: r.status, Header: r.header, Body: r.body})
			b.subject = r.subject
			r.buffer.Release()
		}
		p.flush()
	}
}
