package patchbaytest

import (
	"flag"
	"fmt"
	"net"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/internal/leaktest"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "12") // these tests mostly wait
	leaktest.Main(m)
}

func TestAPortIsHandedOutOnce(t *testing.T) {
	// Among 22,000 ports, 700 draws with no memory would all but surely repeat one.
	seen := map[int]bool{}
	for range 700 {
		seen[Port(t)] = true
	}
	assert.Len(t, seen, 700)
}

func TestARestartKeepsEveryPort(t *testing.T) {
	NeedsGoAPI(t)
	s := NewServer(t, Config(`websocket { listen: "127.0.0.1:-1", no_tls: true }`))
	url, websocket := s.URL(), s.WebsocketURL()
	s.Restart()
	assert.Equal(t, url, s.URL())
	assert.Equal(t, websocket, s.WebsocketURL())
}

func TestAFailedStartNamesItsCause(t *testing.T) {
	port := Port(t)
	taken, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	require.NoError(t, err)
	defer taken.Close()
	s := &Server{t: t, store: t.TempDir(), options: []ServerOption{Options(func(o *server.Options) { o.Port = port })}}
	defer s.Stop()
	assert.ErrorContains(t, s.start(), fmt.Sprint(port))
}

func TestOptionsReachTheServerHoweverItRuns(t *testing.T) {
	t.Parallel()
	s := NewServer(t, Config(`MOST: 7, max_connections: $MOST, authorization { users: [{user: a, password: b, permissions: {publish: ">"}}] }`),
		Options(func(o *server.Options) { o.ServerName, o.MaxPayload, o.JetStreamDomain = "named", 4096, "hub" }))
	s.Connect(t, nats.UserInfo("a", "b"))
	varz, err := s.Varz(nil)
	require.NoError(t, err)
	assert.Equal(t, []any{"named", 7, 4096, "hub", 1}, []any{s.Name(), varz.MaxConn, varz.MaxPayload, varz.JetStream.Config.Domain, s.NumClients()})
	assert.True(t, ServerIsAtLeast(t, varz.Version))
	assert.False(t, ServerIsAtLeast(t, "2.100"))
	s.Stop()
	assert.False(t, s.Running())
}

func TestAnOptionThatAProgramCannotTakeSkipsTheTest(t *testing.T) {
	t.Setenv(BinaryVariable, "never-run")
	var inner *testing.T
	t.Run("option", func(t *testing.T) {
		inner = t
		NewServer(t, Options(func(o *server.Options) { o.MaxConn = 7 }))
	})
	assert.True(t, inner.Skipped())
}
