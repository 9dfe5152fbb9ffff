package table

import (
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/internal/clock"
)

// A replica whose call times out is set aside for a time that doubles between these.
const minAside, maxAside = time.Second, 16 * time.Second

// Replica is another host's copy of an action.
type Replica struct {
	Holder
	offer Offer
	*load
}

// load is what this host's own calls have shown of a replica.
type load struct {
	inFlight          atomic.Int32
	aside, asideUntil atomic.Int64 // aside is 0 while it answers
}

// Pick chooses the replica for one send, from a row that has some. It takes the nearest
// in turn, as a queue group would, but passes over one that is set aside or clearly busier than the next.
func (r *Row) Pick() *Replica {
	if len(r.Replicas) == 1 {
		return r.Replicas[0]
	}
	turn := int(r.turn.Add(1) & (1<<30 - 1))
	for _, replicas := range [][]*Replica{r.near, r.Replicas} {
		if picked := pickAmong(replicas, turn); picked != nil {
			return picked
		}
	}
	return r.Replicas[turn%len(r.Replicas)]
}

func pickAmong(replicas []*Replica, turn int) (first *Replica) {
	for i := range replicas {
		switch next := replicas[(turn+i)%len(replicas)]; {
		case next.aside.Load() != 0:
			if i == 0 && next.claimTrial() {
				return next
			}
		case first == nil:
			first = next
		case first.inFlight.Load() > 2*next.inFlight.Load()+2:
			first = next
		default:
			return first
		}
	}
	return first
}

// claimTrial lets one call through to a replica whose time aside is over.
func (l *load) claimTrial() bool {
	now, until := int64(clock.Now()), l.asideUntil.Load()
	return now >= until && l.asideUntil.CompareAndSwap(until, now+l.aside.Load())
}

// Begin counts a call to the replica, until End.
func (l *load) Begin() { l.inFlight.Add(1) }

// End records whether the replica answered in time.
func (l *load) End(timedOut bool) {
	l.inFlight.Add(-1)
	aside := time.Duration(l.aside.Load())
	if !timedOut && aside != 0 {
		l.aside.Store(0)
	} else if timedOut {
		aside = min(max(2*aside, minAside), maxAside)
		l.asideUntil.Store(int64(clock.Now() + aside))
		l.aside.Store(int64(aside))
	}
}
