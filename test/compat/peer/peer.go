// Package peer is a host with a remote control. It is built once against the last
// release and once against today's code, so it uses only the API that both have.
package peer

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

// Topic is that of every route.
const Topic = "tax"

// Peer is the remote control. Its exported methods are for net/rpc.
type Peer struct {
	host    *core.Host
	many    *requestmany.Many
	streams *streaming.Streams
	rate    *core.Route

	mu     sync.Mutex
	notes  []string
	cancel context.CancelFunc
}

// None is an argument or a result that says nothing.
type None struct{}

// Config describes the host.
type Config struct {
	URL, Name string
	// Pattern is that of the routes, without their cmd. With "" there are none.
	Pattern string
	// Dropped leaves out the action cmd:rate, as a deploy might.
	Dropped   bool
	TopicOnly bool
	// Deaf keeps the actions off the topic subject, so that other hosts must relay for them.
	Deaf bool
}

// Start starts the host.
func (p *Peer) Start(cfg Config, _ *None) error {
	nc, err := nats.Connect(cfg.URL, nats.SetCustomDialer(deafDialer{deaf: cfg.Deaf}))
	if err != nil {
		return err
	}
	if p.host, err = core.New(core.Config{Name: cfg.Name, Conn: nc, TopicOnly: cfg.TopicOnly}); err != nil {
		return err
	}
	if p.many, err = requestmany.New(p.host, requestmany.Config{}); err != nil {
		return err
	}
	if p.streams, err = streaming.New(p.host, streaming.Config{}); err != nil {
		return err
	}
	if cfg.Pattern != "" {
		if err := p.addRoutes(cfg); err != nil {
			return err
		}
	}
	return p.host.Start(context.Background())
}

// Stop stops the host.
func (p *Peer) Stop(None, *None) error {
	defer p.host.Conn().Close()
	return p.host.Stop(context.Background())
}

// Health returns the failures of the host's checks.
func (p *Peer) Health(None, *None) (err error) {
	for _, check := range p.host.Health(context.Background()) {
		err = errors.Join(err, check.Err)
	}
	return err
}

// Table returns the state of each pattern: its services, or "reserved for" one.
func (p *Peer) Table(_ None, states *map[string]string) error {
	entries, err := p.host.Table(context.Background(), Topic)
	*states = map[string]string{}
	for _, entry := range entries {
		if entry.ReservedFor != "" {
			(*states)[entry.Pattern] = "reserved for " + entry.ReservedFor
		}
		for _, holder := range entry.Holders {
			(*states)[entry.Pattern] += holder.Service
		}
	}
	return err
}

// Remove removes the action cmd:rate.
func (p *Peer) Remove(None, *None) error { return p.rate.Remove(context.Background()) }

// Retire releases a reserved pattern.
func (p *Peer) Retire(pattern string, _ *None) error {
	return p.host.Retire(context.Background(), pattern)
}

// Notes returns what the handlers have noted, in order.
func (p *Peer) Notes(_ None, notes *[]string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	*notes = append([]string{}, p.notes...)
	return nil
}

func (p *Peer) note(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.notes = append(slices.Clip(p.notes), text)
}

// deafDialer moves the actions' subscription from the topic subject to another.
type deafDialer struct {
	net.Conn
	deaf bool
}

func (d deafDialer) Dial(network, address string) (_ net.Conn, err error) {
	d.Conn, err = net.Dial(network, address)
	return d, err
}

func (d deafDialer) Write(p []byte) (int, error) {
	if d.deaf {
		p = bytes.ReplaceAll(p, []byte("SUB "+Topic+" patchbay "), []byte("SUB xxx patchbay "))
	}
	return d.Conn.Write(p)
}
