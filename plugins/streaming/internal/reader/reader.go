// Package reader runs one subscription. Its feeds pull messages into a queue, from which its
// workers take them. Its ledger settles each attempt, and its tracker watches the consumer.
// With keys, only the group's leader pulls, and the other members work for it.
package reader

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/group"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/health"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/pull"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/schedule"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/store"
)

// turnPoll is how often a member that waits for its turn asks.
const turnPoll = 25 * time.Millisecond

// Reader is safe for concurrent use.
type Reader struct {
	cfg     Config
	store   *store.Store // set by Open
	members group.Members

	queue   *schedule.Queue[*message]
	feeds   feeds
	workers workers
	ledger  ledger
	tracker tracker
	sharing sharing
	jobs    jobs

	life      context.Context // ends when handlers are given up
	abandon   context.CancelFunc
	intake    context.Context // ends when Close begins
	endIntake context.CancelFunc
	patience  context.Context // ends when any Close is out of time
	hurry     context.CancelFunc

	lifecycle      sync.Mutex
	opened, closed bool
	busy           sync.WaitGroup // the goroutines that end with intake
	ticking        sync.WaitGroup

	listening sync.Mutex
	listeners []*nats.Subscription
}

// New returns a reader that does nothing until Open.
func New(cfg Config) *Reader {
	r := &Reader{cfg: cfg}
	r.life, r.abandon = context.WithCancel(context.Background())
	r.intake, r.endIntake = context.WithCancel(r.life)
	r.patience, r.hurry = context.WithCancel(r.life)
	r.feeds.r, r.workers.r, r.ledger.r, r.sharing.r, r.jobs.r = r, r, r, r, r
	r.tracker.r, r.tracker.nudge = r, make(chan struct{}, 1)
	rules := schedule.Config[*message]{Slots: cfg.Concurrency, Shed: (*message).shed}
	if cfg.Key != nil {
		rules.Keyed, rules.Open, r.sharing.doubt = true, r.sharing.mayRun, make(chan struct{}, 1)
	}
	if cfg.Pause {
		rules.ProbeDelay = cfg.delay
	}
	r.queue = schedule.New(rules)
	return r
}

// Open finds or makes the consumer, and starts to read. Ctx bounds only that.
func (r *Reader) Open(ctx context.Context, s *store.Store) error {
	r.lifecycle.Lock()
	defer r.lifecycle.Unlock()
	if r.closed {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.intake, cancel)() // Close waits for the lock
	r.store = s
	err := r.attach(ctx)
	if r.Closing() {
		return nil // Close takes over
	} else if err != nil {
		return err
	}
	r.opened = true
	r.workers.start()
	r.busy.Go(r.tracker.watch)
	r.busy.Go(r.takeTurn)
	r.ticking.Go(r.tick)
	return nil
}

func (r *Reader) attach(ctx context.Context) error {
	err := r.keep(r.store.Conn.Subscribe(terminatedPrefix+"*."+r.cfg.ID.Consumer, r.feeds.onTerminated))
	if err != nil {
		return err
	}
	domain, err := fault.Persist(ctx, r.store.Domain)
	if err != nil {
		return err
	}
	r.members = group.Members{Conn: r.store.Conn, Consumer: r.cfg.ID.Consumer, Domain: domain}
	if err = r.answer(group.Member, r.active); err == nil && r.cfg.Strict {
		err = r.answer(group.Strict, r.active)
	}
	if err != nil {
		return err
	}
	return fault.Retry(ctx, r.tracker.attach)
}

func (r *Reader) active() bool { return r.intake.Err() == nil }

// Closing reports whether Close has begun.
func (r *Reader) Closing() bool { return !r.active() }

// Stream returns the name of the stream that is read, or "" before Open.
func (r *Reader) Stream() string {
	if c := r.feeds.consumer.Load(); c != nil {
		return c.Stream
	}
	return ""
}

// Backlog returns the group's unsettled messages and its dead letters, as of the last check.
func (r *Reader) Backlog() (lag, deadLetters uint64) {
	if c := r.feeds.consumer.Load(); c != nil {
		lag = store.Lag(c)
	}
	return lag, r.tracker.letters.Load()
}

func (r *Reader) answer(role group.Role, holds func() bool) error {
	return r.keep(r.members.Answer(role, holds, r.tracker.checkSoon))
}

// keep lets a subscription last until the reader has handed back its messages.
func (r *Reader) keep(sub *nats.Subscription, err error) error {
	r.listening.Lock()
	defer r.listening.Unlock()
	if err == nil {
		r.listeners = append(r.listeners, sub)
	}
	return err
}

