package sysclient

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/askmany"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/natsconn"
)

// inbox collects the servers' answers to a query, and explains their absence.
type inbox struct{ *askmany.Inbox }

func (c *Client) openInbox(ctx context.Context) (inbox, error) {
	nc, err := c.connection()
	if err != nil {
		return inbox{}, err
	}
	return inbox{askmany.Open(ctx, nc, 0)}, nil
}

// ask sends a request, and returns the subject that its answers arrive on.
func (in inbox) ask(subject string, body []byte) string {
	return in.Ask(&nats.Msg{Subject: subject, Data: body})
}

// next returns an answer, or nil once the wait or the query's context is over.
func (in inbox) next(wait time.Duration) (*nats.Msg, error) {
	msg, err := in.Next(wait)
	switch {
	case errors.Is(err, askmany.ErrQuiet), errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return nil, nil
	case errors.Is(err, nats.ErrConnectionClosed), errors.Is(err, nats.ErrSlowConsumer):
		return nil, core.ErrUnavailable.Withf("%w", err)
	}
	return msg, asNoAccess(err)
}

func asNoAccess(err error) error {
	if denied, ok := errors.AsType[*natsconn.Denied](err); ok {
		return ErrNoSystemAccess.Withf("%w", denied)
	}
	return err
}

// denial returns the denial of another query on the connection, which may have hidden this one's.
func (in inbox) denial() error {
	if denied := in.LastDenial(); denied != nil && strings.HasPrefix(denied.Subject, "$SYS.") {
		return asNoAccess(denied)
	}
	return nil
}

// silence explains why nothing at all has arrived.
func (in inbox) silence(ctx context.Context) error {
	if denied := in.denial(); denied != nil {
		return denied
	}
	if ctx.Err() != nil {
		return fmt.Errorf("no server answered: %w", ctx.Err())
	}
	return core.ErrUnavailable.Withf("no server answered in time: they are overloaded or out of reach, or this is not the system account")
}
