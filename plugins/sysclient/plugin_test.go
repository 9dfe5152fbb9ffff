package sysclient_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/sysclient"
)

var systemUser = connect.Config{User: "sys", Password: "secret"}

func with(cfg sysclient.Config) patchbaytest.Setup {
	return func(h *core.Host) error {
		_, err := sysclient.New(h, cfg)
		return err
	}
}

func appHost(t *testing.T, s *patchbaytest.Server, name string, setup ...patchbaytest.Setup) *core.Host {
	return patchbaytest.Start(t, core.Config{Name: name, Conn: s.Connect(t, as("app"))}, setup...)
}

func TestEveryActionAnswers(t *testing.T) {
	t.Parallel()
	s := newServer(t, "server_name: solo")
	host := appHost(t, s, "monitor", with(sysclient.Config{NATS: systemUser, Timeout: wait}))
	require.Len(t, host.Routes(), 25)
	for _, route := range host.Routes() {
		pattern := route.Info().Pattern
		if strings.Contains(pattern, "own_") || strings.HasSuffix(pattern, "user") {
			continue // for ordinary accounts
		}
		var replies []sysclient.Reply[json.RawMessage]
		require.NoError(t, host.Act(t.Context(), pattern, map[string]any{"account": "APP", "acc": "APP", "name": "heap"}, &replies), pattern)
		assert.Equal(t, []string{"solo"}, names(replies), pattern)
	}
	require.ErrorIs(t, host.Act(t.Context(), "topic:sys,cmd:varz,server:other", nil, nil), sysclient.ErrNoServer)
	require.ErrorIs(t, host.Act(t.Context(), "topic:sys,cmd:connz,sort:colour", nil, nil), sysclient.ErrServer)
	require.ErrorIs(t, host.Act(t.Context(), "topic:sys,cmd:connz,limit:many", nil, nil), core.ErrInvalid)
}

func TestLocalUnlessExposed(t *testing.T) {
	t.Parallel()
	for _, expose := range []bool{false, true} {
		s := newServer(t, "")
		var here, there journal
		other := appHost(t, s, "other", there.listen)
		host := appHost(t, s, "monitor", with(sysclient.Config{NATS: systemUser, Expose: expose}), here.listen)
		s.Connect(t, as("app"), nats.Name("visitor"))
		here.await(t, sysclient.Event{Kind: sysclient.ClientConnected})
		require.NoError(t, host.Publish(t.Context(), "topic:sys,event:last", nil))
		there.await(t, sysclient.Event{Kind: "last"})

		err := other.Act(t.Context(), "topic:sys,cmd:varz", nil, nil, core.Timeout(map[bool]time.Duration{true: wait, false: wait / 100}[expose]))
		assert.Equal(t, expose, err == nil, err)
		if expose {
			there.await(t, sysclient.Event{Kind: sysclient.ClientConnected})
		} else {
			assert.Zero(t, there.count(sysclient.Event{Kind: sysclient.ClientConnected}))
		}
	}
}

func TestPartialAnswerIsInTheErrorsDetails(t *testing.T) {
	t.Parallel()
	center, cut := cabledLeaf(t)
	host := appHost(t, center, "monitor", with(sysclient.Config{NATS: systemUser, Watch: sysclient.WatchConfig{Disabled: true}}))
	cut()
	eventually(t, func() bool { return center.NumLeafNodes() == 0 })
	err := host.Act(t.Context(), "topic:sys,cmd:idz", nil, nil)
	require.ErrorIs(t, err, sysclient.ErrIncomplete)
	var replies []sysclient.Reply[sysclient.Identity]
	require.NoError(t, json.Unmarshal(core.AsError(err).Details, &replies))
	assert.Equal(t, []string{"hub"}, names(replies))
}

func TestChoiceOfConnection(t *testing.T) {
	t.Parallel()
	s := newServer(t, "")
	start := func(nc *nats.Conn, cfg sysclient.Config, system connect.System) (*core.Host, error) {
		host, err := core.New(core.Config{Conn: nc, Logger: patchbaytest.Logger(t)})
		require.NoError(t, err)
		if system != nil {
			require.NoError(t, core.Decorate(host, system))
		}
		require.NoError(t, with(cfg)(host))
		t.Cleanup(func() { assert.NoError(t, host.Stop(context.Background())) })
		return host, host.Start(t.Context())
	}
	_, err := start(nil, sysclient.Config{}, nil)
	require.ErrorContains(t, err, "no server to monitor")
	app := s.Connect(t, as("app"))
	_, err = start(app, sysclient.Config{}, nil)
	require.ErrorIs(t, err, sysclient.ErrNoSystemAccess)
	require.True(t, app.IsConnected(), "a borrowed connection stays open")

	_, err = start(s.Connect(t, as("sys")), sysclient.Config{}, nil)
	require.NoError(t, err)
	_, err = start(nil, sysclient.Config{NATS: connect.Config{URL: s.URL(), User: "sys", Password: "secret"}}, nil)
	require.NoError(t, err)

	opened := s.Connect(t, as("sys"))
	host, err := start(app, sysclient.Config{}, func(context.Context) (*nats.Conn, error) { return opened, nil })
	require.NoError(t, err)
	sys, _ := sysclient.From(host)
	_, err = sys.Varz(t.Context(), sysclient.Filter{})
	require.NoError(t, err)
	require.NoError(t, host.Stop(t.Context()))
	assert.True(t, opened.IsClosed())
	_, err = sys.Varz(t.Context(), sysclient.Filter{})
	require.ErrorIs(t, err, core.ErrUnavailable)
}

func TestCredentialsWithoutAURLGoOnlyToTheHostsServer(t *testing.T) {
	t.Parallel()
	s := newServer(t, "server_name: inside")
	nc, err := nats.Connect("", as("app"), nats.InProcessServer(s))
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	sys, _ := sysclient.From(patchbaytest.Start(t, core.Config{Conn: nc}, with(sysclient.Config{NATS: systemUser, Timeout: wait})))
	replies, err := sys.Idz(t.Context(), sysclient.Filter{})
	require.NoError(t, err)
	assert.Equal(t, []string{"inside"}, names(replies))

	alone, err := core.New(core.Config{Logger: patchbaytest.Logger(t)})
	require.NoError(t, err)
	require.NoError(t, with(sysclient.Config{NATS: systemUser})(alone))
	require.ErrorContains(t, alone.Start(t.Context()), "no server to monitor")
}
