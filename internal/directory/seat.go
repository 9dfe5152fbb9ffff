package directory

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/internal/link"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// seat is this host's presence on a topic. Changes to one seat must not overlap.
type seat struct {
	rev    uint64
	offers map[string]Offer
	subs   link.Subs
	gone   bool // it has said goodbye, and only finishes its calls
	beatAt time.Time
	pause  time.Duration
}

// Own is one of this host's routes.
type Own[T any] struct {
	Pattern *pattern.Pattern
	Queue   string
	Timeout time.Duration
	Handle  T
}

// Add enters routes of one topic and returns once its other hosts know them.
// After an error they are still in the table, for Remove to take out.
func (d *Directory[T]) Add(ctx context.Context, topic string, routes []Own[T]) error {
	return d.Visit(ctx, topic, func() error {
		change := report{Op: opChange}
		d.mu.Lock()
		r := d.rooms[topic]
		joining := r.seat == nil
		if joining {
			// Revisions never repeat, even if the host leaves the topic and comes back.
			r.seat = &seat{rev: uint64(max(time.Since(d.born).Microseconds(), 1)), offers: map[string]Offer{}, pause: tick} //nolint:gosec // positive
			r.seat.beatAt = time.Now().Add(patience)
			d.watched--
		}
		for _, own := range routes {
			e := d.entryFor(own.Pattern)
			e.own, e.mine = own.Handle, &Offer{Pattern: own.Pattern.String(), Queue: own.Queue, Timeout: own.Timeout}
			d.update(e)
			if joining {
				r.seat.offers[e.mine.Pattern] = *e.mine
			} else {
				change.Routes = append(change.Routes, *e.mine)
			}
		}
		d.mu.Unlock()
		switch {
		case d.link == nil:
			return nil
		case joining:
			return d.join(ctx, r)
		}
		return d.announce(ctx, r, change)
	})
}

func (d *Directory[T]) join(ctx context.Context, r *room) error {
	subs, err := d.link.Listen(ctx,
		link.Want{Subject: wire.Subject(wire.Ask, wire.All, r.topic), Queue: d.cfg.Host, Chan: d.in},
		link.Want{Subject: wire.Subject(wire.Ask, d.cfg.Host, r.topic), Queue: d.cfg.Host, Chan: d.in})
	if err != nil {
		return err
	}
	d.mu.Lock()
	r.seat.subs, r.seat.beatAt = subs, time.Now().Add(tick)
	d.mu.Unlock()
	d.link.Settle(ctx)
	return d.announce(ctx, r, report{Op: opFull})
}

// announce applies a change to the seat and tells the topic's hosts.
func (d *Directory[T]) announce(ctx context.Context, r *room, change report) error {
	s, subject, applied := r.seat, tellSubject(r.topic), false
	tell := func(op string) func(string) error {
		return func(reply string) error {
			d.speak.Lock()
			defer d.speak.Unlock()
			if !applied {
				applied = true
				d.mu.Lock()
				s.apply(change)
				d.mu.Unlock()
			}
			out := d.describe(op, r.topic, s)
			if op == opChange || op == opBye {
				out.Routes, out.Remove = change.Routes, change.Remove
			}
			return d.send(subject, reply, out)
		}
	}
	repeat := opBeat
	if change.Op == opBye {
		repeat = opBye
	}
	if !d.link.IsConnected() && len(change.Routes) == 0 && change.Op != opFull {
		_ = tell(change.Op)("") // the others catch up after the reconnect
		return nil
	}
	missing, err := d.confirm(ctx, r.topic, tell(change.Op), tell(repeat))
	if err == nil && len(missing) > 0 {
		d.cfg.Logger.Warn("hosts did not confirm a change of routes; they will catch up", "topic", r.topic, "hosts", len(missing))
	}
	return err
}

func (s *seat) apply(change report) {
	s.rev++
	s.gone = change.Op == opBye
	for _, o := range change.Routes {
		s.offers[o.Pattern] = o
	}
	for _, text := range change.Remove {
		delete(s.offers, text)
	}
}

// describe reports a seat's state. The caller holds speak.
func (d *Directory[T]) describe(op, topic string, s *seat) report {
	out := d.newReport(op, topic, 0)
	d.mu.RLock()
	defer d.mu.RUnlock()
	out.Rev = s.rev
	if op == opFull {
		out.Routes = slices.Collect(maps.Values(s.offers))
	}
	return out
}

// Remove takes out one of this host's routes once the topic's other hosts know.
func (d *Directory[T]) Remove(ctx context.Context, p *pattern.Pattern) (err error) {
	d.mu.RLock()
	r, e := d.rooms[p.Topic], d.entries[p.String()]
	held := e != nil && e.mine != nil
	d.mu.RUnlock()
	if !held {
		return nil
	}
	if d.link != nil && !r.seat.gone {
		err = d.announce(ctx, r, report{Op: opChange, Remove: []string{p.String()}})
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	var none T
	e.own, e.mine = none, nil
	delete(r.seat.offers, p.String())
	d.release(e)
	return err
}

// Leave tells the topic's hosts to send no more calls. The routes that this
// host still has become reserved, unless someone else holds them.
func (d *Directory[T]) Leave(ctx context.Context, topic string) error {
	r := locked(d, func() *room { return d.rooms[topic] })
	if d.link == nil || r == nil || r.seat == nil || r.seat.gone {
		return nil
	}
	defer r.seat.subs.Close()
	return d.announce(ctx, r, report{Op: opBye})
}

// Vacate ends this host's say on a topic that it has left and has no routes on.
func (d *Directory[T]) Vacate(topic string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r := d.rooms[topic]; r != nil && r.seat != nil {
		r.seat = nil
		if d.watched++; r.vacant() {
			d.closeRoom(r)
		}
	}
}
