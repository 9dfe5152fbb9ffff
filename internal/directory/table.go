package directory

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/wildcard"
)

// entry is one pattern, with everyone who holds it.
type entry[T any] struct {
	pattern *pattern.Pattern
	own     T
	mine    *Offer // set while own is
	holders []*member
	kept    *reservation // set while nobody holds it
	removed time.Time    // when a holder last gave it up on purpose

	near    []*member // the holders to call
	queue   string
	timeout time.Duration
	turn    atomic.Uint32
}

// reservation keeps a pattern for a service that is down.
type reservation struct {
	service string
	born    time.Time // when its last holder started
	since   time.Time
	checked time.Time
}

// member is another host's presence on one topic.
type member struct {
	peer
	service, cluster string
	direct           bool
	rev              uint64 // 0 until its routes are known
	routes           map[string]Offer

	born, heard, expires, asked time.Time

	partial    []parsedOffer
	partialRev uint64
}

func (d *Directory[T]) entryFor(p *pattern.Pattern) *entry[T] {
	e := d.entries[p.String()]
	if e == nil {
		e = &entry[T]{pattern: p}
		d.entries[p.String()] = e
		d.index.Add(p, e)
	}
	return e
}

// update derives what follows from e's holders, and drops e when nothing keeps it.
func (d *Directory[T]) update(e *entry[T]) {
	var offers []Offer
	if e.mine != nil {
		offers = append(offers, *e.mine)
	}
	e.near = nil
	for _, m := range e.holders {
		offers = append(offers, m.routes[e.pattern.String()])
		if m.cluster == d.cluster {
			e.near = append(e.near, m)
		}
	}
	// Like a queue group, calls leave the cluster only when they have to.
	if e.near == nil {
		e.near = e.holders
	}
	if len(offers) > 0 {
		e.kept, e.queue, e.timeout = nil, offers[0].Queue, 0
	}
	for _, o := range offers {
		e.queue, e.timeout = min(e.queue, o.Queue), max(e.timeout, o.Timeout)
	}
	if e.kept != nil {
		d.reserved[e] = struct{}{}
		return
	}
	delete(d.reserved, e)
	if len(offers) == 0 {
		delete(d.entries, e.pattern.String())
		d.index.Remove(e.pattern)
	}
}

func (d *Directory[T]) hold(m *member, o parsedOffer) {
	e, text := d.entryFor(o.pattern), o.pattern.String()
	if _, held := m.routes[text]; !held {
		e.holders = append(e.holders, m)
	}
	m.routes[text] = o.Offer
	d.update(e)
}

// letGo takes a route from m. With keep, it stays reserved if m was its last holder.
func (d *Directory[T]) letGo(m *member, text string, keep bool) {
	if _, held := m.routes[text]; !held {
		return
	}
	e := d.entries[text]
	delete(m.routes, text)
	e.holders = slices.DeleteFunc(e.holders, func(h *member) bool { return h == m })
	switch {
	case !keep:
		e.removed = time.Now()
	case e.removed.Before(m.heard): // else it was removed or retired while m was already dead
		e.kept = &reservation{service: m.service, born: m.born, since: time.Now()}
	}
	d.update(e)
}

func (d *Directory[T]) drop(m *member, keep bool) {
	delete(d.members, m.peer)
	for text := range m.routes {
		d.letGo(m, text, keep)
	}
}

func (d *Directory[T]) release(e *entry[T]) {
	e.kept, e.removed = nil, time.Now()
	d.update(e)
}

// membersOn yields the members whose topic overlaps topic.
func (d *Directory[T]) membersOn(topic string) func(func(*member) bool) {
	return func(yield func(*member) bool) {
		for _, m := range d.members {
			if wildcard.Overlap(m.Topic, topic) && !yield(m) {
				return
			}
		}
	}
}

// within returns a subject inside both of two overlapping topics.
func within(a, b string) string {
	subject, _ := pattern.Meet(a, b)
	return subject
}
