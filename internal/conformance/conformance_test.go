package conformance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
)

var oneAtATime = core.Limits{Concurrency: 1}

func TestConcurrencyIsNeverExceeded(t *testing.T) {
	eachWay(t, core.Limits{Concurrency: 2}, time.Hour, func(t *testing.T, r *rig) {
		var outcomes []func() error
		for n := range 8 {
			outcomes = append(outcomes, r.enqueue(t, job{ID: fmt.Sprint(n), Do: "hold"}))
		}
		eventually(t, func() bool { return len(r.handler.seen()) >= 2 })
		r.handler.release()
		for _, outcome := range outcomes {
			require.NoError(t, outcome())
		}
		assert.Len(t, r.handler.seen(), 8)
		r.handler.with(func() { assert.Equal(t, 2, r.handler.peak) })
		r.requireSettled(t, 0)
	})
}

func TestQueuedCallsRunInOrder(t *testing.T) {
	eachWay(t, oneAtATime, time.Hour, func(t *testing.T, r *rig) {
		ids := []string{"a", "b", "c", "d"}
		var last func() error
		for _, id := range ids {
			last = r.enqueue(t, job{ID: id, Do: "hold"})
		}
		r.handler.release()
		require.NoError(t, last())
		assert.Equal(t, ids, r.handler.seen())
	})
}

func TestAFullRouteRefusesOrHoldsBack(t *testing.T) {
	for name, limits := range map[string]core.Limits{"by count": {Concurrency: 1, Queue: 1}, "by bytes": {Concurrency: 1, Bytes: 100_000}} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, limits, time.Hour, func(t *testing.T, r *rig) {
				padding := strings.Repeat("x", 40_000)
				running, queued := r.run(t, job{"running", "hold", padding}), r.enqueue(t, job{"queued", "", padding})
				extra, want := begin(r.call(t, job{"extra", "", padding})), []string{"running", "queued"}
				if r.waits {
					require.False(t, extra.endsSoon())
					r.handler.release()
					require.NoError(t, extra.wait())
					want = append(want, "extra")
				} else {
					r.requireRefused(t, extra.wait(), core.ErrOverloaded)
					stats := r.route.Stats()
					assert.Equal(t, []any{int64(1), int64(1), "429:Overloaded"}, []any{stats.Calls, stats.Errors, stats.LastError})
					r.handler.release()
				}
				require.NoError(t, errors.Join(running(), queued()))
				assert.Equal(t, want, r.handler.seen())
				r.requireSettled(t, 0)
			})
		})
	}
}

func TestStatisticsCountEachCallOnce(t *testing.T) {
	eachWay(t, core.Limits{}, time.Hour, func(t *testing.T, r *rig) {
		held := r.run(t, job{ID: "held", Do: "hold"})
		began := time.Now()
		assert.Equal(t, 1, r.route.Stats().Active)
		require.NoError(t, r.call(t, job{ID: "ok"})())
		require.ErrorIs(t, r.call(t, job{ID: "panic", Do: "panic"})(), core.ErrInternal)
		require.ErrorIs(t, r.call(t, job{ID: "fail", Do: "fail"})(), errRefused)
		busy := time.Since(began)
		r.handler.release()
		require.NoError(t, held())
		r.requireSettled(t, 2)

		eventually(t, func() bool { return r.route.Stats().Active == 0 })
		stats := r.route.Stats()
		assert.Equal(t, []any{int64(4), int64(2), "409:Refused"}, []any{stats.Calls, stats.Errors, stats.LastError})
		assert.GreaterOrEqual(t, stats.Busy, busy)
	})
}

func TestRemoveWaitsForAcceptedCallsAndTakesNoMore(t *testing.T) {
	eachWay(t, oneAtATime, time.Hour, func(t *testing.T, r *rig) {
		_, err := r.service.Add("topic:"+r.topic+",cmd:stays", r.handler.handle)
		require.NoError(t, err)
		running, queued := r.run(t, job{ID: "running", Do: "hold"}), r.enqueue(t, job{ID: "queued"})
		remove := begin(func() error { return r.route.Remove(t.Context()) })
		require.False(t, remove.endsSoon())
		r.handler.release()
		require.NoError(t, remove.wait())
		assert.Equal(t, []string{"running", "queued"}, r.handler.seen())
		require.NoError(t, errors.Join(running(), queued()))

		late := begin(r.call(t, job{ID: "late"}))
		if r.waits {
			require.False(t, late.endsSoon())
			require.NoError(t, r.add(r.service))
			require.NoError(t, late.wait())
		} else {
			r.requireRefused(t, late.wait(), core.ErrNotFound)
			assert.NotContains(t, r.handler.seen(), "late")
		}
		r.requireSettled(t, 0)
	})
}

