package patchbaytest

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// ends returns a link and the two ends of a connection through it.
func ends(t *testing.T) (l *Link, near, far net.Conn) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	l = NewLink(t, listener.Addr().String())
	near, err = net.Dial("tcp", l.Addr())
	require.NoError(t, err)
	far, err = listener.Accept()
	require.NoError(t, err)
	for _, conn := range []net.Conn{near, far} {
		require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
		t.Cleanup(func() { conn.Close() })
	}
	return l, near, far
}

// pass sends size random bytes, checks what arrives, and returns how long that took.
func pass(t *testing.T, from, to net.Conn, size int) time.Duration {
	sent, got := make([]byte, size), make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	began := time.Now()
	go func() { _, _ = from.Write(sent) }()
	_, err := io.ReadFull(to, got)
	require.NoError(t, err)
	require.True(t, bytes.Equal(sent, got))
	return time.Since(began)
}

func TestALinkDelaysBothDirections(t *testing.T) {
	l, near, far := ends(t)
	l.Delay(100 * time.Millisecond)
	assert.GreaterOrEqual(t, pass(t, near, far, 1), 100*time.Millisecond)
	assert.GreaterOrEqual(t, pass(t, far, near, 1), 100*time.Millisecond)
	assert.GreaterOrEqual(t, pass(t, far, near, 2*window+1), 300*time.Millisecond)
}

func TestALinkThrottlesBothDirections(t *testing.T) {
	l, near, far := ends(t)
	l.Throttle(1_000_000)
	assert.GreaterOrEqual(t, pass(t, near, far, 300_000), 280*time.Millisecond)
	assert.GreaterOrEqual(t, pass(t, far, near, 300_000), 280*time.Millisecond)
}

func TestAFrozenLinkStallsItsSenderAndLosesNothing(t *testing.T) {
	l, near, far := ends(t)
	l.Freeze()
	require.NoError(t, near.SetWriteDeadline(time.Now().Add(300*time.Millisecond)))
	sent, err := near.Write(make([]byte, 64<<20))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, near.Close())
	require.NoError(t, far.SetReadDeadline(time.Now().Add(100*time.Millisecond)))
	_, err = far.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)

	l.Heal()
	require.NoError(t, far.SetReadDeadline(time.Now().Add(patience)))
	got, err := io.Copy(io.Discard, far)
	require.NoError(t, err)
	assert.EqualValues(t, sent, got)
}

func TestACutLinkLosesWhatWasOnItsWay(t *testing.T) {
	l, near, far := ends(t)
	l.Delay(time.Hour)
	_, err := near.Write([]byte("lost"))
	require.NoError(t, err)
	l.Cut()
	for _, conn := range []net.Conn{near, far} {
		got, err := io.ReadAll(conn)
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
		assert.Empty(t, got)
	}
}

func TestAClientStaysBehindItsLink(t *testing.T) {
	t.Parallel()
	l := NewCluster(t, NoJetStream())[0].Link(t)
	nc := l.Connect(t)
	require.NoError(t, nc.Flush())
	assert.Equal(t, []string{l.URL()}, nc.Servers())
	l.Cut()
	waitFor(t, "the disconnect", nc.IsReconnecting)
	_, err := nats.Connect(l.URL())
	require.Error(t, err)
	l.Heal()
	waitFor(t, "the reconnect", nc.IsConnected)
}

func TestLayoutsSendEverythingThroughTheirLink(t *testing.T) {
	t.Parallel()
	pair := func(p *Pair) (near, far *Server, link *Link, wait func(testing.TB)) {
		return p.Near, p.Far, p.Link, p.Wait
	}
	for name, start := range map[string]func(*testing.T) (*Server, *Server, *Link, func(testing.TB)){
		"leaf": func(t *testing.T) (*Server, *Server, *Link, func(testing.TB)) { return pair(NewLeaf(t)) },
		"supercluster": func(t *testing.T) (*Server, *Server, *Link, func(testing.TB)) {
			return pair(NewSupercluster(t, NoJetStream()))
		},
		"cluster": func(t *testing.T) (*Server, *Server, *Link, func(testing.TB)) {
			c, link := NewLinkedCluster(t)
			return c[0], c[2], link, c.Wait
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			near, far, link, wait := start(t)
			_, err := near.Connect(t).Subscribe("echo", func(m *nats.Msg) { _ = m.Respond(nil) })
			require.NoError(t, err)
			nc := far.Connect(t)
			var took time.Duration
			answered := func() bool {
				began := time.Now()
				_, err := nc.Request("echo", nil, time.Second)
				took = time.Since(began)
				return err == nil
			}
			link.Delay(20 * time.Millisecond)
			waitFor(t, "an answer", answered)
			assert.GreaterOrEqual(t, took, 40*time.Millisecond)

			link.Cut()
			assert.False(t, answered())
			link.Heal()
			wait(t)
			waitFor(t, "an answer after healing", answered)
			assert.GreaterOrEqual(t, took, 40*time.Millisecond)
		})
	}
}
