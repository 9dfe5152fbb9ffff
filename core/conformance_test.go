package core_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

// pair is a service on topic t and a host that calls it.
type pair struct {
	service, caller *core.Host
	log             *logs
}

func (p pair) add(t *testing.T, pattern string, handle core.Handler, opts ...core.RouteOption) *core.Route {
	r, err := p.service.Add(pattern, handle, opts...)
	require.NoError(t, err)
	return r
}

// deafDialer makes a connection that does not hear the subject of topic t. Its host's
// actions can then be reached only through other hosts, which must relay.
type deafDialer struct {
	net.Conn
	deaf bool
}

func (d deafDialer) Dial(network, address string) (_ net.Conn, err error) {
	d.Conn, err = net.Dial(network, address)
	return d, err
}

func (d deafDialer) Write(p []byte) (int, error) {
	if d.deaf {
		p = bytes.ReplaceAll(p, []byte("SUB t patchbay "), []byte("SUB x patchbay "))
	}
	return d.Conn.Write(p)
}

// onEveryPath runs a test over each way that a call can take.
func onEveryPath(t *testing.T, test func(*testing.T, pair), setups ...setup) {
	t.Parallel()
	for _, path := range []string{"without NATS", "local", "topic subject", "shared", "relayed"} {
		t.Run(path, func(t *testing.T) {
			p := pair{log: &logs{}}
			cfg := core.Config{Name: "service", Logger: p.log.logger()}
			var s *patchbaytest.Server
			if path != "without NATS" {
				s = newServer(t)
				cfg.Conn = s.Connect(t, nats.SetCustomDialer(&deafDialer{deaf: path == "relayed"}))
			}
			p.service = patchbaytest.Start(t, cfg, append(setups, says("topic:t,cmd:ping", "pong"))...)
			p.caller = p.service
			switch path {
			case "topic subject":
				p.caller = patchbaytest.Start(t, core.Config{Name: "caller", Conn: s.Connect(t), TopicOnly: true}, setups...)
			case "shared":
				p.caller = s.Host(t, "caller", setups...)
				learn(t, p.caller, "t")
			case "relayed":
				s.Host(t, "relay", says("topic:t,cmd:relay", ""))
				p.caller = patchbaytest.Start(t, core.Config{Name: "caller", Conn: s.Connect(t), TopicOnly: true}, setups...)
			}
			test(t, p)
		})
	}
}

type sumIn struct {
	A int `json:"a"`
	B int `json:"b"`
}

func (in sumIn) Validate() error {
	if in.A < 0 {
		return errors.New("a cannot be negative")
	}
	return nil
}

var sum = core.Define[sumIn, int]("topic:t,cmd:add")

func addSum(h *core.Host) error {
	_, err := sum.Add(h, func(_ context.Context, in sumIn) (int, error) { return in.A + in.B, nil })
	return err
}

func TestConcurrentCallsKeepTheirOwnResults(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p pair) {
		r := p.add(t, "topic:t,cmd:echo", func(ctx context.Context, req *core.Request) (any, error) {
			var in sumIn
			err := req.Decode(&in)
			return fmt.Sprint(in.A, "/", core.Meta(ctx, "n")), err
		})
		together(32, func(i int) {
			for j := range 20 {
				var got string
				n := i*100 + j
				if j%5 == 0 {
					assert.ErrorIs(t, p.caller.Act(t.Context(), "topic:t,cmd:echo", sumIn{A: -1}, &got), core.ErrInvalid)
					continue
				}
				assert.NoError(t, p.caller.Act(core.WithMeta(t.Context(), "n", fmt.Sprint(n)), "topic:t,cmd:echo", sumIn{A: n}, &got))
				assert.Equal(t, fmt.Sprint(n, "/", n), got)
			}
		})
		assert.EqualValues(t, 640, r.Stats().Calls)
		assert.EqualValues(t, 128, r.Stats().Errors)
	})
}

