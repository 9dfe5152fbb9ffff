package natsrpc

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/pending"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/natsconn"
)

// sharedMark starts the last part of a shared message's reply subject. That of a lone call is its ID.
const sharedMark = "s"

// client is the calling side.
type client struct {
	*shared
	calls     pending.Table[outgoing]
	outbox    *outbox[*call]
	inboxSubs natsconn.Subs

	flushing  sync.Mutex
	flushMark error
}

type call = pending.Call[outgoing]

// outgoing is the state of a remote call.
type outgoing struct {
	message  driver.Message
	host     string        // "" on the topic subject
	doubtAt  time.Duration // when to ask whether anyone can answer, or 0
	progress atomic.Uint64 // queued, claimed, withdrawn or the number of its shared message

	status   byte // of a reply in a frame
	fromHost bool // a reply on the topic subject came from a Patchbay host
	expected bool // the outbox counts its caller as coming

	// These make it news for the sender, rather than a call.
	cancelled bool
	denied    *natsconn.Denied
}

const (
	queued    = 0
	claimed   = 1 << 62
	withdrawn = 1 << 63
)

func newClient(s *shared) *client { return &client{shared: s, outbox: newOutbox[*call]()} }

// Send implements driver.Transport.
func (c *client) Send(ctx context.Context, m driver.Message, to driver.Target) driver.Reply {
	if m.Kind == driver.Event && to.Instance == "" {
		if err := c.Conn.PublishMsg(&nats.Msg{Subject: m.Topic, Header: wire.CallHeader(&m, 0), Data: m.Body}); err != nil {
			return driver.Reply{Err: errNotSent(err)}
		}
		return driver.Reply{}
	}
	w := c.calls.New(m.Topic, m.Deadline)
	if w.State.message, w.State.host = m, to.Instance; to == (driver.Target{}) {
		w.State.doubtAt = clock.Now() + doubtAfter
	}
	c.calls.Add(w)
	c.outbox.put(w)
	if c.calls.Wait(ctx, w); w.State.expected {
		c.outbox.arrived()
	}
	reply, status, fromHost := w.Reply, w.State.status, w.State.fromHost
	c.settle(w)
	switch {
	case fromHost && !c.TopicOnly:
		c.Gossip.Watch(m.Topic) // only a topic that a host has answered on is worth following
	case to.Instance == "":
	case status == wire.Failed:
		reply.Body, reply.Err = nil, driver.DecodeError(reply.Body)
	case status == wire.Misdirected:
		c.Gossip.Refresh(ctx, to.Instance, m.Topic)
		reply.Undelivered = true
	case reply.Undelivered:
		c.Gossip.Lost(to.Instance, m.Topic)
	case reply.Err.Same(driver.ErrDeadlineExceeded):
		c.Gossip.Suspect(to.Instance, m.Topic)
	case reply.Err.Same(driver.ErrForbidden) && m.RelayedFor == "" && m.Reach.Has(driver.OtherHosts):
		if c.Gossip.DisableDirect(m.Topic, reply.Err) && reply.Err.NotRun {
			return driver.Reply{Undelivered: true}
		}
	}
	return reply
}

// settle takes a call that has ended out of the outbox, or tells its host that it was cancelled.
func (c *client) settle(w *call) {
	switch err := w.Reply.Err; {
	case w.State.progress.CompareAndSwap(queued, withdrawn):
		w.State.message.Body = nil // a stalled outbox may keep w for long
		if err != nil {
			err.NotRun = true
		}
	case err == nil && !w.Reply.Undelivered && w.State.progress.Load() != claimed:
		c.calls.Recycle(w)
	case err.Same(driver.ErrCanceled):
		c.outbox.put(&call{ID: w.ID, Topic: w.Topic, State: outgoing{host: w.State.host, cancelled: true}})
	}
}

func (c *client) replySubject(mark string, n uint64) string {
	return c.inbox + "." + mark + strconv.FormatUint(n, 10)
}

// onReply takes a message on the host's inbox.
func (c *client) onReply(msg *nats.Msg) {
	token, shared := strings.CutPrefix(msg.Subject[len(c.inbox)+1:], sharedMark)
	n, _ := strconv.ParseUint(token, 10, 64) // 0 is no call's
	switch nobody := natsconn.NoResponders(msg); {
	case shared && nobody:
		c.endShared(n, func() driver.Reply { return driver.Reply{Undelivered: true} })
	case shared:
		for frames := wire.NewReader(msg.Data, wire.Replies); c.takeReplies(&frames); {
		}
	case nobody:
		c.calls.End(n, driver.Reply{Undelivered: true})
	default:
		_, fromHost := msg.Header[wire.HeaderHost]
		if !fromHost && isStreamAck(msg.Data) {
			return
		}
		var room [1]*call
		if w := c.calls.Take(room[:0], n)[0]; w != nil {
			w.Reply, w.State.fromHost = driver.Reply{Err: driver.ErrorIn(msg), Body: msg.Data, Header: msg.Header}, fromHost
			delete(msg.Header, wire.HeaderHost)
			w.Wake()
		}
	}
}

// endShared ends the calls of one shared message.
func (c *client) endShared(number uint64, reply func() driver.Reply) {
	c.calls.Each(func(w *call) bool {
		in := number != queued && w.State.host != "" && w.State.progress.Load() == number
		if in {
			w.Reply = reply()
		}
		return in
	})
}

// takeReplies ends a number of calls under one lock, and reports whether frames may have more.
// It counts as coming the callers whose replies are too small to keep them long.
func (c *client) takeReplies(frames *wire.Reader) bool {
	const atOnce, smallReply = 64, 256
	var ids [atOnce]uint64
	var replies [atOnce]struct {
		status byte
		header nats.Header
		body   []byte
	}
	var head wire.Head
	var m driver.Message
	n := 0
	for ; n < atOnce && frames.Next(&head, &m); n++ {
		ids[n], replies[n].status, replies[n].header, replies[n].body = head.ID, min(head.Code, wire.Misdirected), m.Header, m.Body
	}
	var room [atOnce]*call
	var small int64
	answered := c.calls.Take(room[:0], ids[:n]...)
	for i, w := range answered {
		if w != nil {
			w.State.status, w.Reply.Header, w.Reply.Body = replies[i].status, replies[i].header, replies[i].body
			if w.State.expected = len(w.Reply.Body) <= smallReply; w.State.expected {
				small++
			}
		}
	}
	c.outbox.coming.Add(small)
	for _, w := range answered {
		if w != nil {
			w.Wake()
		}
	}
	return n == atOnce
}

// Flush returns once the server has the events published so far. It reports
// the last publish that NATS permissions denied since the previous Flush.
func (c *client) Flush(ctx context.Context) error {
	if err := c.Conn.Sync(ctx); err != nil {
		return driver.ErrUnavailable.Withf("%w", err)
	}
	c.flushing.Lock()
	defer c.flushing.Unlock()
	if denied := c.Conn.DeniedSince(&c.flushMark); denied != nil && denied.Publish && !c.isPlumbing(denied.Subject) {
		return driver.ErrForbidden.Withf("%w", denied)
	}
	return nil
}
