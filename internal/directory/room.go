package directory

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/internal/link"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/wildcard"
)

// room is a topic whose announcements this host follows.
type room struct {
	topic string
	subs  link.Subs
	seat  *seat // set while this host serves the topic

	opened   chan struct{} // closed once ready or err is set
	ready    bool
	err      error
	shunned  bool // its direct subjects are denied to this host
	visitors int
	used     atomic.Bool
	idleAt   time.Time
}

// tellSubject is where the hosts of topic announce themselves. Nobody can
// publish to a wildcard, so those topics share a subject by their first part.
func tellSubject(topic string) string {
	if !isWild(topic) {
		return wire.Subject(wire.Tell, wire.All, topic)
	}
	if first, _, _ := strings.Cut(topic, "."); first != "*" && first != ">" {
		return wire.Wild + "." + first
	}
	return wire.Wild
}

// hearing lists the subjects on which overlapping topics are announced.
func hearing(topic string) []string {
	subjects := []string{wire.Wild}
	if first, _, nested := strings.Cut(topic, "."); nested || first == ">" {
		subjects = append(subjects, wire.Wild+"."+first)
	}
	// Last, so that it is the one that a denial names.
	return append(subjects, wire.Subject(wire.Tell, wire.All, topic))
}

func (d *Directory[T]) addRoom(topic string) *room {
	r := &room{topic: topic, opened: make(chan struct{}), idleAt: time.Now().Add(watchIdle)}
	d.rooms[topic] = r
	d.watched++
	if isWild(topic) {
		d.wildRooms = append(d.wildRooms, r)
	}
	return r
}

// Watch starts to learn a topic's routes in the background, unless it has or there is no room.
func (d *Directory[T]) Watch(topic string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, served := d.knows(topic); served || d.rooms[topic] != nil || d.watched >= MaxWatched || d.life.Err() != nil {
		return
	}
	r := d.addRoom(topic)
	d.running.Go(func() { d.open(d.life, r) })
}

// Visit runs use while the table holds the topic's routes.
func (d *Directory[T]) Visit(ctx context.Context, topic string, use func() error) error {
	d.mu.Lock()
	r := d.rooms[topic]
	if r == nil || r.err != nil {
		if r != nil {
			d.closeRoom(r)
		}
		if d.life.Err() != nil {
			d.mu.Unlock()
			return errors.New("the host has stopped")
		}
		r = d.addRoom(topic)
		d.running.Go(func() { d.open(d.life, r) })
	}
	r.visitors++
	r.used.Store(true)
	d.mu.Unlock()
	defer func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if r.visitors--; d.watched > MaxWatched && r.vacant() {
			d.closeRoom(r)
		}
	}()
	select {
	case <-r.opened:
	case <-ctx.Done():
		return ctx.Err()
	}
	if r.err != nil {
		return r.err
	}
	return use()
}

func (r *room) vacant() bool {
	return r.seat == nil && r.visitors == 0 && (r.ready || r.err != nil)
}

func (d *Directory[T]) open(ctx context.Context, r *room) {
	var subs link.Subs
	var err error
	if d.link != nil {
		var wants []link.Want
		for _, subject := range hearing(r.topic) {
			wants = append(wants, link.Want{Subject: subject, Chan: d.in})
		}
		// Every room hears the wildcard subjects; one queue group makes that one copy.
		for i := range wants[:len(wants)-1] {
			wants[i].Queue = d.cfg.Host
		}
		if subs, err = d.link.Listen(ctx, wants...); err == nil {
			err = d.survey(ctx, r.topic)
		}
	}
	if err != nil {
		subs.Close()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	r.subs, r.ready, r.err = subs, err == nil, err
	close(r.opened)
}

// closeRoom stops following r and forgets what no other room needs.
func (d *Directory[T]) closeRoom(r *room) {
	if d.rooms[r.topic] != r {
		return
	}
	d.subsToClose = append(d.subsToClose, r.subs...)
	delete(d.rooms, r.topic)
	d.watched--
	d.wildRooms = slices.DeleteFunc(d.wildRooms, func(w *room) bool { return w == r })
	for m := range d.membersOn(r.topic) {
		if !d.follows(m.Topic) {
			d.drop(m, false)
		}
	}
	for e := range d.reserved {
		if wildcard.Overlap(e.pattern.Topic, r.topic) && !d.follows(e.pattern.Topic) {
			d.release(e)
		}
	}
}

// roomsOn returns the rooms whose topic overlaps topic.
func (d *Directory[T]) roomsOn(topic string) []*room {
	var rooms []*room
	if pattern.MayBeWild(topic) {
		for _, r := range d.rooms {
			if wildcard.Overlap(r.topic, topic) {
				rooms = append(rooms, r)
			}
		}
		return rooms
	}
	if r := d.rooms[topic]; r != nil {
		rooms = append(rooms, r)
	}
	for _, r := range d.wildRooms {
		if pattern.Covers(r.topic, topic) {
			rooms = append(rooms, r)
		}
	}
	return rooms
}

func (d *Directory[T]) follows(topic string) bool { return len(d.roomsOn(topic)) > 0 }

// seatsOn returns the served rooms whose topic overlaps topic.
func (d *Directory[T]) seatsOn(topic string) []*room {
	return slices.DeleteFunc(d.roomsOn(topic), func(r *room) bool { return r.seat == nil })
}

// Shun stops direct calls on a topic, after the server denied one.
func (d *Directory[T]) Shun(topic string, why error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r := d.rooms[topic]; r != nil && !r.shunned {
		r.shunned = true
		d.cfg.Logger.Warn("calling on the topic subject", "topic", topic, "reason", why)
	}
}
