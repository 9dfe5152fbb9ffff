package embedded_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/embedded"
)

func TestLeafNode(t *testing.T) {
	address := freeAddress(t)
	hub := patchbaytest.NewServer(t, patchbaytest.Config("jetstream { domain: hub }\nleafnodes { listen: "+address+" }"))
	s := start(t, embedded.Config{LinkWait: wait}, `leafnodes { remotes: [{url: "nats://`+address+`"}] }`)
	assert.Equal(t, 1, s.NATS().NumLeafNodes(), "the start waits for the link")
	assert.Empty(t, s.URL())

	edge := hostOn(t, s, "edge", addPing)
	awaitPong(t, hub.Host(t, "caller"))
	js, err := jetstream.NewWithDomain(edge.Conn(), "hub")
	require.NoError(t, err)
	assert.Eventually(t, func() bool {
		info, err := js.AccountInfo(t.Context())
		return err == nil && info.Domain == "hub"
	}, wait, tick)
}

func TestLeafNodeStartsWithoutItsHub(t *testing.T) {
	address := freeAddress(t)
	s := start(t, embedded.Config{LinkWait: time.Millisecond}, `leafnodes { remotes: [{url: "nats://`+address+`"}] }`)
	hostOn(t, s, "edge", addPing)
	awaitPong(t, patchbaytest.NewServer(t, patchbaytest.Config("leafnodes { listen: "+address+" }")).Host(t, "caller"))
}

func TestJoiningACluster(t *testing.T) {
	peer := patchbaytest.NewServer(t, patchbaytest.Config(`cluster { name: c, listen: "127.0.0.1:-1" }`), patchbaytest.NoJetStream())
	s := start(t, embedded.Config{LinkWait: wait}, fmt.Sprintf(`cluster { name: c, listen: "127.0.0.1:-1", routes: ["nats://%s"] }`, peer.ClusterAddr()))
	assert.Positive(t, s.NATS().NumRoutes())
	assert.False(t, s.NATS().JetStreamEnabled(), "the file does not ask for it")
	hostOn(t, s, "member", addPing)
	awaitPong(t, peer.Host(t, "caller"))
}

func TestJetStreamCluster(t *testing.T) {
	addresses := []string{freeAddress(t), freeAddress(t), freeAddress(t)}
	var last *embedded.Server
	for i, linkWait := range []time.Duration{time.Millisecond, time.Millisecond, wait} {
		last = start(t, embedded.Config{LinkWait: linkWait}, fmt.Sprintf(`
			server_name: n%d
			jetstream {}
			cluster { name: c, listen: %q, routes: ["nats://%s", "nats://%s"] }`, i, addresses[i], addresses[(i+1)%3], addresses[(i+2)%3]))
	}
	info, err := last.NATS().Jsz(nil)
	require.NoError(t, err)
	assert.NotEmpty(t, info.Meta.Leader, "the start waits for a leader")
	assert.Eventually(t, func() bool {
		_, err := publish(t, last, 3)
		return err == nil
	}, 2*wait, 20*tick)
}
