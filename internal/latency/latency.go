// Package latency keeps the distribution of recent durations, for the price of one atomic addition each.
package latency

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

const (
	// period is how long a generation is filled. Two are kept.
	period = 30 * time.Second
	// There are eight buckets for each doubling, which gives results within 7%, up to two minutes.
	stepBits, buckets = 3, 200
)

// Recent is safe for concurrent use. The zero value is empty, and small.
type Recent struct{ generations [2]atomic.Pointer[generation] }

type generation struct {
	number time.Duration
	counts [buckets]atomic.Uint32
}

// Add notes a duration that ended at now, on any monotonic clock.
func (r *Recent) Add(d, now time.Duration) {
	number := now / period
	slot := &r.generations[number&1]
	g := slot.Load()
	for ; g == nil || g.number < number; g = slot.Load() {
		slot.CompareAndSwap(g, &generation{number: number})
	}
	micros := uint64(max(d, 0) >> 10)
	shift := max(bits.Len64(micros)-stepBits-1, 0)
	g.counts[min(shift<<stepBits+int(micros>>shift), buckets-1)].Add(1)
}

// Quantile returns the duration that a share of the recent ones did not exceed, or 0 if there are none.
func (r *Recent) Quantile(share float64, now time.Duration) time.Duration {
	var counts [buckets]float64
	total := 0.0
	for i := range r.generations {
		if g := r.generations[i].Load(); g != nil && g.number >= now/period-1 {
			for b := range counts {
				n := float64(g.counts[b].Load())
				counts[b], total = counts[b]+n, total+n
			}
		}
	}
	left := math.Ceil(share * total)
	for b, n := range counts {
		if left -= n; n > 0 && left <= 0 {
			shift := max(b>>stepBits-1, 0)
			return time.Duration(2*(b-shift<<stepBits)+1) << (shift + 9) // the middle of the bucket
		}
	}
	return 0
}
