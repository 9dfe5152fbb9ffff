package sysclient_test

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/sysclient"
)

type event = sysclient.Event

// journal keeps the events that a host's listener gets.
type journal struct {
	mu     sync.Mutex
	events []event
}

func (j *journal) listen(h *core.Host) error {
	_, err := sysclient.Events.On(h, func(_ context.Context, e event) error {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.events = append(j.events, e)
		return nil
	})
	return err
}

// find returns the events that agree with the fields that want sets.
func (j *journal) find(want event) []event {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(j.events), func(e event) bool {
		fits := func(want, have string) bool { return cmp.Or(want, have) == have }
		return !fits(string(want.Kind), string(e.Kind)) || !fits(want.Server, e.Server) || !fits(want.Leaf, e.Leaf) ||
			!fits(want.Account, e.Account) || !fits(want.Stream, e.Stream) || !fits(want.Consumer, e.Consumer)
	})
}

func (j *journal) count(want event) int { return len(j.find(want)) }

func (j *journal) await(t *testing.T, want event) event {
	t.Helper()
	if !assert.Eventually(t, func() bool { return j.count(want) > 0 }, wait, 10*time.Millisecond) {
		t.Fatalf("no %+v among %+v", want, j.find(event{}))
	}
	return j.find(want)[0]
}

func watching(t *testing.T, s *patchbaytest.Server) *journal {
	j, own := &journal{}, systemUser
	own.URL = s.URL() // not one of the servers that the test stops
	own.ReconnectWait = 50 * time.Millisecond
	appHost(t, s, "monitor", j.listen, with(sysclient.Config{NATS: own, Watch: sysclient.WatchConfig{Interval: 150 * time.Millisecond}}))
	return j
}

func TestWatchClusterWithLeafCluster(t *testing.T) {
	t.Parallel()
	quickLameDuck := patchbaytest.Options(func(o *server.Options) {
		o.LameDuckDuration, o.LameDuckGracePeriod = 200*time.Millisecond, -time.Millisecond
	})
	hubs := patchbaytest.NewCluster(t, patchbaytest.NoJetStream(), patchbaytest.Config(accounts+hub), quickLameDuck)
	awaitServers(t, hubs[0], 3)
	j := watching(t, hubs[0])

	leafs := patchbaytest.NewCluster(t, patchbaytest.NoJetStream(), patchbaytest.Config(accounts+leafOf(leafAddress(t, hubs[1]))))
	for _, leaf := range leafs {
		j.await(t, event{Kind: sysclient.LeafConnected, Server: hubs[1].Name(), Leaf: leaf.Name(), Account: "APP"})
		j.await(t, event{Kind: sysclient.ServerJoined, Server: leaf.Name()})
	}
	awaitServers(t, hubs[0], 6)

	leafs[2].Stop()
	j.await(t, event{Kind: sysclient.ServerGone, Server: leafs[2].Name()})
	j.await(t, event{Kind: sysclient.LeafLost, Server: hubs[1].Name(), Leaf: leafs[2].Name(), Account: "APP"})

	hubs[2].LameDuckShutdown()
	j.await(t, event{Kind: sysclient.ServerLameDuck, Server: hubs[2].Name()})
	j.await(t, event{Kind: sysclient.ServerGone, Server: hubs[2].Name()})
	hubs[2].Restart()
	assert.Equal(t, hubs[2].ID(), j.await(t, event{Kind: sysclient.ServerRecovered, Server: hubs[2].Name()}).ServerID)
	assert.Equal(t, 2, j.count(event{Kind: sysclient.ServerGone}))
	assert.Equal(t, 3, j.count(event{Kind: sysclient.ServerJoined}))

	// The hub takes its links with it, and says nothing of them.
	hubs[1].Stop()
	j.await(t, event{Kind: sysclient.LeafLost, Server: hubs[1].Name(), Leaf: leafs[0].Name()})
	assert.Equal(t, "no answer", j.await(t, event{Kind: sysclient.ServerGone, Server: leafs[0].Name()}).Reason)
}

