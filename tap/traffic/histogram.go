package traffic

import (
	"maps"
	"math"
	"math/bits"
	"slices"
	"time"
)

// Histogram counts durations by bucket. Each doubling of time has eight buckets.
type Histogram map[int]int64

const (
	fineBits   = 3
	fine       = 1 << fineBits
	lastBucket = (63-fineBits)*fine + fine - 1
)

// Observe counts one duration.
func (h Histogram) Observe(d time.Duration) {
	n := uint64(max(d, 0))
	shift := max(bits.Len64(n)-fineBits-1, 0)
	h[shift*fine+int(n>>shift)]++
}

// Quantile returns the duration that the share q of the calls stayed within, as in 0.99.
// It is off by at most a sixteenth, and 0 if there were no calls.
func (h Histogram) Quantile(q float64) time.Duration {
	var total int64
	for _, n := range h {
		total += n
	}
	left := int64(math.Ceil(min(q, 1) * float64(total)))
	for _, bucket := range slices.Sorted(maps.Keys(h)) {
		if left -= h[bucket]; left <= 0 {
			return middleOf(min(max(bucket, 0), lastBucket))
		}
	}
	return 0
}

func middleOf(bucket int) time.Duration {
	shift := max(bucket/fine-1, 0)
	return time.Duration(bucket-shift*fine)<<shift + time.Duration(1)<<shift/2
}
