package askmany_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/askmany"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const patience = 30 * time.Second

// newServer has a responder that answers each request on "echo" three times.
func newServer(t *testing.T, options ...patchbaytest.ServerOption) *patchbaytest.Server {
	t.Parallel()
	s := patchbaytest.NewServer(t, append(options, patchbaytest.NoJetStream())...)
	nc := s.Connect(t)
	_, err := nc.Subscribe("echo", func(msg *nats.Msg) {
		for range 3 {
			_ = msg.Respond(msg.Data) // the test may be over, and the connection closed
		}
	})
	require.NoError(t, err)
	require.NoError(t, nc.Flush())
	return s
}

func TestRepliesNameTheirRequest(t *testing.T) {
	nc := newServer(t).Connect(t)
	inbox := askmany.Open(t.Context(), nc, 0)
	want, got := map[string]string{}, map[string]string{}
	for _, word := range []string{"a", "b"} {
		want[inbox.Ask(&nats.Msg{Subject: "echo", Data: []byte(word)})] = word + word + word
	}
	for range 6 {
		reply, err := inbox.Next(patience)
		require.NoError(t, err)
		got[reply.Subject] += string(reply.Data)
	}
	assert.Equal(t, want, got)
	_, err := inbox.Next(time.Millisecond)
	require.ErrorIs(t, err, askmany.ErrQuiet)
	assert.True(t, inbox.Unbroken())
	inbox.Close()
	assert.Zero(t, nc.NumSubscriptions())

	answers, err := ping(t.Context(), nc)
	require.NoError(t, err)
	assert.Empty(t, answers)
}

func TestAFullBufferIsAnError(t *testing.T) {
	inbox := askmany.Open(t.Context(), newServer(t).Connect(t), 1000)
	defer inbox.Close()
	inbox.Ask(&nats.Msg{Subject: "echo", Data: make([]byte, 1000)})
	_, err := inbox.Next(patience)
	require.ErrorIs(t, err, nats.ErrSlowConsumer)
}

func TestADenialIsReportedWithoutWaitingItOut(t *testing.T) {
	s := newServer(t, patchbaytest.Config(`no_auth_user: all
		authorization { users = [{user: all, password: p}
			{user: mute, password: p, permissions: {publish: {deny: ">"}}}
			{user: deaf, password: p, permissions: {subscribe: {deny: ">"}}}]}`))
	for _, user := range []string{"mute", "deaf"} {
		nc := s.Connect(t, nats.UserInfo(user, "p"))
		inbox := askmany.Open(t.Context(), nc, 0)
		inbox.Ask(&nats.Msg{Subject: "echo"})
		_, err := inbox.Next(patience)
		inbox.Close()
		require.ErrorIs(t, err, core.ErrForbidden)
		assert.True(t, natsconn.IsDenied(err))
		_, err = ping(t.Context(), nc)
		require.ErrorIs(t, err, core.ErrForbidden, "a denied question is not an empty answer")
	}
}

func TestAReconnectShows(t *testing.T) {
	nc := newServer(t).Connect(t)
	inbox := askmany.Open(t.Context(), nc, 0)
	defer inbox.Close()
	inbox.Ask(&nats.Msg{Subject: "echo"})
	_, err := inbox.Next(patience)
	require.NoError(t, err)
	require.NoError(t, nc.ForceReconnect())
	require.Eventually(t, func() bool { return nc.Stats().Reconnects > 0 }, patience, time.Millisecond)
	assert.False(t, inbox.Unbroken())
}

func TestAStalledConnectionHoldsNobodyAndSendsNothingLate(t *testing.T) {
	s := newServer(t)
	link, other := s.Link(t), s.Connect(t)
	asked, err := other.SubscribeSync("$SRV.PING")
	require.NoError(t, err)
	require.NoError(t, other.Flush())
	nc := link.Connect(t)
	link.Stall(t, nc)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	_, err = ping(ctx, nc)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	link.Heal()
	require.NoError(t, nc.Publish("$SRV.PING", []byte("later")))
	first, err := asked.NextMsg(patience)
	require.NoError(t, err)
	assert.Equal(t, "later", string(first.Data))
}
