package streaming_test

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func TestDeliveriesKeepTheirRoutesLimitsAndStats(t *testing.T) {
	s, release := newWorld(t).service("a"), make(chan struct{})
	var started atomic.Int64
	route, err := s.host.Add("topic:natss.numbers", func(context.Context, *core.Request) (any, error) {
		started.Add(1)
		<-release
		return nil, nil
	}, core.Limit(core.Limits{Concurrency: 1, Queue: -1}))
	require.NoError(t, err)
	s.send(1, 8)
	s.bridge(streaming.Subscription{Subject: "numbers", Concurrency: 4, MaxAttempts: 1})
	waitFor(t, "four deliveries", func() bool { return route.Stats().Active == 4 && started.Load() > 0 })
	assert.EqualValues(t, 1, started.Load())

	ctx, cancel := context.WithTimeout(t.Context(), soon)
	defer cancel()
	require.ErrorContains(t, route.Remove(ctx), "4 calls still run")
	close(release)
	require.NoError(t, route.Remove(t.Context()))
	assert.EqualValues(t, 4, route.Stats().Calls)

	s.awaitHealth(streaming.ErrNoHandler)
	assert.NotErrorAs(t, s.health(), new(driver.Degraded))
	got := serve(t, s.host, "topic:natss.numbers")
	s.settle()
	assert.Len(t, got.all(), 4)
	assert.Empty(t, s.letters())
}

func TestWaitingForABusyRouteCostsNothing(t *testing.T) {
	const limit = 300 * time.Millisecond
	for _, forward := range []bool{false, true} {
		t.Run("forward="+strconv.FormatBool(forward), func(t *testing.T) {
			w, release := newWorld(t), make(chan struct{})
			s, got := w.service("a"), &seen[bridged]{}
			host, limits := s.host, core.Limits{Concurrency: 1, Queue: -1}
			if forward {
				host = w.server.Host(t, "worker")
			}
			route, err := core.Define[bridged, any]("topic:natss.numbers").Add(host, func(ctx context.Context, m bridged) (any, error) {
				if m.Data == 0 {
					<-release
				} else if deadline, _ := ctx.Deadline(); !forward {
					assert.Greater(t, time.Until(deadline), limit/2, "the wait does not come off the handler's time")
				}
				got.add(m)
				return nil, nil
			}, core.Limit(limits))
			require.NoError(t, err)
			go func() { _ = host.Act(t.Context(), "topic:natss.numbers,data:0", nil, nil, core.Timeout(patience)) }()
			waitFor(t, "the route to be busy", func() bool { return route.Stats().Active == 1 })
			s.bridge(streaming.Subscription{Subject: "numbers", Forward: forward, MaxAttempts: 1, HandlerTimeout: limit})
			s.send(1, 1)
			waitFor(t, "two refusals", func() bool {
				assert.NoError(t, s.health())
				return route.Stats().Errors >= 2
			})
			time.Sleep(limit * 3 / 4) // most of the next wait
			close(release)
			assert.Equal(t, 1, got.await(t, 2)[1].Attempt)
			assert.Empty(t, s.letters())
		})
	}
}

func TestForwardedMessagesSpreadOverReplicas(t *testing.T) {
	w := newWorld(t)
	first, second := serve(t, w.server.Host(t, "worker"), "topic:natss.numbers"), serve(t, w.server.Host(t, "worker"), "topic:natss.numbers")
	s := w.service("a")
	s.bridge(streaming.Subscription{Subject: "numbers", Forward: true})
	s.send(1, 200)
	s.settle()
	assert.Equal(t, 200, len(first.all())+len(second.all()))
	assert.Greater(t, min(len(first.all()), len(second.all())), 50)
}

func TestABridgedRouteTakesOnlyStoredMessages(t *testing.T) {
	for _, steps := range []string{"route sub start", "sub route start", "route start sub", "sub start route", "start route sub", "start sub route"} {
		for _, topic := range []string{"natss.numbers", "natss.*"} {
			t.Run(steps+" "+topic, func(t *testing.T) {
				w := newWorld(t)
				host, err := core.New(core.Config{Name: "a", Conn: w.server.Connect(t), Logger: patchbaytest.Logger(t)})
				require.NoError(t, err)
				t.Cleanup(func() { assert.NoError(t, host.Stop(context.Background())) })
				s := service{T: t, host: host}
				s.Streams, err = streaming.New(host, streaming.Config{})
				require.NoError(t, err)
				var got *seen[bridged]
				for step := range strings.FieldsSeq(steps) {
					switch step {
					case "route":
						got = serve(t, host, "topic:"+topic+",lang:en")
					case "sub":
						s.bridge(streaming.Subscription{Subject: "numbers", Pattern: "lang:en"})
					default:
						require.NoError(t, host.Start(t.Context()))
					}
				}
				unrelated, other := serve(t, host, "topic:natss.numbers,cmd:stats"), w.server.Host(t, "other")
				require.Error(t, other.Act(t.Context(), "topic:natss.numbers,lang:en", bridged{Data: 7}, nil, core.Attach(core.KindDurable)))
				require.NoError(t, other.Act(t.Context(), "topic:natss.numbers,cmd:stats", nil, nil))
				assert.Len(t, unrelated.all(), 1)
				s.send(1, 1)
				assert.Equal(t, 1, got.await(t, 1)[0].Data)
				if topic == "natss.*" {
					assert.NoError(t, other.Act(t.Context(), "topic:natss.unbridged,lang:en", nil, nil))
				}
			})
		}
	}
}

func TestATypedHandlerInheritsNoGuard(t *testing.T) {
	w := newWorld(t)
	s := w.service("a", func(host *core.Host) error { return host.Hook(core.Hook{Enforces: "door"}) })
	_, err := s.host.Add("topic:natss.numbers", func(context.Context, *core.Request) (any, error) { return nil, nil },
		core.Attach(driver.Guard{Name: "door", Needs: []string{"key"}, Inherited: true}))
	require.NoError(t, err)
	guarded := &seen[bool]{}
	s.handle(streaming.Subscription{}, func(ctx context.Context, _ int) error {
		_, has := s.host.Driver().Guard(core.RequestFrom(ctx).Route, "door")
		return guarded.handle(ctx, has)
	})
	s.send(1, 1)
	assert.Equal(t, []bool{false}, guarded.await(t, 1))
}
