package table

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/wildcard"
)

// maxReleased is how many released claims of one topic are remembered.
const maxReleased = 4096

// ErrNotReserved is returned for retiring a pattern that is unknown or in use.
var ErrNotReserved = errors.New("the pattern is not reserved")

// Claim says which service a pattern belongs to. While nobody holds the pattern,
// a claim that is not released reserves it.
//
// Of two claims the higher version wins, and of one version the released one. So
// hosts can exchange them in any order, any number of times, and still agree.
type Claim struct {
	Offer
	Parsed   *pattern.Pattern `json:"-"`
	Service  string           `json:"service"`
	Born     time.Time        `json:"born"` // when its holder started
	Released bool             `json:"released,omitempty"`
}

// stamp is a claim's place in the order of winning.
type stamp int64

func (c *Claim) stamp() stamp {
	if c.Released {
		return stamp(2*c.Version + 1)
	}
	return stamp(2 * c.Version)
}

// Outranks reports whether c wins over other.
func (c *Claim) Outranks(other *Claim) bool { return c.stamp() > other.stamp() }

func (c *Claim) mark() uint64 { return pattern.Digest(fmt.Sprint(c.Pattern, " ", c.stamp())) }

// Check parses the pattern of an offer that came from outside.
func (o *Offer) Check() (*pattern.Pattern, error) {
	p, err := pattern.Parse(o.Pattern)
	if err != nil {
		return nil, err
	}
	if o.Pattern = p.String(); o.Version < 0 || o.Version > 1<<60 {
		return nil, errors.New("the version is out of range")
	}
	return p, nil
}

// Holder is another host.
type Holder struct {
	driver.Instance
	Cluster string
	Direct  bool // it takes calls on its direct subject
	Born    time.Time
}

func (h *Holder) claim(p *pattern.Pattern, o Offer) Claim {
	return Claim{Offer: o, Parsed: p, Service: h.Service, Born: h.Born}
}

// Share claims one of the host's actions, and returns the offer for other hosts.
func (t *Table) Share(p *pattern.Pattern, born time.Time) (offer Offer) {
	t.edit(p, func(e *entry) {
		e.novel = !e.reserved() && !e.held()
		e.shared = &Claim{Offer: e.own.Offer, Parsed: p, Service: t.self.Service, Born: born}
		e.reclaim()
		offer = e.shared.Offer
	})
	return offer
}

// reclaim puts the host's own claim above all that it knows of. The clock only
// orders claims that were made without knowledge of each other.
func (e *entry) reclaim() {
	e.shared.Version = max(e.claim.Version+1, time.Now().UnixMicro())
	e.claim = *e.shared
}

// IsNovel reports whether this host's claim is the first to a pattern.
func (t *Table) IsNovel(p *pattern.Pattern) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	e := t.entryOf(p)
	return e != nil && e.shared != nil && e.novel
}

// Unshare gives up one of the host's actions for good.
func (t *Table) Unshare(p *pattern.Pattern) {
	t.edit(p, func(e *entry) {
		e.shared = nil
		t.release(e)
	})
}

// Hold records that another host offers an action.
func (t *Table) Hold(h Holder, p *pattern.Pattern, o Offer) {
	t.edit(p, func(e *entry) {
		if i := e.replicaOf(h.ID); i >= 0 {
			e.replicas[i] = &Replica{h, o, e.replicas[i].load}
		} else {
			e.replicas = append(e.replicas, &Replica{h, o, &load{}})
		}
		if o.Version == 0 && (e.claim.Version == 0 || e.claim.Released) {
			o.Version = e.claim.Version + 1
		}
		if o.Version > e.claim.Version {
			e.claim = h.claim(p, o)
		}
	})
}

func (e *entry) replicaOf(id string) int {
	return slices.IndexFunc(e.replicas, func(r *Replica) bool { return r.ID == id })
}

// RemoveHolder records that a host no longer has an action. If it was the last, the pattern
// stays reserved for it, unless it was last heard before someone gave the pattern up.
// For a host that gives it up itself, heard is zero.
func (t *Table) RemoveHolder(h Holder, p *pattern.Pattern, heard time.Time) {
	t.edit(p, func(e *entry) {
		i := e.replicaOf(h.ID)
		if i < 0 {
			return
		}
		left := e.claimOfLost(h, heard)
		switch e.replicas = slices.Delete(e.replicas, i, i+1); {
		case heard.IsZero() || !e.held() && left.Version == 0:
			t.release(e)
		case !e.held():
			e.claim = left
		}
	})
}

