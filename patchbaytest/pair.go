package patchbaytest

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// Pair is two servers that reach each other only through a Link.
type Pair struct {
	Near, Far *Server
	Link      *Link

	joined func(*Server) bool
}

// NewLeaf starts a hub, Near, and a leaf node, Far, and waits until they are joined in
// the global account. Each has a JetStream of its own. The options apply to both.
func NewLeaf(t testing.TB, options ...ServerOption) *Pair {
	t.Helper()
	p := &Pair{Link: newLink(t), joined: func(s *Server) bool { return s.NumLeafNodes() > 0 }}
	port := Port(t)
	entrance := p.Link.forward(t, loopback(port))
	p.Near = newMember(t, options, func(o *server.Options) {
		o.ServerName = fmt.Sprint("hub-", port)
		o.LeafNode.Host, o.LeafNode.Port, o.LeafNode.Advertise = "127.0.0.1", port, entrance
	})
	p.Far = newMember(t, options, func(o *server.Options) {
		o.ServerName = fmt.Sprint("leaf-", port)
		o.LeafNode.Remotes = []*server.RemoteLeafOpts{{URLs: server.RoutesFromStr("nats://" + entrance)}}
		o.LeafNode.ReconnectInterval = 50 * time.Millisecond
	})
	p.Wait(t)
	return p
}

// NewSupercluster starts two clusters of one server each, and waits for the gateways
// between them. They share one JetStream, which needs both. The options apply to both.
func NewSupercluster(t testing.TB, options ...ServerOption) *Pair {
	t.Helper()
	p := &Pair{Link: newLink(t), joined: func(s *Server) bool { return s.NumOutboundGateways() > 0 }}
	names, ports := []string{"near", "far"}, []int{Port(t), Port(t)}
	entrances := []string{p.Link.forward(t, loopback(ports[0])), p.Link.forward(t, loopback(ports[1]))}
	member := func(own, other int) *Server {
		route := Port(t)
		return newMember(t, options, func(o *server.Options) {
			o.ServerName = fmt.Sprint(names[own], "-", ports[own])
			// JetStream refuses a cluster that lists no route, so it lists itself.
			o.Cluster.Name, o.Cluster.Host, o.Cluster.Port = names[own], "127.0.0.1", route
			o.Routes = server.RoutesFromStr("nats://" + loopback(route))
			o.Gateway.Name, o.Gateway.Host, o.Gateway.Port, o.Gateway.Advertise = names[own], "127.0.0.1", ports[own], entrances[own]
			o.Gateway.Gateways = []*server.RemoteGatewayOpts{{Name: names[other], URLs: server.RoutesFromStr("nats://" + entrances[other])}}
		})
	}
	p.Near, p.Far = member(0, 1), member(1, 0)
	p.Wait(t)
	return p
}

// Wait returns once the servers are joined, as after Link.Heal or a restart.
func (p *Pair) Wait(t testing.TB) {
	t.Helper()
	waitFor(t, "the servers to join", func() bool { return p.joined(p.Near) && p.joined(p.Far) })
	if p.Near.opts.Gateway.Port != 0 {
		waitForLeader(t, []*Server{p.Near, p.Far})
	}
}

// newMember starts a server of a layout. The test's options come last, so that they win.
func newMember(t testing.TB, options []ServerOption, place func(*server.Options)) *Server {
	t.Helper()
	return NewServer(t, append([]ServerOption{Options(place)}, options...)...)
}

func loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }
