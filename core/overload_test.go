package core_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func listens(pattern string, handle core.Handler, opts ...core.RouteOption) setup {
	return func(h *core.Host) error {
		_, err := h.On(pattern, func(ctx context.Context, req *core.Request) error { _, err := handle(ctx, req); return err }, opts...)
		return err
	}
}

func TestCallsThatReenterTheirRouteNeverWaitForTheDeadline(t *testing.T) {
	t.Parallel()
	h, outer := patchbaytest.Host(t), newGate()
	require.NoError(t, route("topic:tree", func(ctx context.Context, req *core.Request) (any, error) {
		if strings.Contains(string(req.Body), "leaf") {
			return "leaf", nil
		}
		_, _ = outer.handle(ctx, req)
		return nil, h.Act(ctx, "topic:tree,leaf:true", nil, nil)
	}, core.Limit(core.Limits{Concurrency: 16}))(h))
	go func() {
		for range 16 {
			<-outer.entered
		}
		outer.open()
	}()
	together(100, func(int) {
		if _, err := ask(h, "topic:tree", nil); err != nil {
			assert.ErrorContains(t, err, "called from within itself")
		}
	})
}

func TestAFullLocalListenerKeepsAnEventFromNobodyElse(t *testing.T) {
	t.Parallel()
	s, stuck := newServer(t), newGate()
	defer stuck.open()
	var heard atomic.Int64
	s.Host(t, "other", listens("topic:placed", func(context.Context, *core.Request) (any, error) { return heard.Add(1), nil }))
	h := s.Host(t, "own", listens("topic:placed", stuck.handle, core.Local(), core.Limit(core.Limits{Concurrency: 1, Queue: -1, Bytes: 1})))
	for range 10 {
		_ = h.Publish(t.Context(), "topic:placed", nil) // it reports the drop
	}
	eventually(t, func() bool { return heard.Load() == 10 })
	assert.EqualValues(t, 9, h.Routes()[0].Stats().Dropped)
}

func TestEventsThatASlowActionDropsAreCounted(t *testing.T) {
	t.Parallel()
	s, stuck := newServer(t), newGate()
	defer stuck.open()
	h := s.Host(t, "slow", route("topic:placed", stuck.handle, core.Limit(core.Limits{Concurrency: 1, Bytes: 1})))
	nc := s.Connect(t)
	for range 10 {
		require.NoError(t, nc.Publish("placed", nil))
	}
	eventually(t, func() bool { return h.Routes()[0].Stats().Dropped == 9 })
}

func TestManyLargeRepliesDoNotCutOffASlowCaller(t *testing.T) {
	t.Parallel()
	s := newServer(t, patchbaytest.Config("max_pending: 24MB"))
	s.Host(t, "files", route("topic:file", returns(core.Raw(`"`+strings.Repeat("x", 500_000)+`"`))))
	link := s.Link(t)
	caller := link.Host(t, "caller")
	learn(t, caller, "file")
	link.Throttle(40 << 20)
	together(100, func(int) {
		assert.NoError(t, caller.Act(t.Context(), "topic:file", nil, new(core.Raw), core.Timeout(time.Minute)))
	})
	assert.Zero(t, caller.Conn().Stats().Reconnects)
}

func TestATopicTakesThreeSubscriptionsAndTheLimitFailsTheStart(t *testing.T) {
	t.Parallel()
	s := newServer(t, patchbaytest.Config("max_subscriptions: 40"))
	h := s.Host(t, "a", says("topic:first", ""))
	var err error
	for i := 0; err == nil; i++ {
		require.Less(t, i, 40)
		err = says(name("topic:t", i), "")(h)
	}
	require.ErrorIs(t, err, nats.ErrMaxSubscriptionsExceeded)
	assert.GreaterOrEqual(t, len(h.Routes()), 7, "a host takes 14, and a topic 3 once it is joined")

	var many []setup
	for i := range 20 {
		many = append(many, says(name("topic:u", i), ""))
	}
	require.ErrorIs(t, unstarted(t, core.Config{Conn: s.Connect(t)}, many...).Start(t.Context()), nats.ErrMaxSubscriptionsExceeded)
}

func TestACallThatExpiredOnTheWayDoesNotRun(t *testing.T) {
	t.Parallel()
	var runs atomic.Int64
	s := newServer(t)
	link := s.Link(t)
	link.Host(t, "a", route("topic:a", func(context.Context, *core.Request) (any, error) { return runs.Add(1), nil }))
	caller := s.Host(t, "caller")
	learn(t, caller, "a")
	require.NoError(t, caller.Act(t.Context(), "topic:a", nil, nil))
	link.Freeze()
	require.ErrorIs(t, caller.Act(t.Context(), "topic:a", nil, nil, core.Timeout(500*time.Millisecond)), context.DeadlineExceeded)
	require.ErrorIs(t, caller.Act(t.Context(), "topic:a", nil, nil, core.Timeout(500*time.Millisecond)), context.DeadlineExceeded)
	runs.Store(0)
	link.Heal()
	eventually(t, func() bool { return caller.Act(t.Context(), "topic:a", nil, nil) == nil })
	assert.LessOrEqual(t, runs.Load(), int64(2), "the last call, and perhaps the one that had only just expired")
}

func TestStopAndRemoveDoNotWaitForAStalledAdd(t *testing.T) {
	t.Parallel()
	link := newServer(t).Link(t)
	h := unstarted(t, core.Config{Conn: link.Connect(t)}, says("topic:a", ""))
	require.NoError(t, h.Start(t.Context()))
	link.Freeze()
	defer link.Heal()
	added := async(func() error { return says("topic:b", "")(h) })
	eventually(t, func() bool { return len(h.Routes()) == 2 })
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	require.ErrorContains(t, h.Routes()[0].Remove(ctx), "still under way")
	require.Error(t, h.Stop(ctx))
	err := receive(t, added)
	assert.ErrorIs(t, err, context.Canceled, "Stop ends it, not its own time limit")
}

func TestACallCanFanOutToItsOwnRouteBeyondTheLimit(t *testing.T) {
	t.Parallel()
	h, leaves := patchbaytest.Host(t), newGate()
	require.NoError(t, route("topic:tree", func(ctx context.Context, req *core.Request) (any, error) {
		if strings.Contains(string(req.Body), "leaf") {
			return leaves.handle(ctx, req)
		}
		together(20, func(int) { assert.NoError(t, h.Act(ctx, "topic:tree,leaf:true", nil, nil)) })
		return nil, nil
	}, core.Limit(core.Limits{Concurrency: 4}))(h))
	done := async(func() error { return h.Act(t.Context(), "topic:tree", nil, nil) })
	eventually(t, func() bool { return h.Routes()[0].Stats().Active == 21 })
	leaves.open()
	require.NoError(t, receive(t, done))
}
