package patchbaytest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Cluster is three servers with routes to each other.
type Cluster []*Server

// NewCluster starts a cluster, and waits for its routes and JetStream's leader.
// The options apply to each server.
func NewCluster(t testing.TB, options ...ServerOption) Cluster {
	t.Helper()
	return newCluster(t, options, loopback)
}

// NewLinkedCluster is NewCluster with all routes between the servers through one Link.
// Clients connect to the servers directly.
func NewLinkedCluster(t testing.TB, options ...ServerOption) (Cluster, *Link) {
	t.Helper()
	link := newLink(t)
	return newCluster(t, options, func(port int) string { return link.forward(t, loopback(port)) }), link
}

// newCluster starts servers that reach each other's route port at the address that entrance returns.
func newCluster(t testing.TB, options []ServerOption, entrance func(port int) string) Cluster {
	t.Helper()
	ports := []int{Port(t), Port(t), Port(t)}
	var entrances []string
	for _, port := range ports {
		entrances = append(entrances, entrance(port))
	}
	var c Cluster
	for i, port := range ports {
		c = append(c, newMember(t, options, func(o *server.Options) {
			o.Cluster.Name, o.Cluster.Host, o.Cluster.Port = fmt.Sprint("c", ports[0]), "127.0.0.1", port
			o.Cluster.Advertise = entrances[i]
			o.ServerName = fmt.Sprintf("%s-%d", o.Cluster.Name, i)
			o.Routes = server.RoutesFromStr("nats://" + strings.Join(entrances, ",nats://"))
		}))
	}
	// A new cluster of nats-server 2.10 now and then stays without a leader that knows all members. It is then begun afresh.
	for try := 0; try < 3 && !ServerIsAtLeast(t, "2.11"); try++ {
		for until := time.Now().Add(10 * time.Second); !hasLeader(c) && time.Now().Before(until); {
			time.Sleep(20 * time.Millisecond)
		}
		if hasLeader(c) {
			break
		}
		for _, s := range c {
			s.Stop()
			must(t, "emptying the server's store", os.RemoveAll(filepath.Join(s.store, server.JetStreamStoreDir)))
		}
		for _, s := range c {
			s.Restart()
		}
	}
	c.Wait(t)
	if os.Getenv(BinaryVariable) != "" && c[0].opts.JetStream {
		waitFor(t, "room for three replicas", func() bool { return canPlace(t.Context(), c[0].URL()) })
	}
	return c
}

// canPlace tries out what a program does not report: whether its leader has heard from every
// server how much room it has. It is true if the account that it gets cannot tell.
func canPlace(ctx context.Context, url string) bool {
	const noSuitablePeers jetstream.ErrorCode = 10005
	nc, err := nats.Connect(url)
	if err != nil {
		return true
	}
	defer nc.Close()
	js, _ := jetstream.New(nc) // it has no options that could be wrong
	if _, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: "PATCHBAYTEST_PROBE", Replicas: 3, Storage: jetstream.MemoryStorage}); err == nil {
		_ = js.DeleteStream(ctx, "PATCHBAYTEST_PROBE") // at worst an empty stream stays
	}
	refusal, refused := errors.AsType[*jetstream.APIError](err)
	return !refused || refusal.ErrorCode != noSuitablePeers
}

// Wait returns once the running servers have all their routes and, with JetStream, a leader.
func (c Cluster) Wait(t testing.TB) {
	t.Helper()
	up := slices.DeleteFunc(slices.Clone(c), func(s *Server) bool { return !s.Running() })
	// Each pair has a pool of routes, and one more for the system account.
	routes := (len(up) - 1) * (server.DEFAULT_ROUTE_POOL_SIZE + 1)
	waitFor(t, "the cluster's routes", func() bool {
		return !slices.ContainsFunc(up, func(s *Server) bool { return s.NumRoutes() < routes })
	})
	waitForLeader(t, up)
}

func waitForLeader(t testing.TB, up []*Server) {
	t.Helper()
	waitFor(t, "JetStream's leader", func() bool { return hasLeader(up) })
}

func hasLeader(up []*Server) bool {
	return slices.ContainsFunc(up, func(s *Server) bool {
		return !s.opts.JetStream || s.JetStreamIsLeader() && len(s.JetStreamClusterPeers()) >= len(up)
	})
}

// URL returns the servers' addresses, separated by commas.
func (c Cluster) URL() string {
	var urls []string
	for _, s := range c {
		urls = append(urls, s.URL())
	}
	return strings.Join(urls, ",")
}

// NoJetStream turns JetStream off, which makes a cluster start sooner.
func NoJetStream() ServerOption {
	return Options(func(o *server.Options) { o.JetStream = false })
}
