package requestmany

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/askmany"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/plugins/requestmany/internal/stream"
)

// defaultTimeout is a host's default, for a request that has no host.
const defaultTimeout = 10 * time.Second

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
	return request(ctx, m.host.Conn(), m.buffer, msg, rules{timeout: m.host.Config().Timeout}, opts)
}

// RequestOn is [Many.RequestMsg] on any connection, with the default settings.
func RequestOn(ctx context.Context, conn *nats.Conn, msg *nats.Msg, opts ...Option) iter.Seq2[*nats.Msg, error] {
	return request(ctx, conn, askmany.DefaultBuffer, msg, rules{timeout: defaultTimeout}, opts)
}

func request(ctx context.Context, conn *nats.Conn, buffer int64, msg *nats.Msg, rules rules, opts []Option) iter.Seq2[*nats.Msg, error] {
	for _, opt := range opts {
		opt(&rules)
	}
	return func(yield func(*nats.Msg, error) bool) {
		x := exchange{rules: rules, replies: askmany.Open(ctx, conn, buffer)}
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
	replies *askmany.Inbox
	subject string
	seen    int
}

func (x *exchange) run(ctx context.Context, msg *nats.Msg, yield func(*nats.Msg, error) bool) (End, error) {
	defer x.replies.Close()
	if err := x.send(ctx, msg); err != nil {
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
			if !x.replies.Unbroken() {
				return EndError, stream.Lost("the connection to NATS broke or stalled before the sentinel")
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

func (x *exchange) send(ctx context.Context, msg *nats.Msg) error {
	switch {
	case x.invalid != "":
		return driver.Refuse(core.ErrInvalid, "%s", x.invalid)
	case ctx.Err() != nil:
		return core.AsError(ctx.Err())
	case msg != nil:
		x.subject = msg.Subject
	}
	if deadline, ok := ctx.Deadline(); ok {
		x.timeout = time.Until(deadline)
	}
	if x.stall >= x.timeout {
		x.stall = 0
	}
	x.replies.Ask(msg)
	return nil
}

// next returns a reply, or else how the request ended. Its timers run only while it waits.
func (x *exchange) next(ctx context.Context) (*nats.Msg, End, error) {
	deadline, hasDeadline := ctx.Deadline()
	limit, timeUp := x.timeout, EndDeadline
	if hasDeadline {
		limit = time.Until(deadline)
	}
	if x.seen > 0 && x.stall > 0 && (hasDeadline || x.stall < limit) {
		limit, timeUp = x.stall, EndStall
	}
	began := driver.Now()
	reply, err := x.replies.Next(limit)
	x.timeout -= driver.Now() - began
	_, unsent := errors.AsType[*core.Error](err)
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return nil, EndError, ErrTruncated.Withf("%w", ctx.Err())
	case err == nil:
		return reply, "", nil
	case unsent:
		return nil, EndError, err
	case errors.Is(err, nats.ErrConnectionClosed):
		return nil, EndError, stream.ErrClosed
	case errors.Is(err, nats.ErrSlowConsumer):
		return nil, EndError, ErrTruncated.Withf("%w", err)
	case errors.Is(err, askmany.ErrQuiet) && timeUp == EndStall, hasDeadline && x.stalledBy(deadline):
		return nil, EndStall, x.shortfall(ErrStalled, false)
	}
	return nil, EndDeadline, x.shortfall(context.DeadlineExceeded, x.seen == 0 || x.stall > 0)
}

// stalledBy reports whether the replies had stalled before a deadline that a slow loop has let pass.
func (x *exchange) stalledBy(deadline time.Time) bool {
	return x.seen > 0 && x.stall > 0 && driver.Now()+time.Until(deadline)-x.replies.LastReplyAt() >= x.stall
}

// shortfall returns the error, if any, of a request whose time has run out.
func (x *exchange) shortfall(cause error, anyway bool) error {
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
	switch status, number := statusOf(reply), reply.Header.Get(stream.HeaderChunk); {
	case natsconn.NoResponders(reply) && x.seen == 0:
		return driver.Refuse(core.ErrUnavailable, "%q: %w", x.subject, nats.ErrNoResponders)
	case natsconn.NoResponders(reply):
		return stream.Lost("%q: %w", x.subject, nats.ErrNoResponders)
	case status != "":
		return ErrTruncated.Withf("%q gave status %s", x.subject, status)
	case x.sentinel != nil && number != "" && number != strconv.Itoa(x.seen+1):
		return stream.MissingChunk(int64(x.seen + 1))
	}
	return nil
}
