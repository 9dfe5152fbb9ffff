package connect_test

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/armon/go-socks5"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func TestFailedConnectNamesTheCause(t *testing.T) {
	err := dialError(t, connect.Config{URL: strings.Replace(deadURL(t), "//", "//hunter2@", 1)})
	assert.ErrorIs(t, err, nats.ErrNoServers)
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)
	assert.ErrorContains(t, err, "nats://****@127.0.0.1")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestSilentServer(t *testing.T) {
	address := listen(t).Addr().String()
	for _, scheme := range []string{"nats://", "ws://", "wss://"} {
		err := dialError(t, connect.Config{URL: scheme + address, ConnectTimeout: 50 * time.Millisecond})
		assert.ErrorContains(t, err, "timeout", scheme)
		err = dialError(t, connect.Config{URL: scheme + address, ConnectTimeout: 50 * time.Millisecond, Compression: true})
		assert.ErrorContains(t, err, "timeout", scheme)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := connect.Dial(ctx, connect.Config{URL: address, ConnectTimeout: time.Hour}, nil)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestSeveralURLs(t *testing.T) {
	servers := map[string]*patchbaytest.Server{}
	urls := deadURL(t)
	for range 2 {
		s := newServer(t, "")
		servers[s.ID()], urls = s, urls+", "+s.URL()
	}
	nc, logged := dial(t, connect.Config{URL: urls})
	first := nc.ConnectedServerId()
	servers[first].Stop()
	logged.await(t, "reconnected to NATS")
	assert.Contains(t, servers, nc.ConnectedServerId())
	assert.NotEqual(t, first, nc.ConnectedServerId())
}

// outlast waits until more attempts have failed than nats.go makes by default.
func outlast(t *testing.T) (nats.Option, func()) {
	var failures atomic.Int64
	count := func(o *nats.Options) error {
		logged := o.ReconnectErrCB
		o.ReconnectErrCB = func(nc *nats.Conn, err error) { failures.Add(1); logged(nc, err) }
		return nil
	}
	return count, func() {
		require.Eventually(t, func() bool { return failures.Load() > 2*nats.DefaultMaxReconnect }, wait, tick)
	}
}

func TestLongOutage(t *testing.T) {
	s := newServer(t, `authorization { token: hunter2 }`)
	counting, awaitFailures := outlast(t)
	nc, logged := dial(t, connect.Config{URL: strings.Replace(s.URL(), "//", "//hunter2@", 1)}, counting)
	sub, err := nc.SubscribeSync("news")
	require.NoError(t, err)

	s.Stop()
	awaitFailures()
	require.ErrorIs(t, nc.Publish("news", []byte("stale")), nats.ErrReconnectBufExceeded)
	s.Restart()
	logged.await(t, "reconnected to NATS")

	require.NoError(t, nc.Publish("news", []byte("fresh")))
	msg, err := sub.NextMsg(wait)
	require.NoError(t, err)
	assert.Equal(t, "fresh", string(msg.Data))
	assert.NotContains(t, logged.String(), "hunter2")
	assert.Less(t, strings.Count(logged.String(), "\n"), 10, "an outage takes a few lines")
}

func TestRepeatedAuthErrors(t *testing.T) {
	token := "old"
	s := newServer(t, "", patchbaytest.Options(func(o *server.Options) { o.Authorization = token }))
	nc, logged := dial(t, connect.Config{URL: s.URL(), Token: "old"})
	token = "new"
	s.Restart()
	require.Eventually(t, func() bool { return nc.Stats().Reconnects > 2*nats.DefaultMaxReconnect }, wait, tick)
	assert.Contains(t, strings.ToLower(logged.String()), "authorization violation")
	token = "old"
	s.Restart()
	logged.await(t, "reconnected to NATS")
}

// deafConn loses what it is sent once it has gone dead, as a pulled cable does.
type deafConn struct {
	net.Conn
	dead *atomic.Bool
}

func (c deafConn) Write(p []byte) (int, error) {
	if c.dead.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

type dialFunc func(network, address string) (net.Conn, error)

func (f dialFunc) Dial(network, address string) (net.Conn, error) { return f(network, address) }

func TestDeadLink(t *testing.T) {
	s := newServer(t, "")
	nc, _ := dial(t, connect.Config{URL: s.URL()})
	assert.LessOrEqual(t, nc.Opts.PingInterval*time.Duration(nc.Opts.MaxPingsOut+1), 30*time.Second)

	var dead atomic.Bool
	_, logged := dial(t, connect.Config{URL: s.URL(), PingInterval: 50 * time.Millisecond, ConnectTimeout: time.Second},
		nats.SetCustomDialer(dialFunc(func(network, address string) (net.Conn, error) {
			dead.Store(false)
			conn, err := new(net.Dialer).DialContext(t.Context(), network, address)
			return deafConn{conn, &dead}, err
		})))
	dead.Store(true)
	logged.await(t, "stale connection")
	logged.await(t, "reconnected to NATS")
}

func TestConnectionOutlivesItsConnectTimeout(t *testing.T) {
	s := newServer(t, `websocket { listen: "127.0.0.1:-1", no_tls: true }`)
	const timeout = time.Second
	plain, _ := dial(t, connect.Config{URL: s.URL(), ConnectTimeout: timeout})
	ws, _ := dial(t, connect.Config{URL: s.WebsocketURL(), ConnectTimeout: timeout})
	small, _ := dial(t, connect.Config{URL: s.WebsocketURL(), ConnectTimeout: timeout, Compression: true})
	assert.Never(t, func() bool {
		return plain.Stats().Reconnects+ws.Stats().Reconnects+small.Stats().Reconnects > 0
	}, timeout*3/2, 10*tick)
}

// onlyHere resolves a name that no DNS server knows.
type onlyHere struct{}

func (onlyHere) Resolve(ctx context.Context, name string) (context.Context, net.IP, error) {
	if name != "nats.invalid" {
		return ctx, nil, errors.New("unknown name")
	}
	return ctx, net.IPv4(127, 0, 0, 1), nil
}

func TestSocksProxy(t *testing.T) {
	s := newServer(t, "")
	proxy, err := socks5.New(&socks5.Config{
		Credentials: socks5.StaticCredentials{"me": "hunter2"}, Resolver: onlyHere{}, Logger: log.New(io.Discard, "", 0),
	})
	require.NoError(t, err)
	l := listen(t)
	go func() { _ = proxy.Serve(l) }()

	cfg := connect.Config{URL: strings.Replace(s.URL(), "127.0.0.1", "nats.invalid", 1), SocksProxy: "socks5://me:hunter2@" + l.Addr().String()}
	nc, logged := dial(t, cfg)
	s.Restart()
	logged.await(t, "reconnected to NATS")
	require.NoError(t, nc.Flush())

	cfg.SocksProxy = "me:hunter3@" + l.Addr().String()
	err = dialError(t, cfg)
	assert.ErrorContains(t, err, "authentication failed")
	assert.NotContains(t, err.Error(), "hunter3")
}

func TestInboxPrefixCoversTheHost(t *testing.T) {
	s := newServer(t, `authorization { users: [
		{user: me, password: pw, permissions: {subscribe: {deny: "_INBOX.>"}, publish: {deny: "_INBOX.>"}}}
	]}`)
	cfg := connect.Config{URL: s.URL(), User: "me", Password: "pw", InboxPrefix: "_mine.a"}
	serving, servingLog := dial(t, cfg)
	calling, callingLog := dial(t, cfg)
	patchbaytest.Start(t, core.Config{Name: "echo", Conn: serving}, addEcho)
	caller := patchbaytest.Start(t, core.Config{Name: "caller", Conn: calling})
	for range 20 {
		_, err := echo.Act(t.Context(), caller, text{"hello"})
		require.NoError(t, err)
	}
	require.NoError(t, errors.Join(serving.Flush(), calling.Flush(), serving.LastError(), calling.LastError()))
	assert.Empty(t, servingLog.String()+callingLog.String())
}
