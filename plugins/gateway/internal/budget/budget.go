// Package budget bounds the memory that a gateway holds for its clients.
package budget

import "sync/atomic"

// Budget counts bytes against a limit. Large holdings may use three quarters of it,
// so that they cannot shut out ordinary requests. It is safe for concurrent use.
type Budget struct {
	limit int64
	used  atomic.Int64
}

// New returns a budget of limit bytes.
func New(limit int64) *Budget { return &Budget{limit: limit} }

// Take counts n bytes, unless there is no room for them.
func (b *Budget) Take(n int, large bool) bool {
	ceiling := b.limit
	if large {
		ceiling -= b.limit / 4
	}
	for {
		used := b.used.Load()
		if used+int64(n) > ceiling {
			return false
		}
		if b.used.CompareAndSwap(used, used+int64(n)) {
			return true
		}
	}
}

// Force counts n bytes that are in memory already. It reports whether they fit as a large
// holding. If they do not, their holder has to let go of them soon.
func (b *Budget) Force(n int) (fits bool) { return b.used.Add(int64(n)) <= b.limit-b.limit/4 }

// Release gives back what Take or Force counted.
func (b *Budget) Release(n int) { b.used.Add(-int64(n)) }

// Used returns how many bytes are counted.
func (b *Budget) Used() int { return int(b.used.Load()) }