func TestInputIsChecked(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p pair) {
		require.NoError(t, addSum(p.service))
		got, err := sum.Act(t.Context(), p.caller, sumIn{A: 1, B: 2})
		require.NoError(t, err)
		assert.Equal(t, 3, got)
		require.NoError(t, p.caller.Act(t.Context(), "", object{"topic": "t", "cmd": "add", "a": 4}, &got))
		assert.Equal(t, 4, got)

		for want, in := range map[string]any{
			`field "b"`: object{"b": "secret"}, "negative": sumIn{A: -1}, `field "cmd"`: object{"cmd": "secret"},
			"malformed": core.Raw(`{"a":secret}`), "not a JSON object": []int{1}, "cannot be encoded": make(chan int),
		} {
			err := p.caller.Act(t.Context(), "topic:t,cmd:add", in, nil)
			require.ErrorIs(t, err, core.ErrInvalid)
			require.ErrorContains(t, err, want)
			assert.NotContains(t, err.Error(), "secret")
			assert.True(t, core.NotRun(err), want)
		}
		for _, topic := range []string{`""`, `"a b"`, `"a\r\nPUB b"`, `"a.*"`, `"a.>"`, `"` + strings.Repeat("x", 5000) + `"`} {
			require.ErrorIs(t, p.caller.Act(t.Context(), "topic:"+topic, nil, nil), core.ErrInvalid)
			require.ErrorIs(t, p.caller.Publish(t.Context(), "", core.Raw(`{"topic":`+topic+`}`)), core.ErrInvalid)
		}
		requireAnswer(t, "pong", p.caller, "topic:t,cmd:ping")
	})
}

func TestNotFoundAndUnavailable(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p pair) {
		r := p.add(t, "topic:t,cmd:brief", returns("here"))
		requireAnswer(t, "here", p.caller, "topic:t,cmd:brief")
		require.NoError(t, r.Remove(t.Context()))
		require.NoError(t, r.Remove(t.Context()))
		_, err := ask(p.caller, "topic:t,cmd:brief", nil)
		require.ErrorIs(t, err, core.ErrNotFound)
		assert.True(t, core.NotRun(err))
		_, err = ask(p.caller, "topic:nobody", nil)
		require.ErrorIs(t, err, core.ErrUnavailable)
		assert.True(t, core.NotRun(err))
	})
}

var errNoStock = core.NewError(409, "NoStock", "no stock")

func TestErrorsKeepTheirIdentity(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p pair) {
		p.add(t, "topic:t,cmd:inner", func(context.Context, *core.Request) (any, error) {
			return nil, fmt.Errorf("reserving\nitem: %w", errors.Join(errNoStock.WithDetails(object{"sku": "a"}), sql.ErrNoRows))
		})
		p.add(t, "topic:t,cmd:outer", func(ctx context.Context, req *core.Request) (any, error) {
			var in struct{ Next string }
			return nil, errors.Join(req.Decode(&in), p.service.Act(ctx, in.Next, nil, nil))
		})
		_, err := ask(p.caller, "topic:t,cmd:outer", object{"next": "topic:t,cmd:inner"})
		require.ErrorIs(t, err, errNoStock)
		require.ErrorIs(t, err, sql.ErrNoRows)
		require.NotErrorIs(t, err, sql.ErrTxDone)
		e := core.AsError(err)
		assert.Equal(t, 409, e.Code)
		assert.Contains(t, e.Message, "reserving\nitem: no stock")
		assert.JSONEq(t, `{"sku":"a"}`, string(e.Details))
		require.Len(t, e.Hops, 2)
		assert.Equal(t, core.Hop{Service: "service", Instance: p.service.ID(), Pattern: "topic:t,cmd:inner"}, e.Hops[0])
		assert.False(t, e.NotRun)

		_, err = ask(p.caller, "topic:t,cmd:outer", object{"next": "topic:a b"})
		require.ErrorIs(t, err, core.ErrDownstream)
		require.NotErrorIs(t, err, core.ErrInvalid)
		assert.False(t, core.NotRun(err))
	})
}

