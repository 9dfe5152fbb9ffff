package connect_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func TestOnlyAConnectionWithAnotherServerLeavesALameDuck(t *testing.T) {
	t.Parallel()
	duck := patchbaytest.NewServer(t, patchbaytest.NoJetStream(), patchbaytest.Options(func(o *server.Options) {
		o.LameDuckGracePeriod, o.LameDuckDuration = time.Hour, 2*time.Hour
	}))
	other := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	dial := func(urls string) *nats.Conn {
		nc, err := connect.Dial(t.Context(), connect.Config{URL: urls}, slog.New(slog.DiscardHandler), nats.DontRandomize())
		require.NoError(t, err)
		t.Cleanup(nc.Close)
		return nc
	}
	leaves, stays := dial(duck.URL()+","+other.URL()), dial(duck.URL())
	go duck.LameDuckShutdown()
	require.Eventually(t, func() bool { return leaves.ConnectedServerId() == other.ID() }, 30*time.Second, 5*time.Millisecond)
	require.Never(t, func() bool { return !stays.IsConnected() }, time.Second, 50*time.Millisecond)
}
