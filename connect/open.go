package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/natsconn"
)

// Connection is a program's connection, with whatever was started for it.
type Connection struct {
	// Conn is nil for a service that has no server and stays in its process.
	Conn *nats.Conn

	supply   Supply
	borrowed bool
	closing  sync.Once
}

// Open connects a program. It takes the first of these that exists, and if
// that fails it never tries the next:
//
//  1. a source's Given supply, such as a named context, or the request's URL;
//  2. a source's Own supply: the embedded server;
//  3. a source's Ambient supply: the nats CLI's selected context;
//  4. for a client command nats://127.0.0.1:4222, and for a service no connection.
func Open(ctx context.Context, req Request, sources ...Source) (*Connection, error) {
	req.Logger = cmp.Or(req.Logger, slog.Default())
	supply, err := choose(ctx, req, sources)
	if err != nil {
		return nil, err
	}
	if supply == nil {
		req.Logger.Info("no NATS server is configured: calls stay in this process")
		return &Connection{}, nil
	}
	if supply.Err != nil {
		return nil, supply.explain(supply.Err)
	}
	if supply.Start != nil {
		if err := supply.Start(ctx); err != nil {
			return nil, supply.explain(err)
		}
	}
	c := &Connection{supply: *supply}
	dial := Dial
	if req.Wait {
		dial = dialUntilUp
	}
	c.Conn, err = dial(ctx, supply.Config, req.Logger, append([]nats.Option{nats.Name(req.Name)}, supply.Options...)...)
	if err != nil {
		return nil, errors.Join(supply.explain(err), c.Close(context.WithoutCancel(ctx)))
	}
	c.announce(ctx, req)
	return c, nil
}

func choose(ctx context.Context, req Request, sources []Source) (*Supply, error) {
	var best *Supply
	for _, source := range sources {
		supply, err := source.Supply(ctx, req)
		if err != nil {
			return nil, err
		}
		if supply != nil && (best == nil || supply.Rank < best.Rank) {
			best = supply
		}
	}
	switch {
	case best != nil && best.Rank == Given:
		return best, nil
	case req.Context != "":
		return nil, fmt.Errorf(`the context %q cannot be used: this program lacks the plugin "context"`, req.Context)
	case req.Config.URL != "", best == nil && req.Client:
		return &Supply{Config: req.Config}, nil
	}
	return best, nil
}

func (s *Supply) explain(err error) error {
	if dial := (*dialError)(nil); s.Config.URL == "" && s.Rank == Own && errors.As(err, &dial) {
		err = dial.cause // no address was dialled
	}
	if s.Description == "" {
		return err
	}
	return fmt.Errorf("%s: %w", s.Description, err)
}

func (c *Connection) announce(ctx context.Context, req Request) {
	level, attrs := slog.LevelInfo, []any(nil)
	if req.Client {
		level = slog.LevelDebug
	}
	if c.Conn.Opts.InProcessServer == nil {
		attrs = append(attrs, "url", connectedURL(c.Conn))
	}
	if c.supply.Description != "" {
		attrs = append(attrs, "using", c.supply.Description)
	}
	req.Logger.Log(ctx, level, "connected to NATS", attrs...)
}

// Borrow returns the Connection for nc, which its owner opened and must close. Only the
// JetStream settings of cfg apply.
func Borrow(nc *nats.Conn, cfg Config) *Connection {
	return &Connection{Conn: nc, supply: Supply{Config: cfg}, borrowed: true}
}

// NewHost returns a decorated host on Conn, which stores its reservations through the connection's JetStream API.
func (c *Connection) NewHost(cfg core.Config) (*core.Host, error) {
	cfg.Conn, cfg.JetStreamPrefix = c.Conn, cmp.Or(cfg.JetStreamPrefix, c.supply.Config.JetStream().Prefix())
	host, err := core.New(cfg)
	if err != nil {
		return nil, err
	}
	return host, c.Decorate(host)
}

// Decorate prepares a host that was made on Conn without NewHost. Call it before the host's plugins.
func (c *Connection) Decorate(host *core.Host) error {
	if js := c.supply.Config.JetStream(); js != (JetStream{}) {
		if err := core.Decorate(host, js); err != nil {
			return err
		}
	}
	if c.supply.Decorate == nil {
		return nil
	}
	return c.supply.Decorate(host)
}

// Close sends what is still buffered, closes the connection and stops what
// was started for it. Stop the hosts first. Calling it twice is harmless.
func (c *Connection) Close(ctx context.Context) (err error) {
	c.closing.Do(func() {
		if c.Conn != nil && !c.borrowed {
			err = natsconn.Within(ctx, func() error { // it may be stalled
				defer c.Conn.Close()
				return flush(ctx, c.Conn)
			})
		}
		if c.supply.Close != nil {
			err = errors.Join(err, c.supply.Close(ctx))
		}
	})
	return err
}

func flush(ctx context.Context, nc *nats.Conn) error {
	if !nc.IsConnected() {
		return nil // nothing is buffered
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if err := nc.FlushWithContext(ctx); err != nil {
		return fmt.Errorf("flushing the connection to NATS: %w", err)
	}
	return nil
}
