package resilience_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/resilience"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

var quick = resilience.Retry{Backoff: time.Microsecond}

func with(retry resilience.Retry, policies ...resilience.Policy) patchbaytest.Setup {
	return func(h *core.Host) error {
		_, err := resilience.New(h, resilience.Config{Retry: retry, Policies: policies})
		return err
	}
}

// serves counts its calls, and tells handle which one it has, from 1.
func serves(pattern string, calls *atomic.Int64, handle func(ctx context.Context, n int64) error, opts ...core.RouteOption) patchbaytest.Setup {
	return func(h *core.Host) error {
		_, err := h.Add(pattern, func(ctx context.Context, _ *core.Request) (any, error) { return "ok", handle(ctx, calls.Add(1)) }, opts...)
		return err
	}
}

func always(err error) func(context.Context, int64) error {
	return func(context.Context, int64) error { return err }
}

// refusing turns calls away before their handler, as a full queue does.
func refusing(tries *atomic.Int64, when func(n int64) error) core.RouteOption {
	return core.Use(func(next core.Handler) core.Handler {
		return func(ctx context.Context, req *core.Request) (any, error) {
			if err := when(tries.Add(1)); err != nil {
				return nil, err
			}
			return next(ctx, req)
		}
	})
}

func stats(h *core.Host) resilience.Stats {
	r, _ := resilience.From(h)
	return r.Stats()[0]
}

func TestWhatIsRetried(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	service, caller := s.Host(t, "service"), s.Host(t, "caller", with(quick, resilience.Policy{Pattern: "topic:listed.*", Idempotent: true}))
	broken, declared := errors.New("broken"), resilience.Idempotent()
	for _, c := range []struct {
		topic           string
		refusal, result error
		opts            []core.CallOption
		tries           int64
	}{
		{topic: "full", refusal: core.ErrOverloaded, tries: 3},
		{topic: "bad", refusal: core.ErrInvalid, tries: 1},
		{topic: "ran", result: broken, tries: 1},
		{topic: "ran-unavailable", result: core.ErrUnavailable, tries: 1},
		{topic: "declared", result: broken, opts: []core.CallOption{declared}, tries: 3},
		{topic: "listed.a", result: broken, tries: 3},
		{topic: "business", result: core.NewError(409, "Taken", "taken"), opts: []core.CallOption{declared}, tries: 1},
		{topic: "stream-ran", result: broken, opts: []core.CallOption{declared, core.Attach(driver.NewKind("feed", driver.LongLived))}, tries: 1},
		{topic: "stream-full", refusal: core.ErrOverloaded, opts: []core.CallOption{core.Attach(driver.NewKind("feed", driver.LongLived))}, tries: 3},
		{topic: "gather", refusal: core.ErrOverloaded, opts: []core.CallOption{core.Attach(driver.NewKind("gather", driver.NoRetry))}, tries: 1},
		{topic: "durable", refusal: core.ErrOverloaded, opts: []core.CallOption{core.Attach(core.KindDurable)}, tries: 1},
	} {
		var tries atomic.Int64
		pattern := "topic:" + c.topic
		require.NoError(t, serves(pattern, new(atomic.Int64), always(c.result), refusing(&tries, func(int64) error { return c.refusal }))(service))
		err := caller.Act(t.Context(), pattern, nil, nil, c.opts...)
		require.Error(t, err, c.topic)
		assert.Equal(t, c.tries, tries.Load(), c.topic)
		assert.Equal(t, c.refusal != nil, core.NotRun(err), c.topic)
	}
}

func TestACallOutlastsItsServicesAbsence(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	caller := s.Host(t, "caller", with(resilience.Retry{Attempts: 1000, Reserve: 1000, MaxBackoff: 50 * time.Millisecond}))
	result := make(chan error)
	go func() { result <- caller.Act(t.Context(), "topic:late", nil, nil) }()
	require.Eventually(t, func() bool { return stats(caller).Retries > 0 }, 10*time.Second, time.Millisecond)
	var calls atomic.Int64
	s.Host(t, "late", serves("topic:late", &calls, always(nil)))
	require.NoError(t, <-result)
	assert.EqualValues(t, 1, calls.Load())
}

