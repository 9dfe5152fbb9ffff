package main

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// poolSize is how many calls a replica works on at once, as if it had that many database connections.
const poolSize = 10

// system is what one run has started.
type system struct {
	url      string
	replicas []*replica
	ctx      context.Context // ends with the run
	cancel   context.CancelFunc
	cleanups []func()
}

func newSystem(url string, work []time.Duration) *system {
	s := &system{url: url}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	for _, d := range work {
		s.replicas = append(s.replicas, &replica{work: d, pool: make(chan struct{}, poolSize)})
	}
	return s
}

func (s *system) atClose(do func()) { s.cleanups = append(s.cleanups, do) }

func (s *system) close() {
	s.cancel()
	for _, do := range slices.Backward(s.cleanups) {
		do()
	}
}

// connect opens a connection that stalls while the gate is shut.
func (s *system) connect(g *gate) (*nats.Conn, error) {
	nc, err := nats.Connect(s.url, nats.SetCustomDialer(gatedDialer{g}), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	if err == nil {
		s.atClose(nc.Close)
	}
	return nc, err
}

// replica is the work behind one instance of a service, the same for every contender.
type replica struct {
	work              time.Duration
	pool              chan struct{}
	handlers, network gate
}

// handle waits for the pool for as long as ctx allows. Once begun, the work cannot be cut short.
func (r *replica) handle(ctx context.Context) error {
	select {
	case r.pool <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	r.handlers.pass()
	time.Sleep(r.work)
	<-r.pool
	return nil
}

// gate holds up all that passes it while it is shut.
type gate struct{ mu sync.RWMutex }

func (g *gate) shut() { g.mu.Lock() }
func (g *gate) open() { g.mu.Unlock() }

func (g *gate) pass() {
	g.mu.RLock()
	defer g.mu.RUnlock()
}

type gatedConn struct {
	net.Conn
	gate *gate
}

func (c gatedConn) Read(p []byte) (int, error) {
	defer c.gate.pass()
	return c.Conn.Read(p)
}

func (c gatedConn) Write(p []byte) (int, error) {
	c.gate.pass()
	return c.Conn.Write(p)
}

type gatedDialer struct{ gate *gate }

func (d gatedDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return gatedConn{conn, d.gate}, err
}

type gatedListener struct {
	net.Listener
	gate *gate
}

func (l gatedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return gatedConn{conn, l.gate}, err
}
