package streaming

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// Keys of the notes on a subscription's route.
const (
	NoteSubject = "patchbay.durable.subject"
	NoteQueue   = "patchbay.durable.queue"
)

// memberWait is how long the other members of a group have to answer.
const memberWait = time.Second

// Sub is a running subscription.
type Sub struct {
	streams *Streams
	opts    Subscription
	id      identity
	log     *slog.Logger
	route   *core.Route
	pattern string // of a bridged message
	fields  string // its part after the topic
	match   func(*Delivery) (job, error)
	key     func(*Delivery) string // nil without OrderBy

	unlisted atomic.Bool // the host may not read the routing table

	life      context.Context // ends when handlers are given up
	abandon   context.CancelFunc
	intake    context.Context // ends when Close begins
	endIntake context.CancelFunc
	patience  context.Context // ends when any Close is out of time
	hurry     context.CancelFunc

	lifecycle      sync.Mutex
	opened, closed bool
	listeners      []*nats.Subscription
	workers        sync.WaitGroup // and the watch
	keeper         sync.WaitGroup

	// Only the watch uses these, once the subscription is open.
	position position
	saved    position
	nudge    chan struct{}

	queue
	troubles troubles
}

func (s *Streams) newSub(o Subscription) (*Sub, error) {
	o, err := o.withDefaults(s.host.Name())
	if err != nil {
		return nil, err
	}
	sub := &Sub{streams: s, opts: o, id: identify(o, s.cfg.ClientID, s.host.ID()), nudge: make(chan struct{}, 1)}
	sub.log = s.host.Logger().With("subject", o.Subject, "group", sub.id.group)
	sub.key, _ = keyReader(o.OrderBy) // checked above
	sub.life, sub.abandon = context.WithCancel(context.Background())
	sub.intake, sub.endIntake = context.WithCancel(sub.life)
	sub.patience, sub.hurry = context.WithCancel(sub.life)
	sub.troubles.init(sub.log, s.cfg.ReportFor)
	sub.initQueue(o)
	return sub, nil
}

// add gives a subscription its route and, on a started host, opens it.
func (s *Streams) add(ctx context.Context, sub *Sub, addRoute func([]core.RouteOption) (*core.Route, error)) (_ *Sub, err error) {
	if err := s.checkOwnRoutes(sub.opts.Subject); err != nil {
		return nil, err
	}
	taken := func(other *Sub) bool { return other.id == sub.id }
	errTaken := core.ErrInvalid.Withf("the host already subscribes to %q as %q; give the other subscription a Durable name", sub.opts.Subject, sub.id.group)
	if slices.ContainsFunc(s.list(), taken) {
		return nil, errTaken
	}
	notes := []core.RouteOption{core.Local(), core.Attach(driver.Note{Key: NoteSubject, Value: sub.opts.Subject})}
	if !sub.opts.FanOut {
		notes = append(notes, core.Attach(driver.Note{Key: NoteQueue, Value: sub.id.group}))
	}
	if sub.route, err = addRoute(notes); err != nil {
		return nil, err
	}
	s.mu.Lock()
	open := s.open
	switch {
	case s.closed:
		err = errStopped
	case slices.ContainsFunc(s.subs, taken):
		err = errTaken
	default:
		s.subs = append(s.subs, sub)
	}
	s.mu.Unlock()
	if err == nil && open {
		if err = sub.open(ctx); sub.intake.Err() != nil {
			err = errStopped
		}
	}
	if err != nil {
		return nil, errors.Join(err, sub.Close(ctx))
	}
	return sub, nil
}

func (s *Sub) open(ctx context.Context) error {
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	if s.closed {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.intake, cancel)() // Close waits for the lock
	err := s.listen(membersPrefix+s.id.consumer, func(msg *nats.Msg) {
		if msg.Reply == "" {
			s.checkSoon()
		} else if s.intake.Err() == nil {
			_ = msg.Respond(nil) // the asker gives up by itself
		}
	})
	if err == nil {
		err = s.listen(terminatedPrefix+"*."+s.id.consumer, s.onTerminated)
	}
	if err == nil {
		_, err = persist(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, s.attach(ctx) })
	}
	if s.intake.Err() != nil {
		return nil // Close takes over
	} else if err != nil {
		return fmt.Errorf("subscribing to %q: %w", s.opts.Subject, err)
	}
	s.opened = true
	for i := range s.slots {
		s.workers.Add(1)
		go s.work(&s.slots[i], nil)
	}
	s.workers.Go(s.watch)
	s.keeper.Go(s.keep)
	s.checkSoon() // replays may be waiting
	return nil
}