func TestNotRunCoversEveryTry(t *testing.T) {
	t.Parallel()
	later := refusing(new(atomic.Int64), func(n int64) error {
		if n > 1 {
			return core.ErrOverloaded
		}
		return nil
	})
	h := patchbaytest.Host(t, with(quick), serves("topic:a", new(atomic.Int64), always(errors.New("broken")), later))
	err := h.Act(t.Context(), "topic:a", nil, nil, resilience.Idempotent())
	require.ErrorIs(t, err, core.ErrOverloaded)
	assert.False(t, core.NotRun(err))
}

func TestRetriesStayInsideTheDeadline(t *testing.T) {
	t.Parallel()
	const never = 100_000 * time.Hour
	h := patchbaytest.Host(t, with(resilience.Retry{Backoff: never}))
	require.ErrorIs(t, h.Act(t.Context(), "topic:nobody", nil, nil), core.ErrUnavailable)
	assert.Zero(t, stats(h).Retries)

	ctx, cancel := context.WithCancel(t.Context())
	defer time.AfterFunc(20*time.Millisecond, cancel).Stop()
	err := h.Act(ctx, "topic:nobody", nil, nil, core.Timeout(2*never))
	require.ErrorIs(t, err, context.Canceled)
	assert.True(t, core.NotRun(err))
}

func TestAHungTryIsCancelledAndRepeated(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	ended := make(chan error, 1)
	s.Host(t, "service", serves("topic:a", new(atomic.Int64), func(ctx context.Context, n int64) error {
		if n == 1 {
			<-ctx.Done()
			ended <- ctx.Err()
		}
		return ctx.Err()
	}))
	caller := s.Host(t, "caller", with(resilience.Retry{Attempts: 2, AttemptTimeout: 2 * time.Second}))
	require.NoError(t, caller.Act(t.Context(), "topic:a", nil, nil, resilience.Idempotent()))
	assert.ErrorIs(t, <-ended, context.Canceled)
}

func TestATryIsGivenUpOnlyForAnother(t *testing.T) {
	t.Parallel()
	slow := func(ctx context.Context, _ int64) error {
		select {
		case <-ctx.Done():
		case <-time.After(100 * time.Millisecond):
		}
		return ctx.Err()
	}
	for lacking, retry := range map[string]resilience.Retry{
		"budget": {Backoff: time.Microsecond, Reserve: 1},
		"time":   {Backoff: math.MaxInt64},
	} {
		retry.AttemptTimeout = time.Millisecond
		h := patchbaytest.Host(t, with(retry), serves("topic:a", new(atomic.Int64), slow))
		for range 3 {
			require.NoError(t, h.Act(t.Context(), "topic:a", nil, nil, resilience.Idempotent()), lacking)
		}
		assert.LessOrEqual(t, stats(h).Retries, int64(1), lacking)
	}
}

func TestAnEventThatAListenerGotIsNotRepeated(t *testing.T) {
	t.Parallel()
	h := patchbaytest.NewServer(t, patchbaytest.NoJetStream()).Host(t, "publisher", with(quick))
	_, err := h.On("topic:a", func(context.Context, *core.Request) error { return nil }, core.Local())
	require.NoError(t, err)
	h.Conn().Close()
	err = h.Publish(t.Context(), "topic:a", nil)
	require.ErrorIs(t, err, core.ErrUnavailable)
	assert.False(t, core.NotRun(err))
	assert.Zero(t, stats(h).Retries)
	assert.True(t, core.NotRun(h.Publish(t.Context(), "topic:b", nil)))
}

