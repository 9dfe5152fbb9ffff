// Package table is a host's only index of routes: its own, those of other hosts,
// and those that are reserved for a service that is down. It does no I/O. A lookup
// chooses no replica and changes nothing.
package table

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/pattern"
)

// Offer is an action as other hosts see it.
type Offer struct {
	Pattern string         `json:"pattern"`
	Queue   string         `json:"queue,omitempty"`
	Timeout time.Duration  `json:"timeout,omitempty"`
	Guards  []driver.Guard `json:"guards,omitempty"` // those that its special cases inherit
	// Verbatim is set if it also takes bodies that are not JSON objects.
	Verbatim bool `json:"verbatim,omitempty"`
	// Weight is its share of the calls, if that is not the default.
	Weight *int `json:"weight,omitempty"`
	// Sticky is the field whose value chooses the replica, or "".
	Sticky string `json:"sticky,omitempty"`
	// Late is set if it was added after its host had started.
	Late bool `json:"late,omitempty"`
	// Version orders the offers of one pattern. It is 0 if the host gave none.
	Version int64 `json:"version,omitempty"`
}

// Own is one of this host's routes.
type Own struct {
	Offer
	Parsed *pattern.Pattern
	Route  driver.Route
	Shape  *pattern.Shape // the keys that it can come to read
	Local  bool
}

func (o *Own) within(reach driver.Reach) bool { return !o.Local || reach.Has(driver.LocalRoutes) }

// Coverage is how much the table knows of a topic.
type Coverage uint8

// The degrees of coverage.
const (
	Unknown  Coverage = iota
	Followed          // it has the other hosts' routes
	Served            // this host is one of them, so its table has the last word
)

// Table is safe for concurrent use.
type Table struct {
	self  driver.Instance
	memos memos
	// version counts changes, and guardVersion those of guards.
	version, guardVersion atomic.Uint64

	mu        sync.RWMutex
	cluster   string
	topics    pattern.Topics[*topic]
	actions   pattern.Index[*entry]
	listeners pattern.Index[*entry]
}

// topic is the entries of one topic, with the subsets that would be slow to search for.
type topic struct {
	name                     string
	coverage                 Coverage
	entries                  map[string]*entry
	unheld, guarded, unsaved map[*entry]bool
	digest                   uint64   // of the unheld claims
	released                 []*entry // the oldest first
}

// entry is one pattern, with everyone who holds it.
type entry struct {
	pattern   *pattern.Pattern
	topic     *topic
	own       *Own
	listeners []*Own
	replicas  []*Replica
	shared    *Claim // set while other hosts know of own
	novel     bool   // nobody had claimed the pattern before own was shared

	claim   Claim
	saved   stamp
	removed time.Time // when a holder last gave it up on purpose

	// Derived by update.
	row    *Row // nil unless it is in the index of actions
	guards []driver.Guard
	mark   uint64 // its part of the topic's digest
	turn   atomic.Uint32
	load   load // of own
}

// New returns an empty table for a host.
func New(self driver.Instance) *Table { return &Table{self: self} }

// change runs a change under the lock, and outdates what was derived from the table.
func (t *Table) change(do func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	do()
	t.version.Add(1)
}

func (t *Table) topicFor(name string) *topic {
	tp := t.topics.Get(name)
	if tp == nil {
		tp = &topic{name: name, entries: map[string]*entry{}, unheld: map[*entry]bool{}, guarded: map[*entry]bool{}, unsaved: map[*entry]bool{}}
		t.topics.Set(name, tp)
	}
	return tp
}

func (t *Table) entryOf(p *pattern.Pattern) *entry {
	if tp := t.topics.Get(p.Topic); tp != nil {
		return tp.entries[p.String()]
	}
	return nil
}

// edit changes a pattern's entry, which it makes if need be.
func (t *Table) edit(p *pattern.Pattern, do func(*entry)) {
	t.change(func() {
		e := t.entryOf(p)
		if e == nil {
			e = &entry{pattern: p, topic: t.topicFor(p.Topic)}
			e.topic.entries[p.String()] = e
		}
		do(e)
		t.update(e)
	})
}

// AddAction enters one of the host's actions, or with nil takes it out.
func (t *Table) AddAction(p *pattern.Pattern, own *Own) { t.edit(p, func(e *entry) { e.own = own }) }

// AddListener enters one of the host's listeners.
func (t *Table) AddListener(own *Own) {
	t.edit(own.Parsed, func(e *entry) {
		if e.listeners = append(e.listeners, own); len(e.listeners) == 1 {
			t.listeners.Add(e.pattern, e)
		}
	})
}

// RemoveListener undoes AddListener.
func (t *Table) RemoveListener(own *Own) {
	t.edit(own.Parsed, func(e *entry) {
		if e.listeners = slices.DeleteFunc(e.listeners, func(o *Own) bool { return o == own }); len(e.listeners) == 0 {
			t.listeners.Remove(e.pattern)
		}
	})
}

// SetCoverage records how much the table knows of a topic.
func (t *Table) SetCoverage(name string, coverage Coverage) {
	t.change(func() {
		tp := t.topicFor(name)
		tp.coverage = coverage
		t.prune(tp)
	})
}

// SetCluster records the host's cluster, whose replicas are the nearest.
func (t *Table) SetCluster(name string) {
	t.change(func() {
		t.cluster = name
		for tp := range t.topics.Overlapping(">") {
			for _, e := range tp.entries {
				t.update(e)
			}
		}
	})
}

// update derives what follows from an entry's holders, and drops it when nothing keeps it.
func (t *Table) update(e *entry) {
	tp, row := e.topic, t.rowOf(e)
	if row != nil && e.row == nil {
		t.actions.Add(e.pattern, e)
	} else if row == nil && e.row != nil {
		t.actions.Remove(e.pattern)
	}
	e.row = row

	if guards := e.newestGuards(); !slices.EqualFunc(guards, e.guards, sameGuard) {
		e.guards = guards
		t.guardVersion.Add(1)
	}
	claimed := e.claim.Version != 0
	unheld := claimed && !e.held()
	include(tp.guarded, e, len(e.guards) > 0)
	include(tp.unheld, e, unheld)
	// While a pattern is held, its newest holder stores it.
	include(tp.unsaved, e, e.claim.stamp() != e.saved && (unheld || e.shared != nil && e.shared.Version == e.claim.Version))
	tp.digest ^= e.mark
	if e.mark = 0; unheld {
		e.mark = e.claim.mark()
	}
	tp.digest ^= e.mark

	if row == nil && !claimed && len(e.listeners) == 0 {
		delete(tp.entries, e.pattern.String())
		t.prune(tp)
	}
}

func (t *Table) prune(tp *topic) {
	if len(tp.entries) == 0 && tp.coverage == Unknown {
		t.topics.Delete(tp.name)
	}
}

func include(set map[*entry]bool, e *entry, member bool) {
	if member {
		set[e] = true
	} else {
		delete(set, e)
	}
}

func (e *entry) held() bool { return e.shared != nil || len(e.replicas) > 0 }

func (e *entry) reserved() bool { return e.claim.Version != 0 && !e.claim.Released && !e.held() }
