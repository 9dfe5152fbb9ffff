// Package sockets shares listening sockets between the generations of a
// program, so that a reload neither closes a port nor loses a connection.
package sockets

import (
	"errors"
	"net"
	"slices"
	"sync"
	"time"
)

// Pool holds a program's sockets.
type Pool struct {
	mu      sync.Mutex
	changed *sync.Cond
	sockets []*socket
}

// NewPool returns a pool with no sockets.
func NewPool() *Pool {
	p := &Pool{}
	p.changed = sync.NewCond(&p.mu)
	return p
}

// socket alone accepts from its listener, and gives each connection to its
// oldest handle that has not retired.
type socket struct {
	net.Listener
	network, address string
	handles          []*handle
	next             *accepted
	done             chan struct{}
}

type accepted struct {
	conn net.Conn
	err  error
}

// Generation is one configuration's view of the pool.
type Generation struct {
	pool       *Pool
	retired    bool
	lastAccept time.Time
	unanswered map[*conn]time.Time
}

// Generation returns a new view. On a socket that an older one holds, it gets
// connections once that one retires or closes it.
func (p *Pool) Generation() *Generation {
	return &Generation{pool: p, unanswered: map[*conn]time.Time{}}
}

// Listen is net.Listen, except that it joins another generation's socket for the same address.
func (g *Generation) Listen(network, address string) (net.Listener, error) {
	p := g.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.sockets, func(s *socket) bool {
		return s.network == network && s.address == address && !slices.ContainsFunc(s.handles, g.owns)
	})
	if i < 0 {
		listener, err := net.Listen(network, address)
		if err != nil {
			return nil, err
		}
		i = len(p.sockets)
		p.sockets = append(p.sockets, &socket{Listener: listener, network: network, address: address, done: make(chan struct{})})
		go p.accept(p.sockets[i])
	}
	h := &handle{generation: g, socket: p.sockets[i]}
	h.socket.handles = append(h.socket.handles, h)
	return h, nil
}

func (g *Generation) owns(h *handle) bool { return h.generation == g }

func (p *Pool) accept(s *socket) {
	defer close(s.done)
	for open := true; open; {
		c, err := s.Accept()
		p.mu.Lock()
		s.next = &accepted{c, err}
		p.changed.Broadcast()
		for s.next != nil && len(s.handles) > 0 {
			p.changed.Wait()
		}
		if open = len(s.handles) > 0; s.next != nil && err == nil {
			_ = c.Close() // the port is closing
		}
		p.mu.Unlock()
	}
}

// Close closes whatever the generation has left open.
func (g *Generation) Close() error {
	var own []*handle
	g.pool.mu.Lock()
	for _, s := range g.pool.sockets {
		if i := slices.IndexFunc(s.handles, g.owns); i >= 0 {
			own = append(own, s.handles[i])
		}
	}
	g.pool.mu.Unlock()
	var errs []error
	for _, h := range own {
		errs = append(errs, h.Close())
	}
	return errors.Join(errs...)
}

type handle struct {
	generation *Generation
	socket     *socket
	closed     bool
}

func (h *handle) Addr() net.Addr { return h.socket.Addr() }

func (h *handle) hasTurn() bool {
	i := slices.IndexFunc(h.socket.handles, func(other *handle) bool { return !other.generation.retired })
	return h.socket.handles[max(i, 0)] == h
}

func (h *handle) Accept() (net.Conn, error) {
	p, s := h.generation.pool, h.socket
	p.mu.Lock()
	defer p.mu.Unlock()
	for !h.closed && (s.next == nil || !h.hasTurn()) {
		p.changed.Wait()
	}
	if h.closed {
		return nil, &net.OpError{Op: "accept", Net: s.network, Addr: s.Addr(), Err: net.ErrClosed}
	}
	next := s.next
	s.next = nil
	p.changed.Broadcast()
	return h.generation.track(next.conn), next.err
}

func (h *handle) Close() error {
	p, s := h.generation.pool, h.socket
	p.mu.Lock()
	wasClosed := h.closed
	h.closed = true
	s.handles = slices.DeleteFunc(s.handles, func(other *handle) bool { return other == h })
	p.changed.Broadcast()
	if wasClosed || len(s.handles) > 0 {
		p.mu.Unlock()
		return nil
	}
	p.sockets = slices.DeleteFunc(p.sockets, func(other *socket) bool { return other == s })
	err := s.Close()
	p.mu.Unlock()
	<-s.done
	return err
}
