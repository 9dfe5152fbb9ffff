package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"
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
	options := []nats.Option{cfg.tune, d.install, cfg.authenticate, cfg.TLS.secure, logTo(cmp.Or(log, slog.Default())), LeaveLameDuck}
	options = append(append(options, extra...), z.takeOver)

	// nats.Connect takes no context. One that is abandoned ends with its timeout.
	type result struct {
		nc  *nats.Conn
		err error
	}
	done := make(chan result)
	go func() {
		nc, err := nats.Connect(cfg.URL, options...)
		if err == nil {
			z.learnFrameSize(nc)
		} else {
			err = d.explain(err)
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
	return r.nc, nil
}

// dialUntilUp is Dial for a server that may not be up yet. It tries until ctx ends, but not after a refusal.
func dialUntilUp(ctx context.Context, cfg Config, log *slog.Logger, extra ...nats.Option) (*nats.Conn, error) {
	report := rate.Sometimes{Interval: 10 * time.Second}
	var last error
	for pause := 50 * time.Millisecond; ctx.Err() == nil || last == nil; pause = min(2*pause, cmp.Or(cfg.ReconnectWait, time.Second)) {
		nc, err := Dial(ctx, cfg, log, extra...)
		if _, again := errors.AsType[unreachable](err); !again {
			if err != nil && last != nil && ctx.Err() != nil {
				break // the earlier error has the cause
			}
			return nc, err
		}
		last = err
		report.Do(func() { log.Warn("waiting for a NATS server", "error", err) })
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	return nil, fmt.Errorf("%w; gave up waiting for it: %w", last, ctx.Err())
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
