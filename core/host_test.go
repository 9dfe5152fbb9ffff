package core_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func TestBadConfigsAndRoutes(t *testing.T) {
	for want, cfg := range map[string]core.Config{"name": {Name: "a.b"}, "version": {Version: "1"}, "negative": {Timeout: -1}} {
		_, err := core.New(cfg)
		require.ErrorContains(t, err, want)
	}
	h := patchbaytest.Host(t, says("topic:t,n:1", ""))
	for want, add := range map[string]setup{
		"already has": says("n:1.0,topic:t", ""), "no topic": says("n:1", ""), "nil": route("topic:t", nil),
		"255": says("topic:t", "", core.Queue(strings.Repeat("q", 256))), "Broadcast": says("topic:t", "", core.Broadcast()),
	} {
		err := add(h)
		require.ErrorIs(t, err, core.ErrInvalid)
		require.ErrorContains(t, err, want)
	}
	assert.Len(t, h.Routes(), 1)
}

func TestHooksRunInOrderAndAFailedStartIsUndone(t *testing.T) {
	s := newServer(t)
	h, err := core.New(core.Config{Conn: s.Connect(t)})
	require.NoError(t, err)
	require.NoError(t, says(general, "")(h))
	var steps []string
	step := func(label string) func(context.Context) error {
		return func(context.Context) error {
			assert.Error(t, h.Health(t.Context())[0].Err, "ready during %s", label)
			if steps = append(steps, label); label == "open b" {
				return errors.New("port taken")
			}
			return nil
		}
	}
	for _, n := range []string{"a", "b"} {
		require.NoError(t, h.Hook(core.Hook{Name: n, Start: step("start " + n), Open: step("open " + n), Close: step("close " + n), Stop: step("stop " + n)}))
	}
	require.ErrorIs(t, h.Act(t.Context(), general, nil, nil), core.ErrUnavailable)
	require.EqualError(t, h.Start(t.Context()), "b: port taken")
	assert.Equal(t, []string{"start a", "start b", "open a", "open b", "close a", "stop b", "stop a"}, steps)
	assert.Zero(t, h.Conn().NumSubscriptions())
	assert.True(t, h.Conn().IsConnected())
	require.Error(t, h.Start(t.Context()))
	require.ErrorIs(t, h.Act(t.Context(), general, nil, nil), core.ErrUnavailable)
}

func TestStopReportsWhatItAbandons(t *testing.T) {
	s, entered := newServer(t), make(chan bool, 2)
	h := s.Host(t, "slow", route("topic:t", func(ctx context.Context, _ *core.Request) (any, error) {
		entered <- true
		<-ctx.Done()
		return nil, ctx.Err()
	}, core.Limit(core.Limits{Concurrency: 1})))
	caller := s.Host(t, "caller")
	call := func() error { return caller.Act(t.Context(), "topic:t", nil, nil) }
	running := async(call)
	receive(t, entered)
	waiting := async(call)
	eventually(t, func() bool { return h.Routes()[0].Stats().Active == 2 })
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	require.ErrorContains(t, h.Stop(ctx), "abandoned 2 calls")
	cut := receive(t, running)
	require.ErrorIs(t, cut, core.ErrUnavailable)
	assert.False(t, core.NotRun(cut))
	assert.True(t, core.NotRun(receive(t, waiting)))
}

func TestTheDefaultDeadlineEndsAStuckCall(t *testing.T) {
	g := newGate()
	defer g.open()
	h := patchbaytest.Start(t, core.Config{Timeout: 30 * time.Millisecond}, route("topic:t", g.handle))
	require.ErrorIs(t, h.Act(context.Background(), "topic:t", nil, nil), context.DeadlineExceeded)
}

func TestCallerMiddlewareCanShortenTheDeadline(t *testing.T) {
	h := patchbaytest.Start(t, core.Config{Timeout: math.MaxInt64}, func(h *core.Host) error {
		return h.UseCaller(func(next core.Handler) core.Handler {
			return func(ctx context.Context, req *core.Request) (any, error) {
				ctx, cancel := context.WithTimeout(ctx, time.Minute)
				defer cancel()
				return next(ctx, req)
			}
		})
	}, route("topic:t", func(_ context.Context, req *core.Request) (any, error) { return time.Until(req.Deadline()), nil }))
	var left time.Duration
	require.NoError(t, h.Act(t.Context(), "topic:t", nil, &left))
	assert.InDelta(t, time.Minute, left, float64(wait))
}

func TestMetadataCountsAgainstTheByteLimit(t *testing.T) {
	g := newGate()
	defer g.open()
	h := patchbaytest.Host(t, route("topic:t", g.handle, core.Limit(core.Limits{Queue: math.MaxInt, Bytes: 50_000})))
	ctx := core.WithMeta(t.Context(), "k", strings.Repeat("x", 20_000))
	require.NoError(t, errors.Join(h.Publish(ctx, "topic:t", nil), h.Publish(ctx, "topic:t", nil)))
	require.ErrorIs(t, h.Publish(ctx, "topic:t", nil), core.ErrOverloaded)
}

func TestAHandlerThatExitsItsGoroutine(t *testing.T) {
	h := patchbaytest.Start(t, core.Config{Logger: new(logs).logger()}, route("topic:t", func(context.Context, *core.Request) (any, error) {
		runtime.Goexit()
		return nil, nil
	}, core.Limit(core.Limits{Concurrency: 1})))
	together(4, func(int) { assert.ErrorIs(t, h.Act(t.Context(), "topic:t", nil, nil), core.ErrInternal) })
}

func TestRouteHooksAndDecorations(t *testing.T) {
	type owner string
	h := patchbaytest.Host(t, says("topic:early", ""), func(h *core.Host) error {
		require.NoError(t, core.Decorate(h, owner("me")))
		require.Error(t, core.Decorate(h, owner("you")))
		return h.Hook(core.Hook{Route: func(r *core.Route) ([]core.RouteOption, error) {
			if r.Info().Topic == "banned" {
				return nil, errors.New("not here")
			}
			return []core.RouteOption{core.Attach(owner(r.Info().Topic))}, nil
		}})
	}, says("topic:late", ""))
	require.ErrorContains(t, says("topic:banned", "")(h), "not here")
	for _, r := range h.Routes() {
		got, _ := core.Attached[owner](r)
		assert.EqualValues(t, r.Info().Topic, got)
	}
	got, _ := core.Decoration[owner](h)
	assert.EqualValues(t, "me", got)
}

func TestSettingTypes(t *testing.T) {
	cfg := struct{ Password core.Secret }{"hunter2"}
	data, err := json.Marshal(cfg)
	require.NoError(t, err)
	assert.NotContains(t, fmt.Sprintf("%v %+v %#v %s", cfg, cfg, cfg, data), "hunter2")
	var size core.Size
	require.NoError(t, size.UnmarshalText([]byte("10MB")))
	assert.EqualValues(t, 10_000_000, size)
	require.Error(t, size.UnmarshalText([]byte("ten")))
}