func TestPanicsAndLoops(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p pair) {
		p.add(t, "topic:t,cmd:panic", func(context.Context, *core.Request) (any, error) { panic("boom") })
		p.add(t, "topic:t,cmd:loop", func(ctx context.Context, _ *core.Request) (any, error) {
			return nil, p.caller.Act(ctx, "topic:t,cmd:loop", nil, nil)
		})
		_, err := ask(p.caller, "topic:t,cmd:panic", nil)
		require.ErrorIs(t, err, core.ErrInternal)
		assert.NotContains(t, err.Error(), "boom")
		assert.Contains(t, p.log.String(), "conformance_test.go")
		_, err = ask(p.caller, "topic:t,cmd:loop", nil)
		require.ErrorIs(t, err, core.ErrLoop)
		assert.Len(t, core.AsError(err).Hops, driver.MaxDepth)
	})
}

func TestSizeLimits(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p pair) {
		huge, large := strings.Repeat("x", 2<<20), strings.Repeat("x", 1<<20-400)
		p.add(t, "topic:t,cmd:huge", returns(huge))
		p.add(t, "topic:t,cmd:fail", func(context.Context, *core.Request) (any, error) { return nil, errNoStock.Withf("%s", huge) })
		p.add(t, "topic:t,cmd:echo", func(_ context.Context, req *core.Request) (any, error) {
			var in struct{ S string }
			err := req.Decode(&in)
			return in.S, err
		})
		_, err := ask(p.caller, "topic:t,cmd:huge", nil)
		require.ErrorIs(t, err, core.ErrTooLarge)
		assert.False(t, core.NotRun(err))
		_, err = ask(p.caller, "topic:t,cmd:echo", object{"s": huge})
		require.ErrorIs(t, err, core.ErrTooLarge)
		assert.True(t, core.NotRun(err))
		_, err = ask(p.caller, "topic:t,cmd:fail", nil)
		require.ErrorIs(t, err, errNoStock)
		together(8, func(i int) {
			want := large[:len(large)>>(i%4*6)]
			got, err := ask(p.caller, "topic:t,cmd:echo", object{"s": want})
			assert.NoError(t, err)
			assert.Len(t, got, len(want))
		})
		require.ErrorIs(t, p.caller.Act(core.WithMeta(t.Context(), "k", large[:driver.MaxMeta]), "topic:t,cmd:ping", nil, nil), core.ErrInvalid)
	})
}

func TestOnlyMetadataDeadlineAndTraceCross(t *testing.T) {
	type key struct{}
	onEveryPath(t, func(t *testing.T, p pair) {
		const odd = " a\r\nb: é=&%\x00\xff "
		p.add(t, "topic:t,cmd:outer", func(ctx context.Context, _ *core.Request) (any, error) {
			return nil, p.service.Act(core.WithMeta(ctx, "hop", "2"), "topic:t,cmd:inner", nil, nil)
		})
		p.add(t, "topic:t,cmd:inner", func(ctx context.Context, req *core.Request) (any, error) {
			assert.Equal(t, map[string]string{odd: odd, "hop": "2"}, core.AllMeta(ctx))
			assert.Nil(t, ctx.Value(key{}))
			assert.Equal(t, "00-trace", req.Header.Get("traceparent"))
			assert.Empty(t, req.Header.Get("One-Hop"))
			deadline, _ := ctx.Deadline()
			assert.Greater(t, time.Until(deadline), time.Minute)
			return nil, nil
		})
		p.add(t, "topic:t,cmd:plain", func(ctx context.Context, _ *core.Request) (any, error) {
			deadline, _ := ctx.Deadline()
			assert.WithinDuration(t, time.Now().Add(8*time.Second), deadline, 3*time.Second)
			assert.Empty(t, core.AllMeta(ctx))
			return nil, nil
		})
		ctx, cancel := context.WithTimeout(context.WithValue(core.WithMeta(t.Context(), odd, odd), key{}, 1), time.Hour)
		defer cancel()
		require.NoError(t, p.caller.Act(ctx, "topic:t,cmd:outer", nil, nil, core.Header("traceparent", "00-trace"), core.Header("One-Hop", "x")))
		require.NoError(t, p.caller.Act(t.Context(), "topic:t,cmd:plain", nil, nil))
	})
}

