package table

import (
	"slices"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/pattern"
)

// newestGuards returns the guards of the newest offer that still stands.
func (e *entry) newestGuards() []driver.Guard {
	newest := Offer{Version: -1}
	switch {
	case e.shared != nil:
		newest = e.shared.Offer
	case e.own != nil && !e.own.Local:
		return e.own.Guards
	case e.reserved():
		return e.claim.Guards
	case e.own != nil && len(e.replicas) == 0:
		return e.own.Guards
	}
	for _, r := range e.replicas {
		if r.offer.Version > newest.Version {
			newest = r.offer
		}
	}
	return newest.Guards
}

func sameGuard(a, b driver.Guard) bool { return a.Name == b.Name && slices.Equal(a.Needs, b.Needs) }

// GuardVersion changes whenever the result of Inherited may.
func (t *Table) GuardVersion() uint64 { return t.guardVersion.Load() }

// Inherited returns the guards of every action that p is a special case of.
func (t *Table) Inherited(p *pattern.Pattern) (guards []driver.Guard) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if tp := t.topics.Get(p.Topic); tp != nil {
		for e := range tp.guarded {
			if p.Specializes(e.pattern) {
				guards = append(guards, e.guards...)
			}
		}
	}
	return guards
}
