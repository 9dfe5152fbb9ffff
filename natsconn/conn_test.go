package natsconn_test

import (
	"errors"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

// restricted returns a connection that may publish only to "open", and subscribe only to inboxes.
func restricted(t *testing.T) *natsconn.Conn {
	server := patchbaytest.NewServer(t, patchbaytest.NoJetStream(),
		patchbaytest.Config(`authorization { users = [{user: u, password: p, permissions: {publish: ["open"], subscribe: ["_INBOX.>"]}}] }`))
	return &natsconn.Conn{Conn: server.Connect(t, nats.UserInfo("u", "p"), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))}
}

// CheckEach asks about a subject with such a reply subject, at any time.
func TestARefusedReplySubjectDoesNotHideADenial(t *testing.T) {
	c, tries := restricted(t), 0
	err := c.Check(t.Context(), func() error {
		if tries++; tries == 1 {
			return errors.Join(c.Publish("closed", nil), c.PublishRequest("open", "_R_.probe", nil))
		}
		return c.Publish("closed", nil)
	}, "closed")
	denied, ok := errors.AsType[*natsconn.Denied](err)
	require.True(t, ok, "%v", err)
	assert.Equal(t, "closed", denied.Subject)
}
