package core

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/patchbay-go/patchbay/internal/directory"
	"github.com/patchbay-go/patchbay/internal/link"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// The states of a host, in order.
const (
	created int32 = iota
	starting
	running
	draining
	stopped
)

// Host holds routes and makes calls. It is safe for concurrent use, and runs once.
type Host struct {
	cfg  Config
	id   string
	log  *slog.Logger
	link *link.Link // nil without NATS
	dir  *directory.Directory[*Route]

	// Fixed once the host starts.
	serveLayers, callLayers  []Middleware
	observers, callObservers int     // how many of those only observe
	caller                   Handler // nil without middleware
	transports               map[string]*Transport
	wildTransports           []string // its keys that have wildcards, in order
	inbox, inboxPrefix       string
	started                  time.Time

	life       context.Context // ends when calls are abandoned
	endLife    context.CancelFunc
	open       context.Context // ends when the host has stopped
	shut       context.CancelFunc
	background sync.WaitGroup

	state      atomic.Int32
	ready      atomic.Bool // from the last Open hook until Stop
	abandoned  atomic.Bool
	hasPrivate atomic.Bool
	maxPayload atomic.Int64
	active     [2]atomic.Int64 // accepted calls, by class

	pending  pending
	calls    outbox[*waiter]
	replies  outbox[reply]
	relays   lane
	workers  workers
	cancels  cancels
	parsed   parsedPatterns
	warnings *rate.Limiter
	unlogged atomic.Int64

	// lifecycle orders Start and Stop. It is taken before change.
	lifecycle                sync.Mutex
	startedHooks, openHooks  []Hook
	inboxSubs, discoverySubs link.Subs

	// change orders changes of routes. It is taken before mu.
	change  sync.Mutex
	serving bool
	topics  map[string]*topic
	removed []*Route // with calls still running

	mu               sync.RWMutex
	routes           map[routeKey]*Route
	added            int
	sealed           bool // Start or Stop has been called
	exposed, private pattern.Index[*Route]
	listening        pattern.Index[*listeners]
	listenerSets     map[string]*listeners
	hooks            []Hook
	routeHooks       []RouteHook
	checks           []namedCheck
	decorations      map[reflect.Type]any
	flushMark        error
}

// New returns a host that serves nothing until Start.
func New(cfg Config) (*Host, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, ErrInvalid.Withf("%w", err)
	}
	h := &Host{
		cfg: cfg, id: rand.Text()[:16], log: cfg.Logger.With("service", cfg.Name),
		warnings:     rate.NewLimiter(5, 20),
		transports:   map[string]*Transport{},
		topics:       map[string]*topic{},
		routes:       map[routeKey]*Route{},
		listenerSets: map[string]*listeners{},
		decorations:  map[reflect.Type]any{},
	}
	if cfg.Conn != nil {
		h.link, h.inbox = &link.Link{Conn: cfg.Conn}, cfg.Conn.NewInbox()
		h.inboxPrefix = inboxOf(h.inbox) + "."
	}
	h.maxPayload.Store(int64(cfg.MaxPayload))
	h.life, h.endLife = context.WithCancel(context.Background())
	h.open, h.shut = context.WithCancel(context.Background())
	h.pending.waiters = map[uint64]*waiter{}
	h.calls.wake, h.replies.wake = make(chan struct{}, 1), make(chan struct{}, 1)
	h.relays.host, h.relays.limits, h.relays.serve = h, relayLimits, h.forward
	h.dir = directory.New(directory.Config[*Route]{
		Host: h.id, Service: cfg.Name, Direct: !cfg.TopicOnly, Heartbeat: cfg.Heartbeat,
		Link: h.link, Logger: h.log, ShapeOf: (*Route).readShape,
	})
	return h, nil
}

// Name returns the service's name, which its replicas share.
func (h *Host) Name() string { return h.cfg.Name }

// ID tells this instance from every other.
func (h *Host) ID() string { return h.id }

// Config returns the host's configuration, with defaults filled in.
func (h *Host) Config() Config { return h.cfg }

// Conn returns the borrowed connection, or nil.
func (h *Host) Conn() *nats.Conn { return h.cfg.Conn }

// Logger returns the host's logger, for plugins.
func (h *Host) Logger() *slog.Logger { return h.log }

// Listen opens a TCP socket for a plugin. Under package app it outlives a reload.
func (h *Host) Listen(address string) (net.Listener, error) { return h.cfg.Listen("tcp", address) }

// Flush returns once the server has the events published so far. It reports
// the last publish that NATS permissions denied since the previous Flush.
func (h *Host) Flush(ctx context.Context) error {
	if h.link == nil {
		return nil
	}
	if err := h.link.Sync(ctx); err != nil {
		return ErrUnavailable.Withf("%w", err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if denied := h.link.DeniedSince(&h.flushMark); denied != nil && denied.Publish && !h.isOwnSubject(denied.Subject) {
		return ErrForbidden.Withf("%w", denied)
	}
	return nil
}

// maxBody is the most that a call or a reply can hold in any wire form.
func (h *Host) maxBody() int { return int(h.maxPayload.Load()) - wire.Overhead }

// takesCalls is true from the plugins' Start hooks to their Stop hooks.
func (h *Host) takesCalls() bool {
	state := h.state.Load()
	return state != created && state != stopped
}

func (h *Host) notRunning() *Error {
	if h.state.Load() < running {
		return refuse(ErrUnavailable, "the host of %q has not started", h.cfg.Name)
	}
	return refuse(ErrUnavailable, "the host of %q has stopped", h.cfg.Name)
}

// warn logs what traffic can cause, at a rate that traffic cannot raise.
func (h *Host) warn(msg string, args ...any) {
	if !h.warnings.Allow() {
		h.unlogged.Add(1)
		return
	}
	if n := h.unlogged.Swap(0); n > 0 {
		args = append(args, "not_logged_before", n)
	}
	h.log.Warn(msg, args...)
}
