package streaming_test

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

var quickRetries = streaming.Subscription{Backoff: time.Millisecond, MaxBackoff: 20 * time.Millisecond}

func TestAnOutagePausesAndSpendsNoAttempts(t *testing.T) {
	const count = 60
	w := newWorld(t)
	s, got, attempts := w.service("a"), &seen[int]{}, &seen[int]{}
	var down, mending atomic.Bool
	down.Store(true)
	s.send(1, count)
	s.handle(streaming.Subscription{Backoff: 50 * time.Millisecond, MaxBackoff: 50 * time.Millisecond}, func(ctx context.Context, n int) error {
		if n == 1 && mending.Load() { // between two rounds of probes, as nearly always
			down.Store(false)
		}
		if down.Load() {
			if n == 1 {
				attempts.add(streaming.DeliveryFrom(ctx).Attempt)
			}
			return errFailed
		}
		return got.handle(ctx, n)
	})
	s.awaitHealth(streaming.ErrPaused)
	assert.ErrorContains(t, s.health(), errFailed.Error())
	assert.ErrorAs(t, s.health(), new(driver.Degraded), "the host is still ready")
	before := len(attempts.all())
	probes := attempts.await(t, before+12)[before:] // of the oldest, and more than it has attempts
	assert.Len(t, slices.Compact(probes), 1)
	mending.Store(true)
	assert.Equal(t, span(1, count), got.await(t, count))
	assert.Empty(t, s.letters())
	s.awaitHealth(nil)
}

func TestBadMessagesAmongGoodOnesStillDie(t *testing.T) {
	for _, orderBy := range []string{"", "header:Key"} {
		t.Run("order_by="+orderBy, func(t *testing.T) {
			s, got, o := newWorld(t).service("a"), &seen[int]{}, quickRetries
			o.OrderBy = orderBy
			for n := 1; n <= 30; n++ {
				s.later(n, streaming.Header("Key", strconv.Itoa(n)))
			}
			s.handle(o, func(ctx context.Context, n int) error {
				if 2 <= n && n <= 21 {
					return errFailed
				}
				return got.handle(ctx, n)
			})
			s.settle()
			assert.Equal(t, append([]int{1}, span(22, 30)...), got.all())
			assert.Len(t, s.letters(), 20)
			s.awaitHealth(nil)
		})
	}
}

func TestOnlyOrdinaryFailuresWithNoLimitGivenPause(t *testing.T) {
	s, limited := newWorld(t).service("a"), quickRetries
	limited.Group, limited.MaxAttempts = "limited", 2
	s.handle(limited, func(context.Context, int) error { return errFailed })
	s.handle(quickRetries, func(_ context.Context, n int) error {
		return []error{streaming.ErrParse, streaming.Permanent(errFailed)}[n%2]
	})
	s.send(1, 10)
	s.settle()
	assert.Len(t, s.letters(), 20)
	assert.NoError(t, s.health())
}

func TestAPausedReplicaLeavesItsMessagesToAWorkingOne(t *testing.T) {
	w, o := newWorld(t), quickRetries
	o.AckWait, o.Backoff = time.Second, 20*time.Millisecond
	sick := w.service("a")
	sick.send(1, 40)
	sick.handle(o, func(context.Context, int) error { return errFailed })
	sick.awaitHealth(streaming.ErrPaused)
	got, _ := w.service("a").collect(o)
	assert.ElementsMatch(t, span(1, 40), got.await(t, 40))
}

func TestTwoBadMessagesDoNotStopAStrictSubscriptionForGood(t *testing.T) {
	s, got := newWorld(t).service("a"), &seen[int]{}
	s.send(1, 3)
	s.handle(streaming.Subscription{Strict: true, Backoff: time.Millisecond, MaxBackoff: time.Millisecond}, func(ctx context.Context, n int) error {
		if n < 3 {
			return errFailed
		}
		return got.handle(ctx, n)
	})
	got.await(t, 1)
	assert.Len(t, s.letters(), 2)
}

func TestAttemptsHoldWhateverTheStateStreamTakes(t *testing.T) {
	for name, cfg := range map[string]jetstream.StreamConfig{
		"full":             {MaxBytes: 1, Discard: jetstream.DiscardNew},
		"made before 2.11": {MaxMsgsPerSubject: 1},
	} {
		t.Run(name, func(t *testing.T) {
			const backoff = 30 * time.Millisecond
			w := newWorld(t)
			cfg.Name, cfg.Subjects = "PATCHBAY1_STATE", []string{"$PATCHBAY.1.state.>"}
			w.makeStream(cfg)
			s, times := w.service("a"), &seen[time.Time]{}
			s.handle(streaming.Subscription{MaxAttempts: 3, Backoff: backoff}, func(context.Context, int) error {
				times.add(time.Now())
				return errFailed
			})
			s.send(1, 1)
			s.settle()
			at := times.all()
			require.Len(t, at, 3)
			assert.GreaterOrEqual(t, at[2].Sub(at[1]), 2*backoff)
			assert.Equal(t, 3, s.letters()[0].Attempts)
			assert.Equal(t, name == "full", s.health() != nil)
		})
	}
}
