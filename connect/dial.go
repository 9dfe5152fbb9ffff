package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/net/proxy"
)

// writeTimeout bounds a write to a dead link, during which nats.go cannot ping.
const writeTimeout = 10 * time.Second

// Dial connects to cfg.URL, by default nats://127.0.0.1:4222. It fails if no
// server accepts it; once connected, it reconnects for ever. While the link is
// down sending fails at once, so nothing is sent after its caller gave up.
//
// ctx bounds only the first connect. log defaults to slog.Default(). The extra
// options are applied last.
func Dial(ctx context.Context, cfg Config, log *slog.Logger, extra ...nats.Option) (*nats.Conn, error) {
	if err := cfg.Validate(); err != nil {
		return nil, fmt.Errorf("NATS settings: %w", err)
	}
	cfg.URL = cmp.Or(cfg.URL, nats.DefaultURL)
	d := &dialer{timeout: cmp.Or(cfg.ConnectTimeout, 5*time.Second), proxy: cfg.SocksProxy}
	z := &compressor{sockets: d}
	options := []nats.Option{cfg.tune, d.install, cfg.authenticate, cfg.TLS.secure, logTo(cmp.Or(log, slog.Default()))}
	options = append(append(options, extra...), z.takeOver)

	// nats.Connect takes no context. One that is abandoned ends with its timeout.
	type result struct {
		nc  *nats.Conn
		err error
	}
	done := make(chan result)
	go func() {
		nc, err := nats.Connect(cfg.URL, options...)
		if errors.Is(err, nats.ErrNoServers) && d.firstErr != nil {
			err = fmt.Errorf("%w: %w", err, d.firstErr)
		}
		select {
		case done <- result{nc, err}:
		case <-ctx.Done():
			if err == nil {
				nc.Close()
			}
		}
	}()
	var r result
	select {
	case r = <-done:
	case <-ctx.Done():
		r.err = context.Cause(ctx)
	}
	if r.err != nil {
		return nil, &dialError{Mask(cfg.URL), r.err}
	}
	if size := r.nc.MaxPayload(); size > 0 {
		z.frameSize.Store(min(size, largestFrame))
	}
	return r.nc, nil
}

type dialError struct {
	servers string
	cause   error
}

func (e *dialError) Error() string {
	return fmt.Sprintf("connecting to NATS at %s: %v", e.servers, e.cause)
}

func (e *dialError) Unwrap() error { return e.cause }

// tune is a nats.Option for a connection that outlives any outage.
func (c Config) tune(o *nats.Options) error {
	o.MaxReconnect, o.IgnoreAuthErrorAbort, o.ReconnectBufSize = -1, true, -1
	o.ReconnectWait = cmp.Or(c.ReconnectWait, time.Second)
	o.ReconnectJitter, o.ReconnectJitterTLS = o.ReconnectWait/2, o.ReconnectWait/2
	o.PingInterval, o.MaxPingsOut = cmp.Or(c.PingInterval, 10*time.Second), cmp.Or(c.MaxPingsOut, 2)
	o.FlusherTimeout, o.ReconnectOnFlusherError = writeTimeout, true
	o.InboxPrefix, o.Compression = c.InboxPrefix, c.Compression
	return nil
}

// dialer opens a connection's sockets. nats.go calls it under the connection's lock.
type dialer struct {
	timeout time.Duration
	proxy   string
	dial    func(ctx context.Context, network, address string) (net.Conn, error)
	// firstErr keeps what nats.go reduces to "no servers available".
	firstErr error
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
	return conn, conn.SetDeadline(time.Now().Add(d.timeout))
}
