package patchbaytest

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

// Stall freezes the link, and publishes on nc, which runs over it, until a write is stuck.
// Most methods of nc then block until Heal. The end of the test heals the link.
func (l *Link) Stall(t testing.TB, nc *nats.Conn) {
	t.Helper()
	l.Freeze()
	var sent atomic.Int64
	var enough atomic.Bool
	var filling sync.WaitGroup
	filling.Go(func() {
		filler, subject := make([]byte, min(nc.MaxPayload(), 256<<10)), nc.NewInbox()
		for !enough.Load() && nc.Publish(subject, filler) == nil {
			sent.Add(1)
		}
	})
	t.Cleanup(func() {
		enough.Store(true)
		l.Heal()
		filling.Wait()
	})
	waitFor(t, "the connection to stall", func() bool {
		before := sent.Load()
		time.Sleep(200 * time.Millisecond)
		return before > 0 && sent.Load() == before
	})
	enough.Store(true)
}
