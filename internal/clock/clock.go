// Package clock holds the monotonic clock that deadlines are kept on, and two ways to wait by it.
package clock

import (
	"context"
	"time"
)

// Forever is the longest timeout. It is short enough that the sum of two does not overflow.
const Forever time.Duration = 1 << 61

var epoch = time.Now()

// Now reads the monotonic clock alone, which costs half of time.Now.
func Now() time.Duration { return time.Since(epoch) }

// At converts a time to the clock of Now.
func At(t time.Time) time.Duration { return min(t.Sub(epoch), Forever) }

// Time converts a reading of Now to a time.
func Time(at time.Duration) time.Time { return epoch.Add(at) }

// Await polls done until it holds or ctx ends. It is for rare waits, such as a
// stop, so that the busy paths that they watch need not signal anything.
func Await(ctx context.Context, done func() bool) bool {
	for pause := 50 * time.Microsecond; !done(); pause = min(2*pause, 5*time.Millisecond) {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return done()
		}
	}
	return true
}

// Every calls do once in each period, until ctx ends.
func Every(ctx context.Context, period time.Duration, do func()) {
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			do()
		case <-ctx.Done():
			return
		}
	}
}
