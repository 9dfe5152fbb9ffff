package directory

import (
	"slices"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/wildcard"
)

// Target says where a message belongs.
type Target[T any] struct {
	Pattern  *pattern.Pattern // nil when nothing fits
	Own      T                // set if this host holds the pattern
	Host     string           // another holder, if there is one and it is needed
	Service  string           // that holder's service, or the one that Reserved waits for
	Queue    string
	Timeout  time.Duration
	Direct   bool // Host takes calls on its direct subject
	Reserved bool
	HasTopic bool
	Known    bool // the table has the topic's routes
	Served   bool // this host serves the topic, so its table has the last word
}

// Resolve finds the most specific route for a message. With elsewhere, it names
// another holder even if this host is one.
func (d *Directory[T]) Resolve(t *Target[T], topic string, body []byte, elsewhere bool) error {
	slot := d.memos.slot(body)
	known := slot.Load()
	current := known != nil && known.version == d.mu.version.Load()
	if current && !elsewhere && known.recall(t, topic, body) {
		return nil
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	m, err := d.index.Best(topic, body, d.shapeOf)
	*t = Target[T]{Pattern: m.Pattern, HasTopic: m.HasTopic}
	e := m.Value
	if e == nil {
		t.Known, t.Served = d.knows(topic)
		return err
	}
	holders := d.aim(t, e, topic, elsewhere)
	if !current && !elsewhere && m.Prefix > 0 {
		fresh := &memo[T]{d.mu.version.Load(), topic, slices.Clone(body[:m.Prefix]), nil, &e.turn}
		for i := range max(len(holders), 1) {
			fresh.targets = append(fresh.targets, t.at(holders, i))
		}
		slot.Store(fresh)
	}
	if len(holders) > 0 {
		*t = t.at(holders, nextTurn(&e.turn, len(holders)))
	}
	return nil
}

// aim fills in what is the same for every call to e, and returns the holders to choose from.
func (d *Directory[T]) aim(t *Target[T], e *entry[T], topic string, elsewhere bool) []*member {
	t.Queue, t.Timeout = e.queue, e.timeout
	if e.mine != nil && !elsewhere {
		t.Own, t.Known, t.Served = e.own, true, true
		return nil
	}
	t.Known, t.Served = d.knows(topic)
	if t.Reserved = len(e.near) == 0; e.kept != nil {
		t.Service = e.kept.service
	} else {
		t.Service = d.cfg.Service
	}
	return e.near
}

func (t Target[T]) at(holders []*member, i int) Target[T] {
	if i < len(holders) {
		t.Host, t.Service, t.Direct = holders[i].Host, holders[i].service, holders[i].direct
	}
	return t
}

func (d *Directory[T]) shapeOf(e *entry[T]) *pattern.Shape {
	if e.mine == nil {
		return pattern.NoKeys // whoever runs it checks it
	}
	return d.cfg.ShapeOf(e.own)
}

func (d *Directory[T]) knows(topic string) (known, served bool) {
	if r := d.rooms[topic]; r != nil {
		if !r.used.Load() {
			r.used.Store(true)
		}
		known, served = r.ready && !r.shunned, r.seat != nil
	}
	for _, r := range d.wildRooms {
		if r.seat != nil && pattern.Covers(r.topic, topic) {
			return true, true
		}
	}
	return known, served
}

// Serves reports whether this host has joined a topic that covers subject.
func (d *Directory[T]) Serves(subject string) bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	_, served := d.knows(subject)
	return served
}

// Holder is a host that holds a route.
type Holder struct{ Host, Service string }

func (d *Directory[T]) holdersOf(e *entry[T], into []Holder) []Holder {
	if e.mine != nil {
		into = append(into, Holder{d.cfg.Host, d.cfg.Service})
	}
	for _, m := range e.holders {
		into = append(into, Holder{m.Host, m.service})
	}
	return into
}

// Holders returns every host with a route that fits the message.
func (d *Directory[T]) Holders(topic string, body []byte) ([]Holder, error) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	entries, _, err := d.index.All(nil, topic, body)
	var holders []Holder
	for _, e := range entries {
		holders = d.holdersOf(e, holders)
	}
	slices.SortFunc(holders, func(a, b Holder) int { return strings.Compare(a.Host, b.Host) })
	return slices.Compact(holders), err
}

// Row is one pattern of the table.
type Row struct {
	Pattern     *pattern.Pattern
	Holders     []Holder
	ReservedFor string
}

// Rows lists the patterns that overlap topic, the most specific first.
func (d *Directory[T]) Rows(topic string) []Row {
	d.mu.RLock()
	defer d.mu.RUnlock()
	var rows []Row
	for _, e := range d.entries {
		if wildcard.Overlap(e.pattern.Topic, topic) {
			row := Row{Pattern: e.pattern, Holders: d.holdersOf(e, nil)}
			if e.kept != nil {
				row.ReservedFor = e.kept.service
			}
			rows = append(rows, row)
		}
	}
	slices.SortFunc(rows, func(a, b Row) int { return pattern.Compare(a.Pattern, b.Pattern) })
	return rows
}

// Reservations maps each reserved pattern of the served topics to its service.
func (d *Directory[T]) Reservations() map[string]string {
	d.mu.RLock()
	defer d.mu.RUnlock()
	services := map[string]string{}
	for e := range d.reserved {
		if len(d.seatsOn(e.pattern.Topic)) > 0 {
			services[e.pattern.String()] = e.kept.service
		}
	}
	return services
}
