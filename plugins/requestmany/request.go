package requestmany

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

const (
	// defaultTimeout is a host's default, for a request that has no host.
	defaultTimeout = 10 * time.Second
	// maxSubject keeps well inside the server's control line. A longer line closes the connection for good.
	maxSubject = 2048
	// messageWeight is counted against a buffer for each reply, besides its size.
	messageWeight = 256
)

// Request sends data to any NATS responders and yields their replies, as ADR-47
// describes. It ends by its options or at the deadline: the context's, else the
// host's timeout, which does not count the time spent in the loop's body.
//
// A reply with NATS micro's error headers comes with its error, and the loop
// goes on unless it waits for a Sentinel. Any other error has no message and is the last.
func (m *Many) Request(ctx context.Context, subject string, data []byte, opts ...Option) iter.Seq2[*nats.Msg, error] {
	return m.RequestMsg(ctx, &nats.Msg{Subject: subject, Data: data}, opts...)
}

// RequestMsg is Request for a message with headers. Its Reply is ignored.
func (m *Many) RequestMsg(ctx context.Context, msg *nats.Msg, opts ...Option) iter.Seq2[*nats.Msg, error] {
	return request(ctx, m.conn, msg, rules{timeout: m.host.Config().Timeout, buffer: int64(m.cfg.Buffer)}, opts)
}

// RequestOn is [Many.RequestMsg] on any connection, with the default settings.
func RequestOn(ctx context.Context, conn *nats.Conn, msg *nats.Msg, opts ...Option) iter.Seq2[*nats.Msg, error] {
	return request(ctx, conn, msg, rules{timeout: defaultTimeout, buffer: defaultBuffer}, opts)
}

