package streaming

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/health"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/store"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/timers"
)

const pluginID = "streaming"

// Plugin is the plugin for package app.
var Plugin = core.Plugin[Config, *Streams]{
	ID:       pluginID,
	Summary:  "Durable messages on JetStream, with retries and dead letters.",
	New:      New,
	Commands: commands,
}

// Streams publishes and subscribes for one host. It is safe for concurrent use.
type Streams struct {
	host *core.Host
	cfg  Config

	// Set by the Start hook, which then closes started.
	store   *store.Store
	timers  *timers.Timers
	started chan struct{}

	timerHealth           *health.Status
	bridges               bridges
	pending, pendingBytes *semaphore.Weighted // of asynchronous publishes
	suspects              *semaphore.Weighted // messages that may have ended a process run one at a time

	mu           sync.Mutex
	subs         []*Sub
	open, closed bool
}

// New adds the plugin to a host that has not started.
func New(host *core.Host, cfg Config) (*Streams, error) {
	cfg, err := cfg.withDefaults()
	if err != nil {
		return nil, err
	}
	s := &Streams{
		host: host, cfg: cfg, started: make(chan struct{}),
		pending: semaphore.NewWeighted(int64(cfg.MaxPendingPublishes)), pendingBytes: semaphore.NewWeighted(int64(cfg.MaxPendingBytes)),
		suspects: semaphore.NewWeighted(1), timerHealth: health.New(host.Logger(), cfg.ReportFor),
	}
	if err := core.Decorate(host, s); err != nil {
		return nil, err
	}
	if err := s.addPublishAction(); err != nil {
		return nil, err
	}
	for _, o := range cfg.Subscriptions {
		if _, err := s.Subscribe(context.Background(), o); err != nil {
			return nil, err
		}
	}
	host.AddCheck(pluginID, s.health)
	return s, host.Hook(core.Hook{
		Name: pluginID, Start: s.start, Open: s.openAll, Close: s.closeAll, Stop: s.stop,
		Route: s.admitRoute, Serve: s.serving, Stage: driver.StageAuthorize, Blind: true,
	})
}

// From returns the host's plugin.
func From(host *core.Host) (*Streams, bool) { return core.Decoration[*Streams](host) }

func of(host *core.Host) (*Streams, error) {
	if s, ok := From(host); ok {
		return s, nil
	}
	return nil, core.ErrUnavailable.Withf("the host of %q lacks the plugin %q", host.Name(), pluginID)
}

func (s *Streams) start(ctx context.Context) (err error) {
	if s.host.Conn() == nil {
		return errors.New("the host has no NATS connection")
	}
	where, _ := core.Decoration[connect.JetStream](s.host)
	prefix, want := cmp.Or(where.APIPrefix, jetstream.DefaultAPIPrefix), s.cfg.Streams
	if where.Domain != "" {
		prefix = "$JS." + where.Domain + ".API"
	}
	s.store, err = store.Open(s.host.Driver().Conn(), prefix, store.Config{
		Subjects: want.Subjects, Replicas: want.Replicas, MaxBytes: int64(want.MaxBytes), MaxMessages: want.MaxMessages,
		MaxAge: want.MaxAge, DuplicateWindow: want.DuplicateWindow, Check: s.checkUnserved, Log: s.host.Logger(),
	})
	if err != nil {
		return err
	}
	if err := s.store.Widen(ctx); err != nil {
		s.store.Close()
		return err
	}
	s.timers = timers.Start(s.store, s.timerHealth, s.streamsRead)
	close(s.started)
	return nil
}

func (s *Streams) streamsRead() (names []string) {
	for _, sub := range s.list() {
		if name := sub.reader.Stream(); name != "" {
			names = append(names, name)
		}
	}
	return names
}

func (s *Streams) ready() error {
	select {
	case <-s.started:
		return nil
	default:
		return core.ErrUnavailable.Withf("the host of %q has not started", s.host.Name())
	}
}

func (s *Streams) openAll(ctx context.Context) error {
	s.mu.Lock()
	s.open = true
	subs := slices.Clone(s.subs)
	s.mu.Unlock()
	// A wildcard's stream must exist before a subject within it can get its own.
	breadth := func(sub *Sub) int {
		return strings.Count(sub.subject, "*") + maxSubject*strings.Count(sub.subject, ">")
	}
	slices.SortStableFunc(subs, func(a, b *Sub) int { return breadth(b) - breadth(a) })
	for _, sub := range subs {
		if err := sub.open(ctx); err != nil {
			return errors.Join(err, s.closeAll(ctx))
		}
	}
	return nil
}

func (s *Streams) closeAll(ctx context.Context) error {
	s.mu.Lock()
	s.closed = true
	subs := slices.Clone(s.subs)
	s.mu.Unlock()
	errs := make([]error, len(subs))
	var closing sync.WaitGroup
	for i, sub := range subs {
		closing.Go(func() { errs[i] = sub.Close(ctx) })
	}
	closing.Wait()
	return errors.Join(errs...)
}

func (s *Streams) stop(ctx context.Context) error {
	defer s.store.Close()
	defer s.timers.Stop(ctx)
	all := int64(s.cfg.MaxPendingPublishes)
	if err := s.pending.Acquire(ctx, all); err != nil {
		return fmt.Errorf("some asynchronous publishes may not be stored: %w", err)
	}
	s.pending.Release(all)
	return nil
}

func (s *Streams) list() []*Sub {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.subs)
}

// health fails with a driver.Degraded if the host can still take work.
func (s *Streams) health(context.Context) error {
	ready, err := s.timerHealth.Current()
	for _, sub := range s.list() {
		fine, problem := sub.status()
		ready, err = ready && fine, errors.Join(err, problem)
	}
	if err != nil && ready {
		return driver.Degraded{Err: err}
	}
	return err
}
