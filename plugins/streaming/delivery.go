package streaming

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/group"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/reader"
)

// Delivery describes the stored message that a handler has. Do not change its fields.
type Delivery struct {
	Subject  string
	Sequence uint64    // in its stream
	Time     time.Time // when it was stored
	Due      time.Time // as After or At set it; zero for any other message
	ID       string    // the publisher's, or a random one; "" if another client gave none
	Header   nats.Header
	// Deliveries counts how often the server has sent it, also to processes that stopped before they came to it.
	Deliveries int
	// Attempt counts the failures that were held against it, plus one.
	Attempt int
	// Replayed is set if it was a dead letter.
	Replayed bool

	attempt *reader.Attempt
}

// DeliveryFrom returns the message that a handler's context belongs to. It
// returns nil in any other context, and in a handler that a message is forwarded to.
func DeliveryFrom(ctx context.Context) *Delivery {
	a := reader.AttemptFrom(ctx)
	if a == nil {
		return nil
	}
	return &Delivery{
		Subject: a.Subject, Sequence: a.Sequence, Time: a.Time, Due: format.DueOf(a.Header), ID: a.MessageID, Header: a.Header,
		Deliveries: a.Deliveries, Attempt: a.Number, Replayed: a.Replayed, attempt: a,
	}
}

// Ack acknowledges the message, from any goroutine. It is for ManualAck:
// otherwise a handler's return does that. If the acknowledgement does not reach
// the server, the message comes again.
func (d *Delivery) Ack() error { return d.attempt.Ack() }

// Fail ends the attempt as if the handler had returned cause. It is for ManualAck.
func (d *Delivery) Fail(cause error) error {
	if cause == nil {
		cause = errors.New("the handler gave no reason")
	}
	return d.attempt.Fail(driver.Failure(cause, core.Hop{}))
}

// judge says whether another attempt could mend a failure. Only the outermost error can
// say that this message does not decode or validate, and none that has come from another route.
func judge(a *reader.Attempt, err error) group.Result {
	switch e := core.AsError(err); {
	case len(e.Hops) <= 1 && (e.Name == ErrParse.Name || e.Same(core.ErrInvalid) && !a.Decoded):
		return group.Unfit
	case errors.Is(err, ErrPermanent), e.NotRun && e.Same(core.ErrTooLarge):
		return group.Permanent
	}
	return group.Failed
}

// contextOf returns the metadata and the trace context that were stored with a message.
func contextOf(a *reader.Attempt) (meta driver.Meta, trace nats.Header, _ error) {
	if len(a.Header) == 0 {
		return "", nil, nil
	}
	if text := a.Header.Get(format.HeaderMeta); text != "" {
		values, err := format.DecodeMeta(text)
		if err != nil {
			return "", nil, err
		}
		meta = driver.NewMeta(values)
	}
	for _, key := range format.TraceHeaders {
		if value := a.Header.Get(key); value != "" {
			if trace == nil {
				trace = nats.Header{}
			}
			trace.Set(key, value)
		}
	}
	return meta, trace, nil
}

// deliver gives a message to one of the host's routes, and waits while that has no room.
func (s *Streams) deliver(m *driver.Message, a *reader.Attempt) (err error) {
	if m.Meta, m.Header, err = contextOf(a); err != nil {
		return err
	}
	a.Offered = driver.Now()
	m.Kind, m.Reach, m.Context, m.Deadline = core.KindDurable, driver.Actions|driver.LocalRoutes, a, a.Offered+a.TimeLimit()
	switch err := s.host.Driver().Deliver(*m).Err; {
	case err == nil:
		return nil
	case !err.NotRun || len(err.Hops) > 0:
		return err
	case err.Same(driver.ErrDeadlineExceeded):
		return reader.ErrBusy
	default: // the route has just been removed
		return reader.Unreachable{Err: ErrNoHandler.Withf("%w", err)}
	}
}

// serving wraps every route. It starts a stored message's attempt once its route
// has room, and keeps other callers from posing as a stored message.
func (s *Streams) serving(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		if !req.InProcess {
			if err := s.bridges.refuse(req); err != nil {
				return nil, err
			}
		}
		if req.Kind != core.KindDurable {
			return next(ctx, req)
		}
		a := reader.AttemptFrom(ctx)
		if a == nil || a.Running() {
			return next(ctx, req)
		}
		deadline, err := a.Begin()
		if err != nil {
			return nil, err
		}
		// The time that it waited for the route does not come off the handler's.
		if limit := a.TimeLimit(); deadline-limit-a.Offered > limit/100 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), limit)
			defer cancel()
			defer context.AfterFunc(a, cancel)()
		}
		return next(ctx, req)
	}
}