// threeHops returns how often the failing end of a chain is reached by so many calls to its start.
func threeHops(t *testing.T, calls int, retry resilience.Retry, pass func(error) error) int64 {
	s := patchbaytest.NewServer(t)
	var reached atomic.Int64
	s.Host(t, "hop3", serves("topic:hop3", &reached, always(errors.New("broken"))))
	for n := 2; n > 0; n-- {
		h := s.Host(t, fmt.Sprint("hop", n), with(retry))
		require.NoError(t, serves(fmt.Sprint("topic:hop", n), new(atomic.Int64), func(ctx context.Context, _ int64) error {
			return pass(h.Act(ctx, fmt.Sprint("topic:hop", n+1), nil, nil, resilience.Idempotent()))
		})(h))
	}
	caller := s.Host(t, "caller", with(retry))
	for range calls {
		require.Error(t, caller.Act(t.Context(), "topic:hop1", nil, nil, resilience.Idempotent()))
	}
	return reached.Load()
}

func TestThreeHopsDoNotMultiplyTheLoad(t *testing.T) {
	t.Parallel()
	unbounded := resilience.Retry{Backoff: time.Microsecond, Reserve: math.MaxInt32}
	hide := func(error) error { return errors.New("a failure that looks like this hop's own") }
	assert.EqualValues(t, 27*10, threeHops(t, 10, unbounded, hide), "with no defence")
	assert.EqualValues(t, 3*10, threeHops(t, 10, unbounded, func(err error) error { return err }), "only the last hop retries an error that is passed on")

	const calls = 300
	limit := float64(calls)
	for range 3 {
		limit = limit*1.1 + 10
	}
	reached := threeHops(t, calls, quick, hide)
	t.Logf("%d calls reached the end %d times", calls, reached)
	assert.LessOrEqual(t, float64(reached), limit)
	assert.Greater(t, reached, int64(calls*1.3), "the budget is earned back")
}

func TestTheBreakerOpensAndRecovers(t *testing.T) {
	t.Parallel()
	var calls atomic.Int64
	var healthy atomic.Bool
	h := patchbaytest.Host(t,
		with(resilience.Retry{Attempts: 1}, resilience.Policy{Pattern: "topic:tax,country:DE", Breaker: resilience.Breaker{MinCalls: 4, Window: time.Hour, Cooldown: 2 * time.Second}}),
		serves("topic:tax", new(atomic.Int64), always(nil)),
		serves("topic:tax,country:DE", &calls, func(context.Context, int64) error {
			if healthy.Load() {
				return nil
			}
			return errors.New("broken")
		}))
	german := func() error { return h.Act(t.Context(), "topic:tax", map[string]string{"country": "DE"}, nil) }
	for range 4 {
		require.NotErrorIs(t, german(), resilience.ErrOpen)
	}
	err := german()
	require.ErrorIs(t, err, resilience.ErrOpen)
	require.ErrorIs(t, err, core.ErrUnavailable)
	assert.True(t, core.NotRun(err))
	assert.EqualValues(t, 4, calls.Load())
	assert.Equal(t, resilience.Stats{Pattern: "topic:tax,country:DE", Breaker: "open", Refused: 1}, stats(h))
	require.NoError(t, h.Act(t.Context(), "topic:tax,country:FR", nil, nil))

	healthy.Store(true)
	require.Eventually(t, func() bool { return german() == nil }, 10*time.Second, 20*time.Millisecond)
	assert.Equal(t, "closed", stats(h).Breaker)
}

func TestOnlyAServicesFailuresOpenTheBreaker(t *testing.T) {
	t.Parallel()
	h := patchbaytest.Host(t, with(quick, resilience.Policy{Pattern: "topic:a", Breaker: resilience.Breaker{MinCalls: 1}}),
		serves("topic:a", new(atomic.Int64), always(core.NewError(409, "Taken", "taken"))))
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	late, cancel := context.WithDeadline(t.Context(), time.Now())
	defer cancel()
	for range 5 {
		require.ErrorIs(t, h.Act(late, "topic:a", nil, nil), context.DeadlineExceeded)
		require.ErrorIs(t, h.Act(gone, "topic:a", nil, nil), context.Canceled)
		require.EqualError(t, h.Act(t.Context(), "topic:a", nil, nil), "taken")
	}
	assert.Equal(t, "closed", stats(h).Breaker)
}