func (s *Sub) listen(subject string, handle nats.MsgHandler) error {
	listener, err := s.streams.conn().Subscribe(subject, handle)
	if err == nil {
		s.listeners = append(s.listeners, listener)
	}
	return err
}

// Close finishes the running handlers, hands the other messages back, and keeps
// the position. If ctx ends first it cancels those handlers. Called with the
// context of the subscription's own handler, it returns at once.
func (s *Sub) Close(ctx context.Context) error { return s.end(ctx, s.opts.Ephemeral) }

// Unsubscribe is Close that also deletes the position, unless other members
// still share it. Dead letters stay.
func (s *Sub) Unsubscribe(ctx context.Context) error { return s.end(ctx, true) }

func (s *Sub) end(ctx context.Context, forget bool) error {
	s.endIntake()
	if d := DeliveryFrom(ctx); d != nil && d.sub == s { // a handler cannot wait for itself
		go func() {
			if err := s.end(context.Background(), forget); err != nil {
				s.log.Warn("the subscription did not close cleanly", "error", err)
			}
		}()
		return nil
	}
	// An earlier Close may hold the lock, and have more time than this one.
	stopHurrying := context.AfterFunc(ctx, s.hurry)
	s.lifecycle.Lock()
	defer s.lifecycle.Unlock()
	stopHurrying()
	var errs []error
	first := !s.closed
	if s.closed = true; first {
		errs = append(errs, s.drain(ctx))
	}
	// What follows is short, and gets time even if ctx has none.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTime)
	defer cancel()
	switch connected := s.opened && s.streams.conn().IsConnected(); {
	case s.opened && forget && !s.opts.Ephemeral:
		errs = append(errs, s.deleteIfLast(ctx))
	case !connected || !first:
	case forget:
		_ = s.deleteIfLast(ctx) // else the server does, after a while
	default:
		s.savePositionAtClose(ctx)
	}
	if first {
		errs = append(errs, s.route.Remove(ctx))
		s.streams.mu.Lock()
		s.streams.subs = slices.DeleteFunc(s.streams.subs, func(other *Sub) bool { return other == s })
		s.streams.mu.Unlock()
	}
	return errors.Join(errs...)
}

// drain ends intake and every goroutine that does not run a handler.
func (s *Sub) drain(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.patience, cancel)()
	for _, listener := range s.listeners {
		_ = listener.Unsubscribe() // fails only if the connection is closed
	}
	s.stopFeeds(ctx)
	idle := make(chan struct{})
	go func() {
		s.workers.Wait()
		close(idle)
	}()
	select {
	case <-idle:
	case <-ctx.Done():
		if n := s.running(); n > 0 {
			err = fmt.Errorf("the subscription to %q cancelled %d handlers: %w", s.opts.Subject, n, ctx.Err())
		}
		s.abandon()
		select {
		case <-idle:
		case <-time.After(retryPause):
		}
	}
	s.handBack()
	s.abandon()
	s.keeper.Wait()
	return err
}

func (s *Sub) deleteIfLast(ctx context.Context) error {
	nc, js := s.streams.conn(), s.streams.js
	if err := nc.FlushWithContext(ctx); err != nil {
		return err
	}
	asking, cancel := context.WithTimeout(ctx, memberWait)
	defer cancel()
	if _, err := nc.RequestWithContext(asking, membersPrefix+s.id.consumer, nil); err == nil {
		return nil
	}
	if !s.opts.Ephemeral {
		if err := s.streams.erase(ctx, positionPrefix+s.id.consumer); err != nil {
			return err
		}
	}
	s.mu.Lock()
	name := s.main.stream
	s.mu.Unlock()
	if err := js.DeleteConsumer(ctx, name, s.id.consumer); !isMissing(err) {
		return err
	}
	return nil
}

func isMissing(err error) bool {
	return errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrConsumerNotFound) || errors.Is(err, jetstream.ErrMsgNotFound)
}

// Err returns what is wrong with the subscription, as the host's health check
// does: for instance ErrNoHandler, ErrDeleted or ErrSkipped.
func (s *Sub) Err() error {
	if err := s.troubles.current(); err != nil {
		return fmt.Errorf("subscription to %q: %w", s.opts.Subject, err)
	}
	return nil
}
