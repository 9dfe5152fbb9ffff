package queue

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/workers"
)

// job returns whether its deadline cut it short.
type job func() (expired bool)

func (j job) Run(time.Duration) (time.Duration, bool) {
	expired := j()
	return clock.Now(), expired
}

func doing(do func()) job { return func() bool { do(); return false } }

// inBubble runs a test on a fake clock, with a queue and a job that waits until open is called.
func inBubble(t *testing.T, limits Limits, test func(t *testing.T, q *Queue, stuck job, open func())) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var pool workers.Pool
		var q Queue
		q.Open(limits, &pool)
		gate := make(chan struct{})
		open := sync.OnceFunc(func() { close(gate) })
		defer pool.Close()
		defer open()
		test(t, &q, doing(func() { <-gate }), open)
	})
}

func TestJobsRunInOrderWithinTheLimit(t *testing.T) {
	inBubble(t, Limits{Running: 1, Waiting: 3, Bytes: 100}, func(t *testing.T, q *Queue, stuck job, open func()) {
		var order []int
		require.Equal(t, Admitted, q.Offer(Entry{Job: stuck}))
		for i := range 3 {
			require.Equal(t, Admitted, q.Offer(Entry{Job: doing(func() { order = append(order, i) })}))
		}
		assert.Equal(t, Full, q.Offer(Entry{Job: stuck}))
		synctest.Wait()
		assert.Empty(t, order)
		open()
		synctest.Wait()
		assert.Equal(t, []int{0, 1, 2}, order)
		assert.Zero(t, q.Len())
	})
}

func TestASlowJobHoldsUpNobody(t *testing.T) {
	inBubble(t, Limits{Running: 2, Waiting: 10, Bytes: 100}, func(t *testing.T, q *Queue, stuck job, _ func()) {
		var ran atomic.Int32
		q.Offer(Entry{Job: stuck})
		for range 10 {
			q.Offer(Entry{Job: doing(func() { ran.Add(1) })})
		}
		synctest.Wait()
		assert.EqualValues(t, 10, ran.Load())
	})
}

func TestPoliciesOfAFullQueue(t *testing.T) {
	inBubble(t, Limits{Running: 1, Bytes: 100}, func(t *testing.T, q *Queue, stuck job, open func()) {
		require.Equal(t, Admitted, q.Offer(Entry{Job: stuck, Size: 50}))
		synctest.Wait()
		assert.Equal(t, Full, q.Offer(Entry{Job: stuck, Policy: Refuse}))
		assert.Equal(t, Full, q.Offer(Entry{Job: stuck, Policy: Nested}))
		assert.Equal(t, Admitted, q.Offer(Entry{Job: stuck, Policy: FillBytes, Size: 50}))
		assert.Equal(t, Full, q.Offer(Entry{Job: stuck, Policy: FillBytes, Size: 1}))
		assert.Equal(t, Admitted, q.Offer(Entry{Job: stuck, Policy: Inline, Size: 1}))

		blocked := make(chan Outcome, 1)
		go func() { blocked <- q.Offer(Entry{Job: stuck, Policy: Block}) }()
		synctest.Wait()
		assert.Empty(t, blocked)
		open()
		assert.Equal(t, Admitted, <-blocked)
	})
}

func TestUnsentResultsCountAgainstTheBytes(t *testing.T) {
	inBubble(t, Limits{Running: 1, Bytes: 100}, func(t *testing.T, q *Queue, stuck job, _ func()) {
		q.Charge(100)
		assert.Equal(t, Full, q.Offer(Entry{Job: stuck, Size: 1}))
		q.Charge(-100)
		assert.Equal(t, Admitted, q.Offer(Entry{Job: stuck, Size: 1000}), "an empty queue takes any size")
	})
}

func TestExpiredJobsGiveUpTheirPlaces(t *testing.T) {
	inBubble(t, Limits{Running: 1, Waiting: 1, Bytes: 100}, func(t *testing.T, q *Queue, stuck job, _ func()) {
		dismissed := false
		q.Offer(Entry{Job: stuck})
		synctest.Wait()
		q.Offer(Entry{Job: doing(func() { dismissed = true }), Deadline: clock.Now() + time.Second})
		time.Sleep(2 * time.Second)
		assert.Equal(t, Admitted, q.Offer(Entry{Job: stuck}))
		assert.True(t, dismissed)
	})
}