func TestRateLimits(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	two := resilience.Rate{PerSecond: 0.001, Burst: 2, Wait: time.Minute}
	var calls, events atomic.Int64
	service := s.Host(t, "service", with(quick, resilience.Policy{Pattern: "topic:t,cmd:in", ServeRate: two}), serves("topic:t", &calls, always(nil)))
	caller := s.Host(t, "caller", with(quick,
		resilience.Policy{Pattern: "topic:t,cmd:out", Rate: two},
		resilience.Policy{Pattern: "topic:t,cmd:paced", Rate: resilience.Rate{PerSecond: 50, Burst: 1, Wait: time.Second}}))
	for _, pattern := range []string{"topic:t,cmd:in", "topic:t,cmd:out"} {
		require.NoError(t, caller.Act(t.Context(), pattern, nil, nil))
		require.NoError(t, caller.Act(t.Context(), pattern, nil, nil))
		err := caller.Act(t.Context(), pattern, nil, nil)
		require.ErrorIs(t, err, resilience.ErrRateLimited, pattern)
		require.ErrorIs(t, err, core.ErrOverloaded)
		assert.True(t, core.NotRun(err))
	}
	assert.EqualValues(t, 4, calls.Load())

	start := time.Now()
	for range 6 {
		require.NoError(t, caller.Act(t.Context(), "topic:t,cmd:paced", nil, nil))
	}
	assert.GreaterOrEqual(t, time.Since(start), 99*time.Millisecond)

	_, err := service.On("topic:t,cmd:in", func(context.Context, *core.Request) error { events.Add(1); return nil })
	require.NoError(t, err)
	require.NoError(t, caller.Publish(t.Context(), "topic:t,cmd:in", nil))
	require.Eventually(t, func() bool { return events.Load() == 1 }, 10*time.Second, time.Millisecond, "an event is never dropped")
}

func TestARefusalOfANestedCallIsNotTheOuterCalls(t *testing.T) {
	t.Parallel()
	h := patchbaytest.Host(t, with(quick, resilience.Policy{Pattern: "topic:inner", Rate: resilience.Rate{PerSecond: 0.001}}),
		serves("topic:inner", new(atomic.Int64), always(nil)))
	var calls atomic.Int64
	require.NoError(t, serves("topic:outer", &calls, func(ctx context.Context, _ int64) error { return h.Act(ctx, "topic:inner", nil, nil) })(h))
	require.NoError(t, h.Act(t.Context(), "topic:outer", nil, nil))
	err := h.Act(t.Context(), "topic:outer", nil, nil, resilience.Idempotent())
	require.ErrorIs(t, err, core.ErrDownstream)
	assert.False(t, core.NotRun(err))
	assert.EqualValues(t, 2, calls.Load())

	// As a durable publish does.
	require.NoError(t, serves("topic:own", &calls, func(ctx context.Context, _ int64) error {
		return h.Driver().Send(ctx, driver.Message{Kind: core.KindDurable, Topic: "inner"}, nil).Err
	})(h))
	require.ErrorIs(t, h.Act(t.Context(), "topic:own", nil, nil), core.ErrDownstream)
}

func TestBadSettingsAreNamed(t *testing.T) {
	t.Parallel()
	for want, policies := range map[string][]resilience.Policy{
		"no topic":               {{}},
		"topic:a is given twice": {{Pattern: "topic:a"}, {Pattern: "topic: a"}},
		"retry: no setting":      {{Pattern: "topic:a", Retry: resilience.Retry{Attempts: -1}}},
		"between 0 and 1":        {{Pattern: "topic:a", Breaker: resilience.Breaker{Failures: 50}}},
		"serve_rate: per_second": {{Pattern: "topic:a", ServeRate: resilience.Rate{Burst: 5}}},
		"rate: no setting":       {{Pattern: "topic:a", Rate: resilience.Rate{PerSecond: math.NaN()}}},
	} {
		h, err := core.New(core.Config{})
		require.NoError(t, err)
		assert.ErrorContains(t, with(quick, policies...)(h), want)
	}
}
