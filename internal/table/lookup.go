package table

import (
	"bytes"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/wildcard"
)

// HeaderBelow holds a pattern, and limits a call to the actions that are less specific.
const HeaderBelow = "Patchbay-Below"

// Row is what the table says of one action at one moment. It never changes.
type Row struct {
	Pattern *pattern.Pattern
	Queue   string
	Timeout time.Duration
	// Replicas are the other hosts that hold it, in the order of joining.
	Replicas []*Replica
	// ReservedFor names its service while nobody holds it.
	ReservedFor string
	// Steered is set if weights or a sticky key choose among its holders, so that even this host must Pick.
	Steered bool

	own               *Own
	near, all, others draw // others lacks this host
	sticky            string
	verbatim          bool
	turn              *atomic.Uint32
}

func (t *Table) rowOf(e *entry) *Row {
	row := &Row{Pattern: e.pattern, Replicas: slices.Clone(e.replicas), own: e.own, turn: &e.turn}
	var offers []Offer
	var self *Replica
	if e.own != nil && !e.own.Local {
		offers, self = append(offers, e.own.Offer), &Replica{Holder{Instance: t.self, Cluster: t.cluster}, e.own.Offer, &e.load}
	}
	for _, r := range e.replicas {
		offers = append(offers, r.offer)
	}
	row.plan(self, t.cluster)
	if e.reserved() && len(offers) == 0 {
		offers, row.ReservedFor = append(offers, e.claim.Offer), e.claim.Service
	}
	if len(offers) == 0 && e.own == nil {
		return nil
	}
	for i, o := range offers {
		if i == 0 || o.Queue < row.Queue {
			row.Queue = o.Queue
		}
		row.Timeout, row.verbatim = max(row.Timeout, o.Timeout), row.verbatim || o.Verbatim
	}
	return row
}

// Target is where a message belongs.
type Target struct {
	// Row is nil when nothing fits. Its holders count only if the message reaches other hosts.
	*Row
	// Own is set if this host has the action, and the message reaches it.
	Own        *Own
	Coverage   Coverage
	TopicField pattern.TopicField
}

func (r *Row) ownWithin(reach driver.Reach) *Own {
	if r.own != nil && reach.Has(driver.Actions) && r.own.within(reach) {
		return r.own
	}
	return nil
}

func reachable(e *entry, view uint8) (bool, *pattern.Shape) {
	reach := driver.Reach(view)
	if own := e.row.ownWithin(reach); own != nil {
		return true, own.Shape
	}
	// Whoever runs it checks it.
	return reach.Has(driver.OtherHosts) && (len(e.replicas) > 0 || e.row.ReservedFor != ""), pattern.NoKeys
}

func queryOf(m *driver.Message, reach driver.Reach) pattern.Query {
	return pattern.Query{Topic: m.Topic, Body: m.Body, Named: m.Named, View: uint8(reach)}
}

// Lookup finds the most specific action for a message, among those within reach.
func (t *Table) Lookup(m *driver.Message, reach driver.Reach) (Target, *driver.Error) {
	q, slot := queryOf(m, reach), t.memos.slot(m)
	known := slot.Load()
	current := known != nil && known.version == t.version.Load()
	if below := m.Header.Get(HeaderBelow); below != "" {
		var err error
		if q.Below, err = pattern.Parse(below); err != nil {
			return Target{}, driver.Refuse(driver.ErrInvalid, "header %s: %w", HeaderBelow, err)
		}
	} else if current && known.Fits(&q) {
		return known.target, nil
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	match, err := t.actions.Best(q, reachable)
	if pattern.IsSyntaxError(err) {
		q.Body = nil
		if match, _ = t.actions.Best(q, reachable); match.Pattern != nil && match.Value.row.verbatim {
			err = nil
		}
	}
	if err != nil {
		return Target{}, driver.Refuse(driver.ErrInvalid, "%w", err)
	}
	target := Target{Coverage: t.coverage(m.Topic), TopicField: match.Topic}
	if match.Pattern != nil {
		target.Row, target.Own = match.Value.row, match.Value.row.ownWithin(reach)
	}
	// Now and then a memo gives way, so that a busy pattern is not kept out by an idle one.
	if !current || rand.Uint32()%1024 == 0 {
		if precedent, ok := t.actions.Precedent(q, match); ok {
			slot.Store(&memo{precedent, t.version.Load(), target})
		}
	}
	return target, nil
}

// memo is a lookup that the start of a message decided. Hosts put the pattern
// first, so most calls repeat one, and skip both the search and the lock.
type memo struct {
	pattern.Precedent
	version uint64
	target  Target
}

type memos [256]atomic.Pointer[memo]

var memoSeed = maphash.MakeSeed()

// slot spreads messages by their topic and their first field.
func (ms *memos) slot(m *driver.Message) *atomic.Pointer[memo] {
	head := m.Body[:min(len(m.Body), 64)]
	head = head[:max(bytes.IndexByte(head, ','), 0)]
	return &ms[(maphash.String(memoSeed, m.Topic)+maphash.Bytes(memoSeed, head)+uint64(m.Reach))%uint64(len(ms))]
}

// Coverage says how much the table knows of a subject.
func (t *Table) Coverage(subject string) Coverage {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.coverage(subject)
}

func (t *Table) coverage(subject string) (c Coverage) {
	for tp := range t.topics.Overlapping(subject) {
		if tp.name == subject || tp.coverage == Served && wildcard.Covers(tp.name, subject) {
			c = max(c, tp.coverage)
		}
	}
	return c
}

// Listeners appends the host's listeners that a message reaches.
func (t *Table) Listeners(into []*Own, m *driver.Message) ([]*Own, pattern.TopicField, *driver.Error) {
	var room [4]*entry
	t.mu.RLock()
	defer t.mu.RUnlock()
	entries, field, err := t.listeners.All(room[:0], queryOf(m, 0), pattern.Everything)
	if err != nil {
		return into, 0, driver.Refuse(driver.ErrInvalid, "%w", err)
	}
	for _, e := range entries {
		for _, own := range e.listeners {
			if own.within(m.Reach) && (m.Queue == "" || m.Queue == own.Queue) {
				into = append(into, own)
			}
		}
	}
	return into, field, nil
}
