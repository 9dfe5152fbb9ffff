package directory

import (
	"bytes"
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/patchbay-go/patchbay/internal/pattern"
)

// versioned is a lock that counts its writers.
type versioned struct {
	sync.RWMutex
	version atomic.Uint64
}

func (v *versioned) Unlock() {
	v.version.Add(1)
	v.RWMutex.Unlock()
}

// memo is a lookup that the start of a message decided. Hosts put the pattern
// first, so most calls repeat one, and skip both the scan and the lock. Any
// write to the directory outdates it.
type memo[T any] struct {
	version uint64
	topic   string
	prefix  []byte
	targets []Target[T] // one for each holder
	turn    *atomic.Uint32
}

type memos[T any] [256]atomic.Pointer[memo[T]]

var memoSeed = maphash.MakeSeed()

// slot spreads messages by their first two fields.
func (ms *memos[T]) slot(body []byte) *atomic.Pointer[memo[T]] {
	head := body[:min(len(body), pattern.MaxTopic)]
	second := bytes.IndexByte(head, ',') + 1
	end := second + max(bytes.IndexByte(head[second:], ','), 0)
	return &ms[maphash.Bytes(memoSeed, head[:end])%uint64(len(ms))]
}

func (m *memo[T]) recall(t *Target[T], topic string, body []byte) bool {
	if m.topic != topic || !bytes.HasPrefix(body, m.prefix) {
		return false
	}
	*t = m.targets[nextTurn(m.turn, len(m.targets))]
	return true
}

func nextTurn(turn *atomic.Uint32, of int) int {
	if of == 1 {
		return 0
	}
	return int(turn.Add(1)&(1<<31-1)) % of
}
