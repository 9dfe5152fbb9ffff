package natsrpc

import (
	"context"
	"strconv"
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

// These start the last part of a subject in the host's inbox. For the reply to a lone call, that part is its ID.
const (
	sharedMark  = 's' // replies to the shared message of that number
	traceMark   = 't' // reports of where it went
	controlMark = 'c' // a question from a host that serves this one
	callerMark  = 'p' // the server's word that the caller of that key is gone
)

// How a call can end, besides the statuses of a frame.
const (
	statusFromHost byte = 100 + iota // a Patchbay host answered on the topic subject
	statusOffline                    // this host is not connected
	statusMissed                     // its host is there, but never got it
	statusClosed                     // its host is stopping
)

// reconnectTime is how long a call waits for a connection that has just broken: this host's, or that of the last holder.
const reconnectTime = 500 * time.Millisecond

// client is the calling side.
type client struct {
	*shared
	calls     pending.Table[outgoing]
	outbox    *outbox[*call]
	inboxSubs natsconn.Subs
	permits   permits
	recovery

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

	status   byte
	expected bool // the outbox counts its caller as coming

	// errand makes it a job for the sender, rather than a call.
	errand func(*sender)
}

const (
	queued    = 0
	claimed   = 1 << 62
	withdrawn = 1 << 63
)

func newClient(s *shared) *client {
	return &client{shared: s, outbox: newOutbox[*call](), recovery: recovery{traces: map[uint64]*natsconn.Trace{}, senders: map[string]time.Duration{}}}
}

// Send implements driver.Transport.
func (c *client) Send(ctx context.Context, m driver.Message, to driver.Target) driver.Reply {
	if m.Kind == driver.Event && to.Instance == "" {
		// Waiting for the sender costs as much as publishing, but keeps a deadline on a stalled connection.
		if _, timed := ctx.Deadline(); !timed {
			return driver.Reply{Err: c.publishEvent(&m)}
		}
	}
	var giveUp time.Duration
	for {
		w := c.enqueue(&m, to)
		c.calls.Wait(ctx, w)
		reply, status := c.settle(w)
		// Either side may be moving to another server.
		away := status == statusOffline || status == wire.OK && reply.Undelivered && to.Last && c.Gossip.Knows(to.Instance, m.Topic)
		if giveUp == 0 && status == statusOffline {
			giveUp = time.Duration(c.offlineAt.Load()) + reconnectTime
		} else if giveUp == 0 && away {
			giveUp = clock.Now() + reconnectTime
		}
		if status != statusMissed && (!away || !pause(ctx, min(giveUp, m.Deadline))) {
			return c.conclude(ctx, &m, to, reply, status)
		}
	}
}

// pause waits a moment, unless that would take it past a time or the end of ctx.
func pause(ctx context.Context, until time.Duration) bool {
	const moment = 10 * time.Millisecond
	if clock.Now()+2*moment > until {
		return false
	}
	select {
	case <-time.After(moment):
		return true
	case <-ctx.Done():
		return false
	}
}

func (c *client) publishEvent(m *driver.Message) *driver.Error {
	if err := c.Conn.PublishMsg(&nats.Msg{Subject: m.Topic, Header: wire.CallHeader(m, 0), Data: m.Body}); err != nil {
		return errNotSent(err)
	}
	return nil
}

func (c *client) enqueue(m *driver.Message, to driver.Target) *call {
	w := c.calls.New(m.Topic, m.Deadline)
	if w.State.message, w.State.host = *m, to.Instance; to == (driver.Target{}) && m.Kind != driver.Event {
		w.State.doubtAt = clock.Now() + doubtAfter
	}
	c.calls.Add(w)
	c.outbox.put(w)
	return w
}

// conclude tells the gossip what a reply shows of its host.
func (c *client) conclude(ctx context.Context, m *driver.Message, to driver.Target, reply driver.Reply, status byte) driver.Reply {
	switch {
	case status == statusFromHost && !c.TopicOnly:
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

// settle returns how a call has ended. It takes the call out of the outbox, or tells its host that it was cancelled.
func (c *client) settle(w *call) (reply driver.Reply, status byte) {
	if reply, status = w.Reply, w.State.status; w.State.expected {
		c.outbox.arrived()
	}
	switch err := w.Reply.Err; {
	case w.State.progress.CompareAndSwap(queued, withdrawn):
		w.State.message.Body = nil // a stalled outbox may keep w for long
		if err != nil {
			err.NotRun = true
		}
	case err == nil && !w.Reply.Undelivered && w.State.progress.Load() != claimed:
		c.calls.Recycle(w)
	case err.Same(driver.ErrCanceled):
		c.tellSender(func(s *sender) { s.addCancel(w) })
	}
	return reply, status
}

func (c *client) tellSender(errand func(*sender)) {
	c.outbox.put(&call{State: outgoing{errand: errand}})
}

// replySubject returns a subject in the host's inbox. The mark of a lone call is '0'.
func (s *shared) replySubject(mark byte, n uint64) string {
	var room [96]byte
	return string(strconv.AppendUint(append(append(room[:0], s.inbox...), '.', mark), n, 10))
}

// onReply takes the reply to a lone call, or those to a shared message.
func (c *client) onReply(msg *nats.Msg, shared bool, n uint64) {
	switch nobody := natsconn.NoResponders(msg); {
	case shared && nobody:
		c.endShared(n, wire.OK, nil)
	case shared:
		for frames := wire.NewReader(msg.Data, wire.Replies); c.takeReplies(&frames); {
		}
	case nobody:
		c.endAlone(n, wire.OK, driver.Reply{Undelivered: true})
	case msg.Header[wire.HeaderHost] != nil:
		delete(msg.Header, wire.HeaderHost)
		c.endAlone(n, statusFromHost, driver.Reply{Err: driver.ErrorIn(msg), Body: msg.Data, Header: msg.Header})
	case !isStreamAck(msg.Data):
		c.endAlone(n, wire.OK, driver.Reply{Err: driver.ErrorIn(msg), Body: msg.Data, Header: msg.Header})
	}
}

func (c *client) endAlone(id uint64, status byte, reply driver.Reply) {
	var room [1]*call
	if w := c.calls.Take(room[:0], id)[0]; w != nil {
		w.Reply, w.State.status = reply, status
		w.Wake()
	}
}

// endShared ends the calls of a shared message that reached nobody. Err says why, if it could not even be sent.
func (c *client) endShared(number uint64, status byte, err error) {
	c.calls.Each(func(w *call) bool {
		if number == queued || w.State.host == "" || w.State.progress.Load() != number {
			return false
		}
		if w.State.status, w.Reply.Undelivered = status, err == nil; err != nil {
			w.Reply.Err = errNotSent(err)
		}
		return true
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
	return natsconn.Within(ctx, func() error {
		c.flushing.Lock()
		defer c.flushing.Unlock()
		if denied := c.Conn.DeniedSince(&c.flushMark); denied != nil && denied.Publish && !c.isPlumbing(denied.Subject) {
			return driver.ErrForbidden.Withf("%w", denied)
		}
		return nil
	})
}
