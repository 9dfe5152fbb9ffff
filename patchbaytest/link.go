package patchbaytest

import (
	"context"
	"net"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
)

// Link is a stretch of network that a test controls: a TCP proxy on loopback that
// can be delayed, throttled, frozen and cut. A new link adds no delay and has no limit.
// Its methods take effect at once, also on open connections, and are safe for concurrent use.
type Link struct {
	addr    string
	running sync.WaitGroup
	ended   context.Context // by the end of the test

	mu     sync.Mutex
	delay  time.Duration
	rate   int
	thawed chan struct{}   // closed unless the link is frozen
	intact context.Context // ends when the link is cut
	cut    context.CancelFunc
}

// NewLink returns a link that leads to an address, given as host:port or as a URL.
func NewLink(t testing.TB, to string) *Link {
	t.Helper()
	if u, err := url.Parse(to); err == nil && u.Host != "" {
		to = u.Host
	}
	l := newLink(t)
	l.addr = l.forward(t, to)
	return l
}

// Link returns a new link that leads to the server's port for clients.
func (s *Server) Link(t testing.TB) *Link {
	t.Helper()
	return NewLink(t, s.URL())
}

func newLink(t testing.TB) *Link {
	ended, end := context.WithCancel(context.Background())
	l := &Link{ended: ended, thawed: make(chan struct{})}
	close(l.thawed)
	l.intact, l.cut = context.WithCancel(ended)
	t.Cleanup(func() {
		end()
		l.running.Wait()
	})
	return l
}

// forward opens an entrance to the link that leads to an address, and returns the entrance's.
func (l *Link) forward(t testing.TB, to string) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, "opening the link", err)
	t.Cleanup(func() { _ = listener.Close() })
	l.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			l.running.Go(func() { l.carry(conn, to) })
		}
	})
	return listener.Addr().String()
}

// Delay holds everything for oneWay in each direction, so a round trip takes twice that.
func (l *Link) Delay(oneWay time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.delay = oneWay
}

// Throttle limits each direction of each connection. With 0 there is no limit.
func (l *Link) Throttle(bytesPerSecond int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.rate = bytesPerSecond
}

// Freeze passes nothing on until Heal, but keeps the connections open and loses nothing.
// To the other end, this looks like a process that hangs.
func (l *Link) Freeze() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.frozen() {
		l.thawed = make(chan struct{})
	}
}

// Cut closes the connections, loses what was on its way, and refuses new ones until Heal.
// To the other end, this looks like a process that was killed.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut()
}

// Heal ends Freeze and Cut. The delay and the throttle stay as they are.
func (l *Link) Heal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.frozen() {
		close(l.thawed)
	}
	if l.intact.Err() != nil {
		l.intact, l.cut = context.WithCancel(l.ended)
	}
}

func (l *Link) frozen() bool {
	select {
	case <-l.thawed:
		return false
	default:
		return true
	}
}

// Addr returns the host and port to dial. It is "" for a link between servers.
func (l *Link) Addr() string { return l.addr }

// URL returns Addr as the address of a NATS server.
func (l *Link) URL() string { return "nats://" + l.addr }

// Connect is Server.Connect through the link. The connection never moves to
// another server of a cluster, which would take it around the link.
func (l *Link) Connect(t testing.TB, options ...nats.Option) *nats.Conn {
	t.Helper()
	return connect(t, l.URL(), append([]nats.Option{nats.IgnoreDiscoveredServers()}, options...))
}

// Host is Server.Host through the link.
func (l *Link) Host(t testing.TB, name string, setup ...Setup) *core.Host {
	t.Helper()
	return Start(t, core.Config{Name: name, Conn: l.Connect(t)}, setup...)
}
