package sockets

import (
	"context"
	"net"
	"sync"
	"time"
)

const (
	// answerTime is how long a new connection may take to get its first answer.
	answerTime = 2 * time.Second
	// handshakeTime is for a request that follows a first answer, as after a TLS handshake.
	handshakeTime = 100 * time.Millisecond
)

// Yield passes new connections to the next generation.
func (g *Generation) Yield() {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	g.retired = true
	g.pool.changed.Broadcast()
}

// Retire yields, then waits until the connections
// that this generation has just accepted are answered. A server that shuts down, as
// net/http's does, drops a connection whose request it has not read yet.
func (g *Generation) Retire(ctx context.Context) {
	g.Yield()
	// A port that the next generation lacks keeps accepting, so the wait needs an end.
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	for !g.settled() {
		select {
		case <-ctx.Done():
			return
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func (g *Generation) settled() bool {
	g.pool.mu.Lock()
	defer g.pool.mu.Unlock()
	for _, since := range g.unanswered {
		if time.Since(since) < answerTime {
			return false
		}
	}
	return time.Since(g.lastAccept) >= handshakeTime
}

// conn tells its generation when it has first been written to or closed.
type conn struct {
	*net.TCPConn
	answered func()
}

func (g *Generation) track(accepted net.Conn) net.Conn {
	g.lastAccept = time.Now()
	tcp, ok := accepted.(*net.TCPConn)
	if !ok {
		return accepted
	}
	c := &conn{TCPConn: tcp}
	c.answered = sync.OnceFunc(func() {
		g.pool.mu.Lock()
		defer g.pool.mu.Unlock()
		delete(g.unanswered, c)
	})
	g.unanswered[c] = g.lastAccept
	return c
}

func (c *conn) Write(data []byte) (int, error) {
	c.answered()
	return c.TCPConn.Write(data)
}

func (c *conn) Close() error {
	c.answered()
	return c.TCPConn.Close()
}
