package sysclient

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
)

// mailbox hands the messages of some subscriptions to one goroutine.
type mailbox struct {
	nc     *nats.Conn
	in     chan *nats.Msg
	closed chan struct{}
	subs   []*nats.Subscription
	before error // the connection's last error when it opened
}

func (c *Client) openMailbox() (*mailbox, error) {
	nc, err := c.connection()
	if err != nil {
		return nil, err
	}
	return &mailbox{nc: nc, in: make(chan *nats.Msg), closed: make(chan struct{}), before: nc.LastError()}, nil
}

func (m *mailbox) subscribe(subject string) (*nats.Subscription, error) {
	sub, err := m.nc.Subscribe(subject, func(msg *nats.Msg) {
		select {
		case m.in <- msg:
		case <-m.closed:
		}
	})
	if err != nil {
		return nil, core.ErrUnavailable.Withf("subscribing to %s: %w", subject, err)
	}
	m.subs = append(m.subs, sub)
	return sub, nil
}

// ask sends a request, and returns the subject that its answers arrive on.
func (m *mailbox) ask(subject string, body []byte) (string, error) {
	sub, err := m.subscribe(m.nc.NewInbox())
	if err != nil {
		return "", err
	}
	// There is one answer for each server, of any size.
	if err := errors.Join(sub.SetPendingLimits(-1, -1), m.nc.PublishRequest(subject, sub.Subject, body)); err != nil {
		return "", core.ErrUnavailable.Withf("asking %s: %w", subject, err)
	}
	return sub.Subject, nil
}

func (m *mailbox) close() {
	close(m.closed)
	for _, sub := range m.subs {
		_ = sub.Unsubscribe() // fails only on a closed connection
	}
}

// denial returns the permission that the server has refused since the mailbox opened, if any.
func (m *mailbox) denial() error {
	err := m.nc.LastError()
	if errors.Is(err, m.before) || !errors.Is(err, nats.ErrPermissionViolation) {
		return nil
	}
	if text := err.Error(); !strings.Contains(text, `"$SYS.`) && !strings.Contains(text, m.subs[0].Subject) {
		return nil // about someone else who shares the connection
	}
	return ErrNoSystemAccess.Withf("%w", err)
}

// silence explains why nothing at all has arrived.
func (m *mailbox) silence(ctx context.Context) error {
	switch denied := m.denial(); {
	case denied != nil:
		return denied
	case ctx.Err() != nil:
		return fmt.Errorf("no server answered: %w", ctx.Err())
	case !m.nc.IsConnected():
		return core.ErrUnavailable.Withf("the system connection is %s", m.nc.Status())
	}
	return core.ErrUnavailable.Withf("no server answered in time: they are overloaded, or this is not the system account")
}

func isNoResponders(msg *nats.Msg) bool {
	return len(msg.Data) == 0 && msg.Header.Get("Status") == "503"
}
