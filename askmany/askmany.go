// Package askmany sends NATS requests that many may answer, and holds the replies for
// one reader. It needs no host. The reader decides when it has heard enough.
//
// It reports a denied subject, bounds the replies that wait, and never blocks
// its caller on a stalled connection.
package askmany

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/wildcard"
)

// DefaultBuffer is how many bytes of unread replies an Inbox holds, unless it is told otherwise.
const DefaultBuffer = 256 << 20

const (
	// messageWeight is counted against the buffer for each reply, besides its size.
	messageWeight = 256
	// checkAfter is how long a request goes unanswered before the server is asked whether it was denied.
	checkAfter = 20 * time.Millisecond
	// stalledAfter is how long a step that does not wait for the network can take on a working connection.
	stalledAfter = 500 * time.Millisecond
)

// ErrQuiet is what Next returns when no reply came in the time that it was given.
var ErrQuiet = errors.New("no reply came in time")

// Inbox collects the replies to one or more requests. Its methods are for one goroutine.
//
// Every method of a nats.Conn blocks while a write to its socket is stuck,
// so only the goroutines of the requests use the connection.
type Inbox struct {
	conn    natsconn.Conn
	ctx     context.Context
	buffer  int64
	open    context.Context // ends with Close
	close   context.CancelFunc
	changed chan struct{}
	timer   *time.Timer // the reader's, for all of its waits

	begin      sync.Once
	reconnects uint64
	mark       error // the connection's last error before the first request

	mu       sync.Mutex
	requests []*request
	replies  []*nats.Msg
	held     int64
	lastAt   time.Duration
	failure  error
	denial   *natsconn.Denied
}

type request struct {
	nats.Msg
	sent, done chan struct{}
	answered   bool
}

// Open returns an Inbox that takes replies until ctx ends, and holds at most buffer
// bytes of them, or DefaultBuffer for 0. The caller must call Close.
func Open(ctx context.Context, conn *nats.Conn, buffer int64) *Inbox {
	in := &Inbox{conn: natsconn.Conn{Conn: conn}, ctx: ctx, buffer: cmp.Or(buffer, DefaultBuffer), changed: make(chan struct{}, 1)}
	in.open, in.close = context.WithCancel(context.Background())
	return in
}

// Ask sends a copy of msg, and returns the subject that its replies will have.
// It does not wait: Next reports a failure to send.
func (in *Inbox) Ask(msg *nats.Msg) (replySubject string) {
	switch {
	case msg == nil || !wildcard.Publishable(msg.Subject):
		in.fail(driver.Refuse(driver.ErrInvalid, "a subject has 1 to %d bytes, and no white space, wildcard or empty part", wildcard.MaxPublishable))
		return ""
	case in.conn.Conn == nil:
		in.fail(driver.Refuse(driver.ErrUnavailable, "a request needs a connection to NATS"))
		return ""
	}
	r := &request{
		Msg:  nats.Msg{Subject: msg.Subject, Reply: in.conn.NewInbox(), Header: maps.Clone(msg.Header), Data: bytes.Clone(msg.Data)},
		sent: make(chan struct{}), done: make(chan struct{}),
	}
	in.mu.Lock()
	in.requests = append(in.requests, r)
	in.mu.Unlock()
	go in.run(r)
	return r.Reply
}

// run sends a request, and keeps its subscription until Close.
func (in *Inbox) run(r *request) {
	defer close(r.done)
	in.begin.Do(func() { in.reconnects, in.mark = in.conn.Stats().Reconnects, in.conn.LastError() })
	sub, err := in.send(r)
	if sub != nil {
		defer sub.Unsubscribe() //nolint:errcheck // fails only if it has ended already
	}
	if err != nil {
		in.fail(err)
	}
	close(r.sent)
	check := time.NewTimer(checkAfter)
	defer check.Stop()
	select {
	case <-in.open.Done():
		return
	case <-check.C:
	}
	in.mu.Lock()
	silent := !r.answered && in.failure == nil
	in.mu.Unlock()
	if silent {
		_ = in.checkDenial() // the reader's own wait ends a silence that has another cause
	}
	<-in.open.Done()
}

func (in *Inbox) send(r *request) (*nats.Subscription, error) {
	if !in.conn.IsConnected() { // the reconnect buffer would send it after its caller has given up
		return nil, driver.Refuse(driver.ErrUnavailable, "not connected to NATS")
	}
	// A callback, since a synchronous subscription allocates room for 65,536 messages.
	sub, err := in.conn.Subscribe(r.Reply, func(reply *nats.Msg) { in.put(r, reply) })
	if err == nil {
		sub.SetClosedHandler(func(string) { in.fail(nats.ErrConnectionClosed) })
		err = sub.SetPendingLimits(-1, -1)
	}
	if err == nil && in.ctx.Err() == nil && in.open.Err() == nil {
		err = in.conn.PublishMsg(&r.Msg)
	}
	switch {
	case err == nil:
		return sub, nil
	case errors.Is(err, nats.ErrMaxPayload):
		return sub, driver.Refuse(driver.ErrTooLarge, "%w", err)
	case errors.Is(err, nats.ErrBadHeaderMsg):
		return sub, driver.Refuse(driver.ErrInvalid, "a header's name is not valid")
	}
	return sub, driver.ErrUnavailable.Withf("sending to NATS: %w", err)
}