func TestAnUnsampledTraceStaysUnsampled(t *testing.T) {
	unsample := func(next core.Handler) core.Handler {
		return func(ctx context.Context, req *core.Request) (any, error) {
			req.Unsampled = req.Unsampled || core.RequestFrom(ctx) == nil
			return next(ctx, req)
		}
	}
	onEveryPath(t, func(t *testing.T, p pair) {
		p.add(t, "topic:t,cmd:outer", func(ctx context.Context, _ *core.Request) (any, error) {
			var unsampled bool
			return &unsampled, p.service.Act(ctx, "topic:t,cmd:inner", nil, &unsampled)
		})
		p.add(t, "topic:t,cmd:inner", func(_ context.Context, req *core.Request) (any, error) {
			return req.Unsampled || strings.HasSuffix(req.Header.Get("traceparent"), "-00"), nil
		})
		var unsampled bool
		require.NoError(t, p.caller.Act(t.Context(), "topic:t,cmd:outer", nil, &unsampled))
		assert.True(t, unsampled)
	}, func(h *core.Host) error { return h.UseCaller(unsample) })
}

func TestCancellationReachesTheHandler(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p pair) {
		entered, ended := make(chan bool, 1), make(chan error, 1)
		p.add(t, "topic:t,cmd:wait", func(ctx context.Context, _ *core.Request) (any, error) {
			entered <- true
			<-ctx.Done()
			ended <- ctx.Err()
			return nil, ctx.Err()
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		done := async(func() error { return p.caller.Act(ctx, "topic:t,cmd:wait", nil, nil) })
		receive(t, entered)
		cancel()
		require.ErrorIs(t, receive(t, done), context.Canceled)
		require.ErrorIs(t, receive(t, ended), context.Canceled)

		err := p.caller.Act(t.Context(), "topic:t,cmd:wait", nil, nil, core.Timeout(300*time.Millisecond))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.False(t, core.NotRun(err))
		require.ErrorIs(t, receive(t, ended), context.DeadlineExceeded)
	})
}

func TestQueuesAreBoundedAndDeadCallsNeverRun(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p pair) {
		g := newGate()
		defer g.open()
		r := p.add(t, "topic:t,cmd:slow", g.handle, core.Limit(core.Limits{Concurrency: 1, Queue: 1}))
		slow := func(d time.Duration) func() error {
			return func() error { return p.caller.Act(t.Context(), "topic:t,cmd:slow", nil, nil, core.Timeout(d)) }
		}
		first := async(slow(wait))
		receive(t, g.entered)
		queued := async(slow(700 * time.Millisecond))
		eventually(t, func() bool { return r.Stats().Active == 2 })
		err := slow(wait)()
		require.ErrorIs(t, err, core.ErrOverloaded)
		assert.True(t, core.NotRun(err))
		requireAnswer(t, "pong", p.caller, "topic:t,cmd:ping")

		// The expired call gives its place to a new one, though the handler is still stuck.
		require.ErrorIs(t, receive(t, queued), context.DeadlineExceeded)
		eventually(t, func() bool { return errors.Is(slow(300*time.Millisecond)(), context.DeadlineExceeded) })
		eventually(t, func() bool { return errors.Is(slow(time.Second)(), context.DeadlineExceeded) })
		assert.Empty(t, g.entered)
		g.open()
		require.NoError(t, receive(t, first))
	})
}