func TestRemoveReturnsByItsDeadline(t *testing.T) {
	eachWay(t, core.Limits{}, time.Hour, func(t *testing.T, r *rig) {
		running := r.run(t, job{ID: "running", Do: "hold"})
		ctx, cancel := context.WithTimeout(t.Context(), moment)
		defer cancel()
		require.ErrorIs(t, r.route.Remove(ctx), context.DeadlineExceeded)
		r.handler.release()
		require.NoError(t, running())
	})
}

func TestStopFinishesAcceptedCallsAndTakesNoMore(t *testing.T) {
	eachWay(t, oneAtATime, time.Hour, func(t *testing.T, r *rig) {
		running, queued := r.run(t, job{ID: "running", Do: "hold"}), r.enqueue(t, job{ID: "queued"})
		stop := begin(func() error { return r.service.Stop(t.Context()) })
		require.False(t, stop.endsSoon())
		r.handler.release()
		require.NoError(t, stop.wait())
		require.NoError(t, running())

		late, want := begin(r.call(t, job{ID: "late"})), []string{"running", "queued"}
		if r.waits {
			require.False(t, late.endsSoon())
			r.replace()
			require.NoError(t, late.wait())
			want = append(want, "late")
		} else {
			require.ErrorIs(t, late.wait(), core.ErrUnavailable)
		}
		require.NoError(t, queued())
		assert.ElementsMatch(t, want, r.handler.seen())
		r.requireSettled(t, 0)
	})
}

func TestAStopThatRunsOutOfTimeCancelsWhatIsLeft(t *testing.T) {
	eachWay(t, oneAtATime, time.Hour, func(t *testing.T, r *rig) {
		running, queued := r.run(t, job{ID: "running", Do: "wait"}), r.enqueue(t, job{ID: "queued"})
		ctx, cancel := context.WithTimeout(t.Context(), moment)
		defer cancel()
		require.ErrorIs(t, r.service.Stop(ctx), context.DeadlineExceeded)
		require.ErrorIs(t, r.handler.awaitCause(t), context.Canceled)
		assert.Equal(t, []string{"running"}, r.handler.seen())
		if r.waits {
			return // they are the next replica's, which the streaming plugin tests
		}
		err := running()
		require.ErrorIs(t, err, core.ErrUnavailable)
		assert.False(t, core.NotRun(err))
		r.requireRefused(t, queued(), core.ErrUnavailable)
	})
}

func TestADeadlineEndsTheHandlersContext(t *testing.T) {
	eachWay(t, core.Limits{}, time.Second, func(t *testing.T, r *rig) {
		began := time.Now()
		err := r.call(t, job{ID: "slow", Do: "wait"})()
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.False(t, core.NotRun(err))
		assert.GreaterOrEqual(t, time.Since(began), r.timeout/2)
		require.ErrorIs(t, r.handler.awaitCause(t), context.DeadlineExceeded)
		r.requireSettled(t, 1)
	})
}

func TestACallThatExpiresInTheQueueDoesNotRun(t *testing.T) {
	eachWay(t, oneAtATime, time.Second, func(t *testing.T, r *rig) {
		r.run(t, job{ID: "stuck", Do: "hold"})
		queued := r.enqueue(t, job{ID: "queued"})
		time.Sleep(r.timeout + moment) // the route held it before this began, so its deadline passes
		r.handler.release()
		if r.waits {
			require.NoError(t, queued(), "waiting for the route uses no attempt")
			return
		}
		require.ErrorIs(t, queued(), context.DeadlineExceeded)
		eventually(t, func() bool { return r.route.Stats().Active == 0 })
		assert.Equal(t, []string{"stuck"}, r.handler.seen())
	})
}
