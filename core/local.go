package core

import (
	"context"
	"maps"
	"slices"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/pending"
	"github.com/patchbay-go/patchbay/internal/table"
)

// localCalls are the host's calls to its own routes. They are encoded and run on another goroutine,
// as remote ones are, so they share no memory and keep their deadline even if the handler ignores it.
type localCalls struct {
	host *Host
	pending.Table[struct{}]
}

func (l *localCalls) call(ctx context.Context, m *driver.Message, t table.Target, class class) driver.Reply {
	if l.host.plugins.caller != nil {
		m = new(copyOf(m)) // middleware may send the request again
	}
	w := l.New(m.Topic, m.Deadline)
	l.Add(w)
	// The keys of remote calls are spread over 64 bits, so these small ones do not meet them.
	if !routeOf(t.Own).offer(m, driver.Address{Responder: l, ID: w.ID, CancelKey: w.ID}, t.TopicField, class) {
		l.End(w.ID, driver.Reply{Undelivered: true})
	}
	l.Wait(ctx, w)
	reply := w.Reply
	if reply.Err.Same(driver.ErrCanceled) && ctx.Err() != nil {
		l.host.cancels.Cancel(w.ID)
	}
	l.Recycle(w)
	return reply
}

// Respond gives the caller what would have come over the network.
func (l *localCalls) Respond(to driver.Address, r driver.Reply) {
	if r.Err != nil {
		r.Err = driver.DecodeError(driver.EncodeError(r.Err, l.host.maxBody()))
	}
	l.End(to.ID, r)
}

// detach returns a reply in memory that its receiver may keep.
func detach(r driver.Reply) driver.Reply {
	if r.Buffer != nil {
		r.Body = slices.Clone(r.Body)
		r.Buffer.Release()
		r.Buffer = nil
	}
	return r
}

// copyOf returns a message that a handler can change without effect on m.
func copyOf(m *driver.Message) driver.Message {
	c := *m
	c.Body, c.Header = slices.Clone(m.Body), maps.Clone(m.Header)
	return c
}