func request(ctx context.Context, conn *nats.Conn, msg *nats.Msg, rules rules, opts []Option) iter.Seq2[*nats.Msg, error] {
	for _, opt := range opts {
		opt(&rules)
	}
	return func(yield func(*nats.Msg, error) bool) {
		x := exchange{rules: rules, conn: conn, replies: newQueue[*nats.Msg]()}
		end, err := x.run(ctx, msg, yield)
		if rules.end != nil {
			*rules.end = end
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

// exchange is one Request in progress.
type exchange struct {
	rules
	conn       *nats.Conn
	subject    string
	reconnects uint64
	replies    *queue[*nats.Msg]
	buffered   atomic.Int64
	lastAt     atomic.Int64 // when the latest reply came
	seen       int
}

func (x *exchange) run(ctx context.Context, msg *nats.Msg, yield func(*nats.Msg, error) bool) (End, error) {
	sub, err := x.send(ctx, msg)
	defer unsubscribe(sub)
	if err != nil {
		return EndError, err
	}
	for {
		reply, end, err := x.next(ctx)
		if reply == nil {
			return end, err
		}
		if err := x.check(reply); err != nil {
			return EndError, err
		}
		var failure error
		if e := driver.ErrorIn(reply); e != nil {
			failure = e
		}
		if failure == nil && x.sentinel != nil && x.sentinel(reply) {
			if x.conn.Stats().Reconnects != x.reconnects {
				return EndError, errLost("the connection to NATS broke before the sentinel")
			}
			return EndSentinel, nil
		}
		x.seen++
		switch more := yield(reply, failure); {
		case failure != nil && x.sentinel != nil:
			return EndError, nil
		case x.seen == x.count:
			return EndCount, nil
		case !more:
			return EndBreak, nil
		}
	}
}

func (x *exchange) send(ctx context.Context, msg *nats.Msg) (*nats.Subscription, error) {
	switch {
	case x.invalid != "":
		return nil, driver.Refuse(core.ErrInvalid, "%s", x.invalid)
	case msg == nil || !isSubject(msg.Subject):
		return nil, driver.Refuse(core.ErrInvalid, "a subject has 1 to %d bytes, and no white space, wildcard or empty part", maxSubject)
	case ctx.Err() != nil:
		return nil, core.AsError(ctx.Err())
	case x.conn == nil:
		return nil, driver.Refuse(core.ErrUnavailable, "Request needs a connection to NATS")
	case !x.conn.IsConnected(): // the reconnect buffer would send it after its caller has given up
		return nil, driver.Refuse(core.ErrUnavailable, "not connected to NATS")
	}
	x.subject, x.reconnects = msg.Subject, x.conn.Stats().Reconnects
	if deadline, ok := ctx.Deadline(); ok {
		x.timeout = time.Until(deadline)
	}
	if x.stall >= x.timeout {
		x.stall = 0
	}
	// A callback, since a synchronous subscription allocates room for 65,536 messages.
	sub, err := x.conn.Subscribe(x.conn.NewInbox(), func(reply *nats.Msg) {
		switch {
		case ctx.Err() != nil:
		case x.buffered.Add(weigh(reply)) > x.buffer:
			x.replies.close(ErrTruncated.Withf("%w: the loop is more than %s behind", nats.ErrSlowConsumer, core.Size(x.buffer)))
		default:
			x.lastAt.Store(int64(now()))
			x.replies.put(reply)
		}
	})
	if err == nil {
		sub.SetClosedHandler(func(string) { x.replies.close(errClosed) })
		err = sub.SetPendingLimits(-1, -1)
	}
	if err == nil {
		err = x.conn.PublishMsg(&nats.Msg{Subject: msg.Subject, Reply: sub.Subject, Header: msg.Header, Data: msg.Data})
	}
	switch {
	case err == nil:
		return sub, nil
	case errors.Is(err, nats.ErrMaxPayload):
		return sub, driver.Refuse(core.ErrTooLarge, "%w", err)
	case errors.Is(err, nats.ErrBadHeaderMsg):
		return sub, driver.Refuse(core.ErrInvalid, "a header's name is not valid")
	}
	return sub, core.ErrUnavailable.Withf("sending to NATS: %w", err)
}

var errClosed = errLost("%w", nats.ErrConnectionClosed)

func weigh(msg *nats.Msg) int64 { return int64(msg.Size() + messageWeight) }

// next returns a reply, or else how the request ended. Its timers run only while it waits.
func (x *exchange) next(ctx context.Context) (*nats.Msg, End, error) {
	deadline, hasDeadline := ctx.Deadline()
	var timeUp End
	for {
		expired := ctx.Err()
		if errors.Is(expired, context.Canceled) {
			return nil, EndError, ErrTruncated.Withf("%w", expired)
		}
		switch reply, ok, closed, reason := x.replies.take(); {
		case ok:
			x.buffered.Add(-weigh(reply))
			return reply, "", nil
		case closed:
			return nil, EndError, reason
		case timeUp == EndStall && expired == nil || expired != nil && x.stalledBy(deadline):
			return nil, EndStall, x.shortfall(ErrStalled, false)
		case expired != nil || timeUp == EndDeadline:
			return nil, EndDeadline, x.shortfall(context.DeadlineExceeded, x.seen == 0 || x.stall > 0)
		}
		limit, end := x.timeout, EndDeadline
		if x.seen > 0 && x.stall > 0 && (hasDeadline || x.stall < limit) {
			limit, end = x.stall, EndStall
		}
		began, timer := time.Now(), time.NewTimer(limit)
		select {
		case <-x.replies.changed:
		case <-ctx.Done():
		case <-timer.C:
			timeUp = end
		}
		timer.Stop()
		x.timeout -= time.Since(began)
	}
}

// stalledBy reports whether the replies had stalled before a deadline that a slow loop has let pass.
func (x *exchange) stalledBy(deadline time.Time) bool {
	return x.seen > 0 && x.stall > 0 && deadline.Sub(epoch)-time.Duration(x.lastAt.Load()) >= x.stall
}

// shortfall returns the error, if any, of a request whose time has run out.
func (x *exchange) shortfall(cause error, anyway bool) error {
	if denied := x.conn.LastError(); x.seen == 0 && denies(denied, x.subject) {
		return core.ErrForbidden.Withf("%w", denied)
	}
	got := strconv.Itoa(x.seen)
	switch {
	case x.count > 0:
		got += fmt.Sprintf(" of %d replies", x.count)
	case x.sentinel != nil:
		got += " replies and no sentinel"
	case anyway:
		got += " replies"
	default:
		return nil
	}
	return ErrTruncated.Withf("%q gave %s: %w", x.subject, got, cause)
}

// check finds the server's statuses, and gaps in a stream's numbered chunks.
func (x *exchange) check(reply *nats.Msg) error {
	switch status, number := statusOf(reply), reply.Header.Get(headerChunk); {
	case status == noResponders && x.seen == 0:
		return driver.Refuse(core.ErrUnavailable, "%q: %w", x.subject, nats.ErrNoResponders)
	case status == noResponders:
		return errLost("%q: %w", x.subject, nats.ErrNoResponders)
	case status != "":
		return ErrTruncated.Withf("%q gave status %s", x.subject, status)
	case x.sentinel != nil && number != "" && number != strconv.Itoa(x.seen+1):
		return errMissingChunk(int64(x.seen + 1))
	}
	return nil
}

// denies reports whether a connection's last error is a refusal of subject.
func denies(err error, subject string) bool {
	return errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), strconv.Quote(subject))
}

// isSubject reports whether s is safe to publish to.
func isSubject(s string) bool {
	for part := range strings.SplitSeq(s, ".") {
		if part == "" || part == "*" || part == ">" {
			return false
		}
	}
	return len(s) <= maxSubject && !strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' })
}