func TestWatchReplicas(t *testing.T) {
	patchbaytest.NeedsServer(t, "2.15", "streams without a leader in HEALTHZ")
	t.Parallel()
	cluster := patchbaytest.NewCluster(t, patchbaytest.Config(accounts))
	leader := slices.IndexFunc(cluster, func(s *patchbaytest.Server) bool { return s.JetStreamIsLeader() })
	js, err := jetstream.New(cluster[leader].Connect(t, as("app")))
	require.NoError(t, err)

	// Groups of two lose their quorum with the victim; the stream of three does not.
	wide, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "WIDE", Replicas: 3})
	require.NoError(t, err)
	// A stream's servers are chosen by their load, and may be the same each time, so the victim follows the choice.
	var victim *patchbaytest.Server
	eventually(t, func() bool {
		_ = js.DeleteStream(t.Context(), "PAIR")
		s, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "PAIR", Replicas: 2})
		if err != nil {
			return false
		}
		victim = cluster[slices.IndexFunc(cluster, func(m *patchbaytest.Server) bool { return m.Name() == s.CachedInfo().Cluster.Leader })]
		return victim != cluster[leader]
	})
	eventually(t, func() bool {
		_ = wide.DeleteConsumer(t.Context(), "PAIR")
		c, err := wide.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "PAIR", Replicas: 2})
		return err == nil && c.CachedInfo().Cluster.Leader == victim.Name()
	})
	j := watching(t, cluster[leader])
	victim.Stop()
	stream := j.await(t, event{Kind: sysclient.StreamNotCurrent, Account: "APP", Stream: "PAIR"})
	consumer := j.await(t, event{Kind: sysclient.ConsumerNotCurrent, Stream: "WIDE", Consumer: "PAIR"})
	j.await(t, event{Kind: sysclient.ServerUnhealthy, Server: stream.Server})
	victim.Restart()
	j.await(t, event{Kind: sysclient.StreamCurrent, Server: stream.Server, Stream: "PAIR"})
	j.await(t, event{Kind: sysclient.ConsumerCurrent, Server: consumer.Server, Consumer: "PAIR"})
	j.await(t, event{Kind: sysclient.ServerRecovered, Server: stream.Server})
}

// spoil makes a lone server's health check fail for a stream, until mend is called.
func spoil(t *testing.T, s *patchbaytest.Server, stream string) (mend func()) {
	dir := filepath.Join(s.StoreDir(), "APP", "streams", stream)
	require.NoError(t, os.MkdirAll(dir, 0o750))
	return func() { require.NoError(t, os.Remove(dir)) }
}

func TestWatchOneServer(t *testing.T) {
	t.Parallel()
	s := newServer(t, "server_name: solo")
	mend := spoil(t, s, "BROKEN")
	j := watching(t, s)
	assert.Contains(t, j.await(t, event{Kind: sysclient.ServerUnhealthy}).Reason, "BROKEN")
	j.await(t, event{Kind: sysclient.StreamNotCurrent, Stream: "BROKEN"})
	mend()
	j.await(t, event{Kind: sysclient.StreamCurrent, Stream: "BROKEN"})
	j.await(t, event{Kind: sysclient.ServerRecovered})

	_, err := nats.Connect(s.URL(), nats.UserInfo("app", "wrong"))
	require.Error(t, err)
	assert.Equal(t, "app", j.await(t, event{Kind: sysclient.AuthFailed}).Client.User)
	s.Connect(t, as("app"), nats.Name("visitor")).Close()
	for _, kind := range []event{{Kind: sysclient.ClientConnected, Account: "APP"}, {Kind: sysclient.ClientLost}} {
		eventually(t, func() bool { // the server may report the monitor's own connection too
			return slices.ContainsFunc(j.find(kind), func(e event) bool { return e.Client.Name == "visitor" })
		})
	}
	assert.Equal(t, 1, j.count(event{Kind: sysclient.ServerUnhealthy}), "a state is reported once")

	s.Stop()
	j.await(t, event{Kind: sysclient.MonitorLost})
	s.Restart()
	j.await(t, event{Kind: sysclient.MonitorRestored})
	j.await(t, event{Kind: sysclient.ServerGone, Server: "solo"})
	eventually(t, func() bool { return j.count(event{Kind: sysclient.ServerRecovered}) == 2 })
}
