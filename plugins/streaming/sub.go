package streaming

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/health"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/reader"
)

// Keys of the notes on a subscription's route.
const (
	NoteSubject = "patchbay.durable.subject"
	NoteQueue   = "patchbay.durable.queue"
)

// Sub is a running subscription.
type Sub struct {
	streams *Streams
	subject string
	id      format.Identity
	health  *health.Status
	reader  *reader.Reader
	route   *core.Route
}

// newSub returns a subscription that gives each attempt to handle. Typed is the type of its messages, or nil.
func (s *Streams) newSub(o Subscription, typed reflect.Type, handle func(*Sub, *reader.Attempt) error) (*Sub, error) {
	if err := errors.Join(o.check(), checkKeyField(o.OrderBy, typed)); err != nil {
		return nil, invalid(fmt.Errorf("subscription to %q: %w", format.Clip(o.Subject, maxSubject), err))
	}
	host, cfg := s.host, o.readerConfig()
	sub := &Sub{streams: s, subject: o.Subject, id: o.identity(host.Name(), s.cfg.ClientID, host.Config().Lineage)}
	sub.health = health.New(host.Logger().With("subject", o.Subject, "group", sub.id.Group), s.cfg.ReportFor)
	cfg.ID, cfg.Health, cfg.Key = sub.id, sub.health, keyReader(o.OrderBy, typed, sub.health)
	cfg.Instance, cfg.Lineage, cfg.CanAnswer, cfg.Suspects = host.ID(), host.Config().Lineage, host.Driver().CanAnswer, s.suspects
	cfg.Handle, cfg.Judge = func(a *reader.Attempt) error { return handle(sub, a) }, judge
	if sub.id.Kind == format.Durable && o.Group == "" && (s.cfg.ClientID == "" || o.Durable == "") && host.Driver().Unnamed() {
		cfg.RefuseNew = core.ErrInvalid.Withf("a new position would be named after the program's file, and be lost when that is renamed; "+
			"set the service's name (name: %s), or the subscription's group", host.Name())
	}
	sub.reader = reader.New(cfg)
	return sub, nil
}

// add gives a subscription its route and, on a started host, opens it.
func (s *Streams) add(ctx context.Context, sub *Sub, addRoute func([]core.RouteOption) (*core.Route, error)) (_ *Sub, err error) {
	if err := s.checkOwnRoutes(sub.subject); err != nil {
		return nil, err
	}
	taken := func(other *Sub) bool { return other.id == sub.id }
	errTaken := core.ErrInvalid.Withf("the host already subscribes to %q as %q; give each subscription a group of its own", sub.subject, sub.id.Group)
	if slices.ContainsFunc(s.list(), taken) {
		return nil, errTaken
	}
	notes := []core.RouteOption{core.Local(), core.Attach(driver.Note{Key: NoteSubject, Value: sub.subject}, sub)}
	if sub.id.Kind != format.FanOut {
		notes = append(notes, core.Attach(driver.Note{Key: NoteQueue, Value: sub.id.Group}))
	}
	if sub.route, err = addRoute(notes); err != nil {
		return nil, err
	}
	s.mu.Lock()
	open := s.open
	switch {
	case s.closed:
		err = fault.ErrStopped
	case slices.ContainsFunc(s.subs, taken):
		err = errTaken
	default:
		s.subs = append(s.subs, sub)
	}
	s.mu.Unlock()
	if err == nil && open {
		if err = sub.open(ctx); sub.reader.Closing() {
			err = fault.ErrStopped
		}
	}
	if err != nil {
		return nil, errors.Join(err, sub.Close(ctx))
	}
	return sub, nil
}

func (s *Sub) open(ctx context.Context) error {
	if err := s.reader.Open(ctx, s.streams.store); err != nil {
		return fmt.Errorf("subscribing to %q: %w", s.subject, err)
	}
	s.streams.timers.CheckSoon()
	return nil
}

// Name returns the name of the subscription's position, which is its JetStream consumer's. All members have the same.
func (s *Sub) Name() string { return s.id.Consumer }

// Backlog returns how many messages the subscription's group has not settled, and how many dead letters
// it has. The figures are up to five seconds old. A plugin finds the method attached to the subscription's route.
func (s *Sub) Backlog() (lag, deadLetters uint64) { return s.reader.Backlog() }

// Close finishes the running handlers, hands the other messages back, and keeps
// the position. If ctx ends first it cancels those handlers. Called with the
// context of the subscription's own handler, it returns at once.
func (s *Sub) Close(ctx context.Context) error { return s.end(ctx, false) }

// Unsubscribe is Close that also deletes the position, unless other members
// still share it. Dead letters stay.
func (s *Sub) Unsubscribe(ctx context.Context) error { return s.end(ctx, true) }

func (s *Sub) end(ctx context.Context, forget bool) error {
	if s.reader.Owns(ctx) { // a handler cannot wait for itself
		s.reader.EndIntake()
		go func() {
			if err := s.end(context.Background(), forget); err != nil {
				s.health.Log.Warn("the subscription did not close cleanly", "error", err)
			}
		}()
		return nil
	}
	err := s.reader.Close(ctx, forget)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), fault.RequestTime)
	defer cancel()
	err = errors.Join(err, s.route.Remove(ctx))
	s.streams.mu.Lock()
	defer s.streams.mu.Unlock()
	s.streams.subs = slices.DeleteFunc(s.streams.subs, func(other *Sub) bool { return other == s })
	return err
}

// Err returns what is wrong with the subscription, as the host's health check
// does: for instance ErrNoHandler, ErrPaused, ErrDeleted or ErrSkipped.
func (s *Sub) Err() error {
	_, err := s.status()
	return err
}

func (s *Sub) status() (ready bool, err error) {
	if ready, err = s.health.Current(); err != nil {
		err = fmt.Errorf("subscription to %q: %w", s.subject, err)
	}
	return ready, err
}
