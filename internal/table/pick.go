package table

import (
	"cmp"
	"math"
	"slices"

	"github.com/patchbay-go/patchbay/internal/pattern"
)

// Weights of replicas.
const (
	DefaultWeight = 100
	MaxWeight     = 10000
)

// Replica is one host's copy of an action.
type Replica struct {
	Holder
	offer Offer
	*load
}

func (r *Replica) weight() int {
	if r.offer.Weight == nil {
		return DefaultWeight
	}
	return min(max(*r.offer.Weight, 0), MaxWeight)
}

// draw hands out replicas in the proportion of their weights, evenly mixed.
type draw struct {
	replicas []*Replica
	ends     []int // the running sum of their weights, in lowest terms
	stride   int   // has no factor in common with the sum
}

// newDraw leaves out the replicas of weight 0, unless there are no others.
func newDraw(replicas []*Replica) draw {
	d, unit := draw{replicas: slices.DeleteFunc(slices.Clone(replicas), func(r *Replica) bool { return r.weight() == 0 })}, 0
	if len(d.replicas) == 0 {
		d.replicas = replicas
	}
	for _, r := range d.replicas {
		unit = gcd(unit, max(r.weight(), 1))
	}
	sum := 0
	for _, r := range d.replicas {
		sum += max(r.weight(), 1) / unit
		d.ends = append(d.ends, sum)
	}
	for d.stride = max(sum*618/1000, 1); gcd(d.stride, max(sum, 1)) > 1; {
		d.stride++
	}
	return d
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// plan prepares a row for Pick, with this host among the replicas if it is one.
func (r *Row) plan(self *Replica, cluster string) {
	all := r.Replicas
	for _, replica := range append([]*Replica{self}, all...) {
		if replica != nil && len(all) > 0 {
			r.sticky = cmp.Or(r.sticky, replica.offer.Sticky)
			r.Steered = r.Steered || r.sticky != "" || replica.weight() != all[0].weight()
		}
	}
	r.others = newDraw(all)
	if r.Steered && self != nil {
		all = append([]*Replica{self}, all...)
	}
	r.all = newDraw(all)
	r.near = newDraw(slices.DeleteFunc(slices.Clone(r.all.replicas), func(replica *Replica) bool { return replica.Cluster != cluster }))
}

// Pick chooses the replica for one send, from a row that has some. On a Steered row it
// may choose this host, unless withSelf is false.
//
// It draws one of the nearest by weight, but passes over one that is set aside or clearly
// busier than the next. A sticky key ignores distance and load, so that all callers agree.
func (r *Row) Pick(body []byte, withSelf bool) *Replica {
	near, all := &r.near, &r.all
	if r.Steered && !withSelf && r.own != nil {
		near, all = &r.others, &r.others
	}
	if len(all.replicas) == 1 {
		return all.replicas[0]
	}
	if r.sticky != "" {
		if key, ok := pattern.FieldOf(body, r.sticky); ok {
			return all.byKey(key)
		}
	}
	turn := uint64(r.turn.Add(1))
	if picked := near.next(turn); picked != nil {
		return picked
	}
	return cmp.Or(all.next(turn), all.replicas[turn%uint64(len(all.replicas))])
}

// next returns nil if every replica is set aside.
func (d *draw) next(turn uint64) (first *Replica) {
	if len(d.replicas) == 0 {
		return nil
	}
	drawn, _ := slices.BinarySearch(d.ends, int(turn*uint64(d.stride)%uint64(d.ends[len(d.ends)-1]))+1)
	for i := range d.replicas {
		switch next := d.replicas[(drawn+i)%len(d.replicas)]; {
		case next.aside.Load() != 0:
			if i == 0 && next.claimTrial() {
				return next
			}
		case first == nil || first.busierThan(next):
			first = next
		default:
			return first
		}
	}
	return first
}

func (r *Replica) busierThan(other *Replica) bool {
	calls := int(r.inFlight.Load())
	return calls > 2 && calls*max(other.weight(), 1) > 2*int(other.inFlight.Load()+1)*max(r.weight(), 1)
}

// byKey is weighted rendezvous hashing: when a replica comes or goes, only its own keys move.
func (d *draw) byKey(key string) (best *Replica) {
	high, seed := 0.0, pattern.Digest(key)
	for _, r := range d.replicas {
		hash := seed ^ pattern.Digest(r.ID)
		for _, odd := range []uint64{0xff51afd7ed558ccd, 0xc4ceb9fe1a85ec53} { // FNV alone mixes too little
			hash = (hash ^ hash>>33) * odd
		}
		if score := float64(max(r.weight(), 1)) / -math.Log((float64(hash>>12)+0.5)/(1<<52)); score > high {
			best, high = r, score
		}
	}
	return best
}

// CanSpill reports whether a call that one replica has refused is worth offering to another.
func (r *Row) CanSpill() bool {
	return r.sticky == "" && slices.ContainsFunc(r.all.replicas, func(other *Replica) bool { return other.aside.Load() == 0 })
}
