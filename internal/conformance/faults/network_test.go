package faults

import (
	"flag"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

var all = flag.Bool("all", false, "run each fault on every network")

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "24") // these tests mostly wait
	leaktest.Main(m)
}

const (
	patience = 30 * time.Second
	ms       = time.Millisecond
)

type layout string

const oneServer, cluster, leaf, gateway layout = "server", "cluster", "leaf", "gateway"

// shape describes a network.
type shape struct {
	layout layout
	delay  time.Duration // one way, between services and callers
	spied  bool          // something subscribes to >
}

// eachShape runs a test on the usual network, or with -all on every one.
func eachShape(t *testing.T, usual shape, test func(*testing.T, shape)) {
	t.Parallel()
	for _, layout := range []layout{oneServer, cluster, leaf, gateway} {
		for _, delay := range []time.Duration{0, 20 * ms, 100 * ms} {
			for _, spied := range []bool{false, true} {
				if s := (shape{layout, delay, spied}); *all || s == usual {
					t.Run(fmt.Sprintf("%s,%v,spied=%t", layout, delay, spied), func(t *testing.T) {
						t.Parallel()
						test(t, s)
					})
				}
			}
		}
	}
}

// network has two sides with a delay between them. Services are near, and callers far.
type network struct {
	*testing.T
	shape
	near, far       *patchbaytest.Server
	link            *patchbaytest.Link // between them
	nearURL, farURL string
	jetStreamPrefix string
	probe           *nats.Conn
}

func (s shape) start(t *testing.T, options ...patchbaytest.ServerOption) *network {
	if s.spied {
		patchbaytest.NeedsServer(t, "2.11", "message traces, which see past a subscriber to >")
	}
	n := &network{T: t, shape: s}
	switch s.layout {
	case oneServer:
		n.near = patchbaytest.NewServer(t, options...)
		n.far, n.link = n.near, n.near.Link(t)
	case cluster:
		var c patchbaytest.Cluster
		c, n.link = patchbaytest.NewLinkedCluster(t, options...)
		n.near, n.far = c[0], c[1]
	case leaf:
		p := patchbaytest.NewLeaf(t, append(slices.Clip(options), patchbaytest.Options(func(o *server.Options) {
			if isHub := o.LeafNode.Port != 0; isHub && o.JetStream {
				o.JetStreamDomain, n.jetStreamPrefix = "hub", "$JS.hub.API"
			}
		}))...)
		n.near, n.far, n.link = p.Near, p.Far, p.Link
	case gateway:
		p := patchbaytest.NewSupercluster(t, options...)
		n.near, n.far, n.link = p.Near, p.Far, p.Link
	}
	if n.nearURL, n.farURL = n.near.URL(), n.far.URL(); s.layout == oneServer {
		n.farURL = n.link.URL()
	}
	n.link.Delay(s.delay)

	echo := n.near.Connect(t)
	n.subscribe(echo, "echo", func(m *nats.Msg) { _ = m.Respond(nil) })
	n.probe = n.dial(n.farURL).Conn
	if s.spied {
		n.subscribe(echo, ">", func(*nats.Msg) {})
		n.subscribe(n.far.Connect(t), ">", func(*nats.Msg) {})
	}
	n.settle()
	return n
}

func (n *network) subscribe(nc *nats.Conn, subject string, handle nats.MsgHandler) {
	_, err := nc.Subscribe(subject, handle)
	require.NoError(n, err)
	require.NoError(n, nc.Flush())
}

// settle returns once each side knows of the subscriptions that the other's server has now.
func (n *network) settle() {
	n.Helper()
	for range 2 { // a gateway has a connection for each direction
		n.eventually("an echo", func() bool {
			_, err := n.probe.Request("echo", nil, time.Second)
			return err == nil
		})
	}
}

func (n *network) eventually(what string, condition func() bool) {
	n.Helper()
	require.Eventually(n, condition, patience, 5*ms, "waiting for "+what)
}

// dial connects as a program does, to the first of the URLs that works.
func (n *network) dial(urls string, options ...nats.Option) *connect.Connection {
	n.Helper()
	cfg := connect.Config{URL: urls}
	nc, err := connect.Dial(n.Context(), cfg, slog.New(slog.DiscardHandler), append(options, nats.DontRandomize())...)
	require.NoError(n, err)
	n.Cleanup(nc.Close)
	return connect.Borrow(nc, cfg)
}

func (n *network) host(name string, conn *connect.Connection, setup ...patchbaytest.Setup) *core.Host {
	n.Helper()
	cfg := core.Config{Name: name, Conn: conn.Conn, JetStreamPrefix: n.jetStreamPrefix}
	return patchbaytest.Start(n, cfg, append(setup, conn.Decorate)...)
}

// linked is a host on a link of its own, which stands for its process.
type linked struct {
	*core.Host
	link *patchbaytest.Link
}

func (n *network) linkedHost(name, url string, setup ...patchbaytest.Setup) linked {
	n.Helper()
	link := patchbaytest.NewLink(n, url)
	h := linked{n.host(name, n.dial(link.URL(), nats.IgnoreDiscoveredServers()), setup...), link}
	n.Cleanup(link.Heal)
	return h
}

// stop ends a host as its program would.
func (n *network) stop(h *core.Host) {
	n.Helper()
	require.NoError(n, h.Stop(n.Context()))
	h.Conn().Close()
}

// kill lets the host say no goodbye, and returns once both sides' servers know that it has gone.
func (n *network) kill(h linked) {
	n.Helper()
	clients := n.near.NumClients()
	h.link.Cut()
	n.eventually("the server to notice", func() bool { return n.near.NumClients() < clients })
	h.Conn().Close()
	n.settle()
}