func TestCloseRefusesAndCanAbandon(t *testing.T) {
	inBubble(t, Limits{Running: 1, Waiting: 1, Bytes: 100}, func(t *testing.T, q *Queue, stuck job, _ func()) {
		dismissed := false
		q.Offer(Entry{Job: stuck})
		synctest.Wait()
		q.Offer(Entry{Job: doing(func() { dismissed = true })})
		q.Close(false)
		assert.Equal(t, Closed, q.Offer(Entry{Job: stuck}))
		assert.False(t, dismissed)
		q.Close(true)
		assert.True(t, dismissed)
		assert.Equal(t, 1, q.Len())
	})
}

// traffic is calls at a steady rate to a handler that waits for one of a number of connections.
type traffic struct {
	perSecond, connections int
	lasts, deadline        time.Duration
	work                   func(*rand.Rand) time.Duration
}

// run returns how many calls were refused, and how many a second were served in time after the first three seconds.
func (tr traffic) run(q *Queue) (refused int, goodput float64) {
	random, connections := rand.New(rand.NewPCG(1, 2)), make(chan struct{}, tr.connections)
	from, until := clock.Now()+3*time.Second, clock.Now()+tr.lasts
	var good atomic.Int64
	for ; clock.Now() < until; time.Sleep(time.Second / time.Duration(tr.perSecond)) {
		deadline, work := clock.Now()+tr.deadline, tr.work(random)
		if q.Offer(Entry{Deadline: deadline, Job: job(func() bool {
			select {
			case connections <- struct{}{}:
			case <-time.After(deadline - clock.Now()):
				return true
			}
			time.Sleep(min(work, deadline-clock.Now()))
			<-connections
			now := clock.Now()
			if now < deadline && now > from && now <= until {
				good.Add(1)
			}
			return now >= deadline
		})}) != Admitted {
			refused++
		}
	}
	time.Sleep(2 * tr.deadline)
	return refused, float64(good.Load()) / (until - from).Seconds()
}

var defaults = Limits{Running: 1024, Waiting: 8192, Bytes: 64 << 20}

func steady(d time.Duration) func(*rand.Rand) time.Duration {
	return func(*rand.Rand) time.Duration { return d }
}

func TestOverloadBehindAPoolIsRefusedEarly(t *testing.T) {
	for _, perSecond := range []int{1000, 5000} {
		for _, deadline := range []time.Duration{time.Second, 10 * time.Second} {
			inBubble(t, defaults, func(t *testing.T, q *Queue, _ job, _ func()) {
				refused, goodput := traffic{perSecond, 10, 3*time.Second + 2*deadline, deadline, steady(20 * time.Millisecond)}.run(q)
				assert.Greater(t, goodput, 450.0, "%d a second with %v", perSecond, deadline)
				assert.Positive(t, refused)
			})
		}
	}
}

func TestWhatCanBeServedIsNotRefused(t *testing.T) {
	uneven := func(r *rand.Rand) time.Duration {
		return []time.Duration{time.Millisecond, 5 * time.Millisecond, 800 * time.Millisecond}[r.IntN(3)]
	}
	for name, tr := range map[string]traffic{
		"a burst":  {20000, 10, 15 * time.Millisecond, time.Second, steady(20 * time.Millisecond)},
		"slow":     {500, 1000, 5 * time.Second, time.Second, steady(900 * time.Millisecond)},
		"uneven":   {1000, 1000, 5 * time.Second, time.Second, uneven},
		"all busy": {490, 10, 5 * time.Second, time.Second, steady(20 * time.Millisecond)},
	} {
		inBubble(t, defaults, func(t *testing.T, q *Queue, _ job, _ func()) {
			refused, _ := tr.run(q)
			assert.Zero(t, refused, name)
		})
	}
}