func TestMiddlewareWrapsBothSides(t *testing.T) {
	errDenied := core.NewError(401, "Denied", "denied")
	tag := func(label string) core.Middleware {
		return func(next core.Handler) core.Handler {
			return func(ctx context.Context, req *core.Request) (any, error) {
				if label == "route" && core.Meta(ctx, "deny") != "" {
					return nil, errDenied
				}
				return next(core.WithMeta(ctx, "path", core.Meta(ctx, "path")+label+" "), req)
			}
		}
	}
	onEveryPath(t, func(t *testing.T, p pair) {
		p.add(t, "topic:t,cmd:path", func(ctx context.Context, _ *core.Request) (any, error) {
			return core.Meta(ctx, "path"), nil
		}, core.Use(tag("route")))
		requireAnswer(t, "caller first second route ", p.caller, "topic:t,cmd:path")
		err := p.caller.Act(core.WithMeta(t.Context(), "deny", "1"), "topic:t,cmd:path", nil, nil)
		require.ErrorIs(t, err, errDenied)
		assert.True(t, core.NotRun(err))
		require.ErrorIs(t, p.service.Use(tag("late")), driver.ErrStarted)
	}, func(h *core.Host) error {
		return errors.Join(h.UseCaller(tag("caller")), h.Use(tag("first"), tag("second")))
	})
}

func TestEventsReachListenersAndOneAction(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p pair) {
		got := make(chan string, 10)
		hear := func(label string) func(context.Context, *core.Request) error {
			return func(ctx context.Context, req *core.Request) error {
				got <- label + " " + req.Kind.String() + core.Meta(ctx, "m")
				return nil
			}
		}
		for _, pattern := range []string{"topic:t", "topic:t,n:1", "topic:t,n:2"} {
			_, err := p.service.On(pattern, hear(pattern))
			require.NoError(t, err)
		}
		p.add(t, "topic:t,n:1", func(ctx context.Context, req *core.Request) (any, error) { return 1, hear("action")(ctx, req) })
		require.NoError(t, p.caller.Act(t.Context(), "topic:t,n:1", nil, nil))
		assert.Equal(t, "action act", receive(t, got))
		require.NoError(t, p.caller.Publish(core.WithMeta(t.Context(), "m", "!"), "topic:t", object{"n": 1}))
		assert.ElementsMatch(t, []string{"topic:t event!", "topic:t,n:1 event!", "action event!"},
			[]string{receive(t, got), receive(t, got), receive(t, got)})
		require.NoError(t, p.service.Stop(t.Context()))
		assert.Empty(t, got)
	})
}

func TestStopFinishesAcceptedCalls(t *testing.T) {
	onEveryPath(t, func(t *testing.T, p pair) {
		g, heard := newGate(), make(chan bool, 1)
		defer g.open()
		_, err := p.service.On("topic:done", func(context.Context, *core.Request) error { heard <- true; return nil })
		require.NoError(t, err)
		p.add(t, "topic:t,cmd:slow", func(ctx context.Context, req *core.Request) (any, error) {
			_, _ = g.handle(ctx, req)
			var out string
			return &out, errors.Join(p.service.Act(ctx, "topic:t,cmd:ping", nil, &out), p.service.Publish(ctx, "topic:done", nil))
		})
		var got string
		call := async(func() error { return p.caller.Act(t.Context(), "topic:t,cmd:slow", nil, &got) })
		receive(t, g.entered)
		stop := async(func() error { return p.service.Stop(t.Context()) })
		eventually(t, func() bool {
			_, err := ask(p.caller, "topic:t,cmd:ping", nil)
			return errors.Is(err, core.ErrUnavailable)
		})
		g.open()
		require.NoError(t, receive(t, call))
		assert.Equal(t, "pong", got)
		require.NoError(t, receive(t, stop))
		assert.Len(t, heard, 1)
		require.NoError(t, p.service.Stop(t.Context()))
	})
}