// ClaimIfLost returns the claim that a holder would leave behind, or the zero one.
func (t *Table) ClaimIfLost(h Holder, p *pattern.Pattern, heard time.Time) Claim {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.entryOf(p).claimOfLost(h, heard)
}

func (e *entry) claimOfLost(h Holder, heard time.Time) Claim {
	if !e.removed.Before(heard) {
		return Claim{}
	}
	offer := e.replicas[e.replicaOf(h.ID)].offer
	if offer.Version = e.claim.Version; e.claim.Released {
		offer.Version++
	}
	return h.claim(e.pattern, offer)
}

// release ends an entry's claim, unless someone still holds it.
func (t *Table) release(e *entry) {
	if e.removed = time.Now(); e.reserved() {
		e.claim.Released = true
		t.noteReleased(e)
	}
}

func (t *Table) noteReleased(e *entry) {
	tp := e.topic
	if tp.released = append(tp.released, e); len(tp.released) <= maxReleased {
		return
	}
	oldest := tp.released[0]
	if tp.released = tp.released[1:]; oldest.claim.Released && !oldest.held() && !slices.Contains(tp.released, oldest) {
		oldest.claim = Claim{}
		t.update(oldest)
	}
}

// Release ends a reservation.
func (t *Table) Release(p *pattern.Pattern) { t.edit(p, t.release) }

// Releasable says why a pattern cannot be retired, if there is a reason.
func (t *Table) Releasable(p *pattern.Pattern) error {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if e := t.entryOf(p); e != nil && e.row != nil {
		if entry := t.Entry(e.row); len(entry.Holders) > 0 {
			return fmt.Errorf("%w: service %q holds it and is running", ErrNotReserved, entry.Holders[0].Service)
		} else if entry.ReservedFor != "" {
			return nil
		}
	}
	return fmt.Errorf("%w: no host of the topic knows it", ErrNotReserved)
}

// Source is where a claim came from.
type Source uint8

// The sources.
const (
	// FromCaller claims count only for a pattern that the table knows nothing of,
	// since a caller may not change routes.
	FromCaller Source = iota
	FromHost
	FromStore
)

// Merge takes a claim that someone passed on, if it is news.
func (t *Table) Merge(c Claim, from Source) {
	t.edit(c.Parsed, func(e *entry) {
		if c.Version = max(c.Version, 1); from == FromStore {
			e.saved = c.stamp()
		}
		if !c.Outranks(&e.claim) || from == FromCaller && (e.claim.Version != 0 || c.Released) {
			return
		}
		if e.claim = c; c.Released && e.shared != nil {
			e.reclaim() // whoever released it did not know that this host is alive
		} else if c.Released {
			e.removed = time.Now()
			t.noteReleased(e)
		}
	})
}

// Unheld returns the claims on a topic that nobody holds: reservations, and released ones.
func (t *Table) Unheld(name string) []Claim {
	return t.claims(name, func(tp *topic) map[*entry]bool { return tp.unheld })
}

// Reserved returns the reservations on a topic.
func (t *Table) Reserved(name string) []Claim {
	return slices.DeleteFunc(t.Unheld(name), func(c Claim) bool { return c.Released })
}

// Unsaved returns the claims within a topic that the store may lack. Merging them FromStore marks them as saved.
func (t *Table) Unsaved(name string) []Claim {
	return slices.DeleteFunc(t.claims(name, func(tp *topic) map[*entry]bool { return tp.unsaved }),
		func(c Claim) bool { return !wildcard.Covers(name, c.Parsed.Topic) })
}

func (t *Table) claims(name string, subset func(*topic) map[*entry]bool) (claims []Claim) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for tp := range t.topics.Overlapping(name) {
		for e := range subset(tp) {
			claims = append(claims, e.claim)
		}
	}
	return claims
}

// Digest is the same on two hosts whose Unheld claims are.
func (t *Table) Digest(name string) (digest uint64) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for tp := range t.topics.Overlapping(name) {
		digest ^= tp.digest
	}
	return digest
}

// Forget drops the unheld claims that overlap a topic, except on the topics that keep accepts.
func (t *Table) Forget(name string, keep func(topic string) bool) {
	t.change(func() {
		for tp := range t.topics.Overlapping(name) {
			if keep(tp.name) {
				continue
			}
			tp.released = nil
			for e := range tp.unheld {
				e.claim, e.saved = Claim{}, 0
				t.update(e)
			}
		}
	})
}