// checkDenial waits for the server, and fails the inbox if that has refused one of its subjects.
func (in *Inbox) checkDenial() error {
	if err := in.conn.Sync(in.open); err != nil {
		return err
	}
	mark := in.mark
	denied := in.conn.DeniedSince(&mark)
	if denied == nil {
		return nil
	}
	in.mu.Lock()
	in.denial = denied
	own := slices.ContainsFunc(in.requests, func(r *request) bool { return denied.Subject == r.Subject || denied.Subject == r.Reply })
	in.mu.Unlock()
	if own {
		in.fail(driver.CallError(driver.ErrForbidden.Withf("%w", denied)))
	}
	return nil
}

func weigh(msg *nats.Msg) int64 { return int64(msg.Size() + messageWeight) }

func (in *Inbox) put(r *request, reply *nats.Msg) {
	defer in.wake()
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.failure != nil || in.ctx.Err() != nil {
		return
	}
	if in.held += weigh(reply); in.held > in.buffer {
		in.failure = fmt.Errorf("%w: more than %d bytes of replies are unread", nats.ErrSlowConsumer, in.buffer)
		return
	}
	in.replies, in.lastAt, r.answered = append(in.replies, reply), driver.Now(), true
}

// fail refuses further replies. The first reason stands.
func (in *Inbox) fail(reason error) {
	in.mu.Lock()
	if in.failure == nil {
		in.failure = reason
	}
	in.mu.Unlock()
	in.wake()
}

func (in *Inbox) wake() {
	select {
	case in.changed <- struct{}{}:
	default:
	}
}

func (in *Inbox) take() (*nats.Msg, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.replies) == 0 {
		return nil, in.failure
	}
	reply := in.replies[0]
	in.replies[0], in.replies = nil, in.replies[1:]
	in.held -= weigh(reply)
	return reply, nil
}

// Next returns the oldest unread reply, which may be a status from the server, such as
// natsconn.NoResponders. Only when none is left does it return an error:
//
//   - ErrQuiet, after it has waited for the given time;
//   - the error of the Inbox's context;
//   - nats.ErrSlowConsumer if the buffer overflowed, or nats.ErrConnectionClosed;
//   - a *core.Error if a request could not be sent, which holds a *natsconn.Denied if the server refused it.
func (in *Inbox) Next(wait time.Duration) (*nats.Msg, error) {
	var quiet <-chan time.Time
	var timeUp error
	for {
		if reply, err := in.take(); reply != nil || err != nil {
			return reply, err
		}
		if err := cmp.Or(in.ctx.Err(), timeUp); err != nil {
			return nil, err
		}
		if quiet == nil {
			quiet = in.after(wait)
		}
		select {
		case <-in.changed:
		case <-in.ctx.Done():
		case <-quiet:
			timeUp = ErrQuiet
		}
	}
}

func (in *Inbox) after(wait time.Duration) <-chan time.Time {
	if in.timer == nil {
		in.timer = time.NewTimer(wait)
	} else {
		in.timer.Reset(wait)
	}
	return in.timer.C
}

// Confirm returns once the server has handled the requests so far. Call it before
// taking silence for an answer, since a denial or a stalled connection is silent too.
// It leaves a failure to send, or a denial, for Next to report.
func (in *Inbox) Confirm() error {
	requests := in.requests
	return natsconn.Within(in.ctx, func() error {
		for _, r := range requests {
			<-r.sent
		}
		in.mu.Lock()
		failed := in.failure != nil
		in.mu.Unlock()
		if failed || requests == nil {
			return nil
		}
		return in.checkDenial()
	})
}

// LastReplyAt returns when the latest reply came, on the clock of driver.Now.
func (in *Inbox) LastReplyAt() time.Duration {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.lastAt
}

// LastDenial returns what the server denied while a request went unanswered, or nil. A connection
// keeps only its last error, so the denial of another of its users may have hidden this Inbox's own.
func (in *Inbox) LastDenial() *natsconn.Denied {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.denial
}

// Unbroken reports whether the connection is known not to have broken since the
// first request, so that no reply was lost. Call it only after a reply has come.
func (in *Inbox) Unbroken() bool {
	// Replies that came in time count, even if the context has ended since.
	ctx, cancel := context.WithTimeout(context.Background(), stalledAfter)
	defer cancel()
	return natsconn.Within(ctx, func() error {
		if in.conn.Stats().Reconnects != in.reconnects {
			return nats.ErrDisconnected
		}
		return nil
	}) == nil
}

// Close ends the subscriptions. If the context has ended or the connection is stalled, it does not wait for that.
func (in *Inbox) Close() {
	in.close()
	stalled := in.after(stalledAfter)
	defer in.timer.Stop()
	for _, r := range in.requests {
		select {
		case <-r.done:
		case <-in.ctx.Done():
		case <-stalled:
			return
		}
	}
}
