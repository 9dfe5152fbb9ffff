package core

import (
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"net"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/cancels"
	"github.com/patchbay-go/patchbay/internal/claimstore"
	"github.com/patchbay-go/patchbay/internal/gossip"
	"github.com/patchbay-go/patchbay/internal/natsrpc"
	"github.com/patchbay-go/patchbay/internal/queue"
	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/workers"
)

// Host holds routes and makes calls. It is safe for concurrent use, and runs once.
type Host struct {
	cfg   Config
	named bool
	self  Instance
	log   limitedLog

	table *table.Table
	nats  *natsrpc.Transport // nil without a connection

	plugins plugins
	routes  registry
	life    lifecycle

	parsed  parsedPatterns
	local   localCalls
	relays  queue.Queue
	workers workers.Pool
	cancels cancels.Set
	taps    taps
}

// New returns a host that serves nothing until Start.
func New(cfg Config) (*Host, error) {
	id, named := rand.Text()[:16], cfg.Name != ""
	cfg.Lineage = cmp.Or(cfg.Lineage, id)
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, ErrInvalid.Withf("%w", err)
	}
	h := &Host{cfg: cfg, named: named, self: Instance{ID: id, Service: cfg.Name}}
	h.log.Logger, h.log.limit = cfg.Logger.With("service", cfg.Name), rate.NewLimiter(5, 20)
	h.table, h.local.host = table.New(h.self), h
	h.life.calls, h.life.abandon = context.WithCancel(context.Background())
	h.life.changes, h.life.interrupt = context.WithCancel(context.Background())
	h.life.mu, h.routes.change = make(turn, 1), make(turn, 1)
	h.relays.Open(relayLimits, &h.workers)
	if cfg.Conn != nil {
		h.nats = h.newNATS(&natsconn.Conn{Conn: cfg.Conn})
	}
	return h, nil
}

func (h *Host) newNATS(conn *natsconn.Conn) *natsrpc.Transport {
	cfg := h.cfg
	feed := gossip.Config{Self: h.self, Direct: !cfg.TopicOnly, Heartbeat: cfg.Heartbeat, Conn: conn, Table: h.table, Log: h.log.Logger}
	if !cfg.ForgetReservations {
		feed.Store = &claimstore.Store{Conn: conn, Log: h.log.Logger, APIPrefix: cfg.JetStreamPrefix}
	}
	return natsrpc.New(natsrpc.Config{
		Self: h.self, Version: cfg.Version, Description: cfg.Description, TopicOnly: cfg.TopicOnly, Heartbeat: cfg.Heartbeat, Sweep: cfg.sweep(),
		Conn: conn, Table: h.table, Gossip: gossip.New(feed), Receiver: h.Driver(), Log: h.log.Logger, Warn: h.log.warn,
		Routes: func() []driver.Route { return driverRoutes(h.Routes()) },
	})
}

// Name returns the service's name, which its replicas share.
func (h *Host) Name() string { return h.self.Service }

// ID tells this instance from every other.
func (h *Host) ID() string { return h.self.ID }

// Config returns the host's configuration, with defaults filled in.
func (h *Host) Config() Config { return h.cfg }

// Conn returns the borrowed connection, or nil.
func (h *Host) Conn() *nats.Conn { return h.cfg.Conn }

// Logger returns the host's logger.
func (h *Host) Logger() *slog.Logger { return h.log.Logger }

// Listen opens a TCP socket. Under package app it outlives a reload.
func (h *Host) Listen(address string) (net.Listener, error) { return h.cfg.Listen("tcp", address) }

// Flush returns once the server has the events published so far. It reports
// the last publish that NATS permissions denied since the previous Flush.
func (h *Host) Flush(ctx context.Context) error {
	if h.nats == nil {
		return nil
	}
	return h.nats.Flush(ctx)
}

// maxBody is the most that a call or a reply can hold.
func (h *Host) maxBody() int {
	if h.nats == nil {
		return int(h.cfg.MaxPayload) - wire.Overhead
	}
	return h.nats.MaxBody()
}