// takeTurn starts to read, once that can no longer spoil the order that other members keep.
func (r *Reader) takeTurn() {
	var before []group.Role
	switch {
	case r.cfg.Key != nil:
		before = append(before, group.Pulling)
	case r.feeds.everOrdered():
		before = append(before, group.Ordered)
	}
	if r.cfg.Key == nil && r.cfg.Lineage != r.cfg.Instance {
		before = append(before, group.Lineage(r.cfg.Lineage))
	}
	for wait := turnPoll; r.members.Any(r.intake, before...) || !r.store.Conn.IsConnected(); wait = min(wait+turnPoll, 10*turnPoll) {
		if wait == 9*turnPoll {
			r.cfg.Health.Log.Info("the subscription waits for a member that it replaces, or whose order_by differs, to leave")
		}
		if !fault.Sleep(r.intake, wait) {
			return
		}
	}
	var err error
	if r.cfg.Key != nil {
		err = r.sharing.run()
	} else {
		r.tracker.returnAgain(r.intake)
		err = errors.Join(
			r.answer(group.Pulling, r.active),
			r.answer(group.Working, func() bool { return r.active() && !r.queue.Paused() }),
			r.answer(group.Lineage(r.cfg.Lineage), func() bool { return true }),
			r.feeds.start(),
		)
	}
	if err != nil && r.active() {
		r.cfg.Health.Set(health.Order, fmt.Errorf("it cannot start to read: %w", err))
	}
}

func (r *Reader) tick() {
	ticker := time.NewTicker(pull.TickInterval(r.cfg.AckWait))
	defer ticker.Stop()
	for {
		select {
		case <-r.life.Done():
			return
		case <-ticker.C:
		}
		r.workers.takeOverStuck()
		r.queue.Tick()
		r.feeds.tick()
		r.sharing.tick()
		r.ledger.showPause()
	}
}

// Owns reports whether ctx is that of one of the reader's handlers.
func (r *Reader) Owns(ctx context.Context) bool {
	a := AttemptFrom(ctx)
	return a != nil && a.r == r
}

// EndIntake makes the reader start no more messages. Close does the rest.
func (r *Reader) EndIntake() { r.endIntake() }

// Close finishes the running handlers, and hands the other messages back. If ctx ends first it cancels
// those handlers. With forget it deletes the position, unless other members still share it.
func (r *Reader) Close(ctx context.Context, forget bool) (err error) {
	r.endIntake()
	// An earlier Close may hold the lock, and have more time than this one.
	stopHurrying := context.AfterFunc(ctx, r.hurry)
	r.lifecycle.Lock()
	defer r.lifecycle.Unlock()
	stopHurrying()
	var returned []string
	first, lasts := !r.closed, r.cfg.ID.Kind.Lasts()
	if r.closed = true; first {
		returned, err = r.drain(ctx)
	}
	// What follows is short, and gets time even if ctx has none.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fault.RequestTime)
	defer cancel()
	switch {
	case !r.opened:
	case forget && lasts:
		err = errors.Join(err, r.tracker.deleteIfLast(ctx))
	case !first || !r.store.Conn.IsConnected():
	case lasts:
		r.tracker.saveAtClose(ctx, returned)
	default:
		_ = r.tracker.deleteIfLast(ctx) // else the server does, after a while
	}
	return err
}

// drain ends every goroutine that does not run a handler, and returns what feeds.handBack does.
func (r *Reader) drain(ctx context.Context) (returned []string, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.patience, cancel)()
	r.queue.Wake()
	r.sharing.retire()
	r.feeds.stop(ctx)
	idle := make(chan struct{})
	go func() {
		r.busy.Wait()
		close(idle)
	}()
	select {
	case <-idle:
	case <-ctx.Done():
		if n := r.workers.running(); n > 0 {
			err = fmt.Errorf("the subscription to %q cancelled %d handlers: %w", r.cfg.Subject, n, ctx.Err())
		}
		r.abandon()
		select {
		case <-idle:
		case <-time.After(fault.RetryPause):
		}
	}
	returned = r.feeds.handBack()
	r.abandon()
	r.ticking.Wait()
	r.sharing.leave()
	r.listening.Lock()
	defer r.listening.Unlock()
	for _, listener := range r.listeners {
		_ = listener.Unsubscribe() // fails only if the connection is closed
	}
	return returned, err
}
