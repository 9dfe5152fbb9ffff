package table

import (
	"cmp"
	"slices"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/pattern"
)

// Entry describes a row as the topic's other hosts would, without a Local action.
func (t *Table) Entry(r *Row) driver.Entry {
	entry := driver.Entry{Pattern: r.Pattern.String(), ReservedFor: r.ReservedFor}
	if r.ownWithin(driver.External) != nil {
		entry.Holders = append(entry.Holders, t.self)
	}
	for _, replica := range r.Replicas {
		entry.Holders = append(entry.Holders, replica.Instance)
	}
	return entry
}

// Rows lists the actions whose topic overlaps topic, the most specific first. It leaves out Local ones.
func (t *Table) Rows(topic string) (rows []*Row) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for tp := range t.topics.Overlapping(topic) {
		for _, e := range tp.entries {
			if e.row == nil {
				continue
			}
			if listed, _ := reachable(e, uint8(driver.External)); listed {
				rows = append(rows, e.row)
			}
		}
	}
	slices.SortFunc(rows, func(a, b *Row) int { return pattern.Compare(a.Pattern, b.Pattern) })
	return rows
}

// Holders returns every host with an action that fits the message.
func (t *Table) Holders(m *driver.Message) (holders []driver.Instance, _ *driver.Error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	entries, _, err := t.actions.All(nil, queryOf(m, driver.External), reachable)
	if err != nil {
		return nil, driver.Refuse(driver.ErrInvalid, "%w", err)
	}
	for _, e := range entries {
		holders = append(holders, t.Entry(e.row).Holders...)
	}
	slices.SortFunc(holders, func(a, b driver.Instance) int { return cmp.Compare(a.ID, b.ID) })
	return slices.Compact(holders), nil
}

// HasActions reports whether this host has any action for a subject.
func (t *Table) HasActions(subject string) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for tp := range t.topics.Overlapping(subject) {
		for _, e := range tp.entries {
			if e.own != nil {
				return true
			}
		}
	}
	return false
}
