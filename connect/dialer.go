package connect

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/net/proxy"
)

// dialer opens a connection's sockets. nats.go calls it under the connection's lock.
type dialer struct {
	timeout time.Duration
	proxy   string
	dial    func(ctx context.Context, network, address string) (net.Conn, error)
	// firstErr keeps what nats.go reduces to "no servers available".
	firstErr error
	// opened is set once a socket has been opened, and heard once one has brought a byte.
	opened, heard atomic.Bool
}

// install is a nats.Option.
func (d *dialer) install(o *nats.Options) error {
	o.Timeout, o.CustomDialer = d.timeout, d
	d.dial = new(net.Dialer).DialContext
	u, err := parseProxy(d.proxy)
	if u == nil {
		return err
	}
	socks, err := proxy.FromURL(u, proxy.Direct)
	if err != nil {
		return err
	}
	d.dial, o.SkipHostLookup = socks.(proxy.ContextDialer).DialContext, true
	return nil
}

func (d *dialer) Dial(network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), d.timeout)
	defer cancel()
	conn, err := d.dial(ctx, network, address)
	if err != nil {
		if d.firstErr == nil {
			d.firstErr = err
		}
		return nil, err
	}
	// This bounds the WebSocket handshake. nats.go lifts it once it is connected.
	if err := conn.SetDeadline(time.Now().Add(d.timeout)); err != nil || d.heard.Load() {
		return conn, err
	}
	d.opened.Store(true)
	return overheard{conn, &d.heard}, nil
}

type overheard struct {
	net.Conn
	heard *atomic.Bool
}

func (c overheard) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && !c.heard.Load() {
		c.heard.Store(true)
	}
	return n, err
}

// unreachable is a first connect that failed with no refusal from any server, so a later try may work.
type unreachable struct{ error }

func (u unreachable) Unwrap() error { return u.error }

// explain completes the error of a first connect.
func (d *dialer) explain(err error) error {
	if errors.Is(err, nats.ErrNoServers) && d.firstErr != nil {
		err = fmt.Errorf("%w: %w", err, d.firstErr)
	}
	// The SOCKS package has no error values for a refused login.
	if text := err.Error(); d.proxy != "" && (strings.Contains(text, "authentication") || strings.Contains(text, "username/password")) {
		return err
	}
	// A port forwarder with no server behind it accepts a socket, and closes it unspoken.
	if d.firstErr != nil && errors.Is(err, d.firstErr) || (d.firstErr != nil || d.opened.Load()) && !d.heard.Load() {
		return unreachable{err}
	}
	return err
}
