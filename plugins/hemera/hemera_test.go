package hemera_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/hemera"
)

func TestBetweenHosts(t *testing.T) {
	s := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	server := s.Host(t, "server", bridged, service,
		action("topic:go,cmd:left", func(_ context.Context, req *core.Request) (any, error) {
			return time.Until(req.Deadline()).Hours(), nil
		}),
		action("topic:go,cmd:find", func(context.Context, *core.Request) (any, error) { return nil, core.ErrNotFound.Withf("no such order") }),
		action("topic:go,cmd:raw", func(context.Context, *core.Request) (any, error) { return core.Raw("not json"), nil }),
		action("topic:go,cmd:large", func(context.Context, *core.Request) (any, error) { return strings.Repeat("x", 1<<20-2000), nil }),
		action("topic:go,cmd:private", func(context.Context, *core.Request) (any, error) { return 1, nil }, core.Local()))
	client, ctx := s.Host(t, "client", bridged), t.Context()

	for _, h := range []*core.Host{server, client} {
		assert.Equal(t, 3, act[int](t, ctx, h, "topic:go,cmd:add,a:1,b:2", nil))
		assert.Equal(t, 1, act[int](t, ctx, h, "topic:go,cmd:count,a:3", nil))
		assert.InDelta(t, 5, act[float64](t, ctx, h, "topic:go,cmd:left", nil, core.Timeout(5*time.Hour)), 0.1)
		assert.Equal(t, object{"d": 1.0}, act[object](t, ctx, h, "topic:go,cmd:context", nil, hemera.Delegate(object{"d": 1}))["delegate"])
		require.ErrorIs(t, h.Act(ctx, "topic:go,cmd:context", nil, nil, hemera.Delegate(5)), core.ErrInvalid)
		require.ErrorIs(t, h.Act(ctx, "topic:go,cmd:fail", nil, nil), errStock)
		err := h.Act(ctx, "topic:go,cmd:find", nil, nil)
		require.ErrorIs(t, err, core.ErrNotFound)
		assert.False(t, core.NotRun(err), "the handler said so itself")
		for pattern, want := range map[string]error{
			"topic:go,cmd:none": core.ErrNotFound, "topic:nobody": core.ErrUnavailable, "topic:go,cmd:add,a:one": core.ErrInvalid,
		} {
			err := h.Act(ctx, pattern, nil, nil)
			require.ErrorIs(t, err, want)
			assert.True(t, core.NotRun(err), pattern)
		}
		checkReplyMeta(t, h, "go")
		assert.Equal(t, []any{1, 2}, collect(ctx, h, "topic:go,cmd:count,a:3", 2))
		assert.Equal(t, []any{1, errStock.Name}, collect(ctx, h, "topic:go,cmd:count,a:3,failAt:2", 2))
		assert.Equal(t, []any{core.ErrUnavailable.Name}, collect(ctx, h, "topic:nobody", 2))
		assert.Equal(t, []any{core.ErrInvalid.Name}, collect(ctx, h, "topic:unlisted", 2))
		assert.Equal(t, []any{core.ErrInvalid.Name}, collect(ctx, h, "topic:go,cmd:count", 0))
	}
	require.ErrorIs(t, client.Act(ctx, "topic:go,cmd:private", nil, nil), core.ErrNotFound)
	require.ErrorIs(t, client.Act(ctx, "topic:go,cmd:raw", nil, nil), core.ErrInternal)
	require.ErrorIs(t, client.Act(core.WithMeta(ctx, "pad", strings.Repeat("x", 4000)), "topic:go,cmd:large", nil, nil), core.ErrTooLarge)

	t.Run("a slow loop loses nothing, and a short answer is an error", func(t *testing.T) {
		b, _ := hemera.From(client)
		subs := client.Conn().NumSubscriptions()
		limited, expire := context.WithCancel(ctx)
		defer expire()
		sent := make(chan error, 1)
		require.NoError(t, action("topic:go,cmd:three", func(ctx context.Context, _ *core.Request) (any, error) {
			sent <- errors.Join(hemera.Next(ctx, 1), hemera.Next(ctx, 2), hemera.Next(ctx, 3), server.Conn().Flush())
			return nil, nil
		})(server))
		var got []int
		var last error
		for n, err := range hemera.Replies[int](expiring{limited}, b, "topic:go,cmd:three", nil, hemera.Unlimited) {
			if got, last = append(got, n), err; n == 1 {
				require.NoError(t, errors.Join(receive(t, sent), client.Conn().Flush()))
				expire()
			}
		}
		assert.Equal(t, []int{1, 2, 3, 0}, got)
		require.ErrorIs(t, last, context.DeadlineExceeded)
		for _, err := range hemera.Replies[int](ctx, b, "topic:go,cmd:count,a:3", nil, 3) {
			require.NoError(t, err)
			break
		}
		assert.LessOrEqual(t, client.Conn().NumSubscriptions(), subs)
	})

	t.Run("an unsampled trace stays so", func(t *testing.T) {
		h := s.Host(t, "traced", bridged, func(h *core.Host) error {
			return h.UseCaller(func(next core.Handler) core.Handler {
				return func(ctx context.Context, req *core.Request) (any, error) {
					req.Unsampled = true
					return next(ctx, req)
				}
			})
		})
		assert.Regexp(t, "^00-.*-00$", act[object](t, ctx, h, "topic:go,cmd:context", nil)["traceparent"])
	})

	t.Run("no end marker passes for a reply", func(t *testing.T) {
		h, nc := s.Host(t, "once", bridged, action("topic:mixed", func(ctx context.Context, _ *core.Request) (any, error) {
			return nil, hemera.Next(ctx, 1)
		})), s.Connect(t)
		sub, err := nc.SubscribeSync(nc.NewInbox())
		require.NoError(t, err)
		require.NoError(t, nc.PublishRequest("mixed", sub.Subject, []byte(`{"pattern":{},"request":{}}`)))
		_, err = sub.NextMsg(wait)
		require.NoError(t, errors.Join(err, h.Stop(ctx), nc.Flush()))
		more, _, _ := sub.Pending()
		assert.Zero(t, more)
	})

	t.Run("every answer is an envelope", func(t *testing.T) {
		for body, name := range map[string]any{
			`{"pattern":{"topic":"go","cmd":"add"},"request":{}}`:                nil,
			`{"pattern":{"cmd":"add"},"meta":5,"trace":"t","request":null}`:      nil,
			`{"pattern":{"cmd":"fail"},"request":{"type":"pubsub"}}`:             nil,
			`{"pattern":{"topic":"other","cmd":"add"},"request":{}}`:             nil,
			`{"pattern":{"cmd":"add"},"meta":{"patchbayDepth":65},"request":{}}`: "MaxRecursionError",
			`{"cmd":"add"}`: "ValidationError", `null`: "ValidationError", ``: "ValidationError", `{"pattern":`: "ValidationError",
		} {
			msg, err := client.Conn().Request("go", []byte(body), wait)
			require.NoError(t, err, body)
			var got struct{ Meta, Trace, Request, Error object }
			require.NoError(t, json.Unmarshal(msg.Data, &got), body)
			assert.True(t, got.Meta != nil && got.Trace != nil && got.Request != nil, body)
			assert.Equal(t, name, got.Error["name"], body)
		}
	})
}

func TestQueueGroups(t *testing.T) {
	s := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	once, each, shared := make(chan string, 10), make(chan string, 10), make(chan string, 10)
	var hosts []*core.Host
	for range 2 {
		hosts = append(hosts, s.Host(t, "replica", bridged,
			listener("topic:news", once), listener("topic:news", each, core.Broadcast()), listener("topic:news", shared, core.Queue("queue.news")),
			action("topic:news", func(context.Context, *core.Request) (any, error) { shared <- "action"; return 1, nil })))
	}
	client := s.Host(t, "client", bridged)
	require.NoError(t, client.Publish(t.Context(), "topic:news", object{"text": "event"}))
	assert.Equal(t, 1, act[int](t, t.Context(), client, "topic:news", object{"text": "act"}))
	for _, h := range hosts {
		require.NoError(t, h.Stop(t.Context()))
	}
	assert.Equal(t, []int{1, 2, 3}, []int{len(once), len(each), len(shared)})

	// A group of its own for each replica is Hemera's add with pubsub$: all answer.
	for i := range 2 {
		h := s.Host(t, "replica", bridged)
		route, err := h.Add("topic:go", func(context.Context, *core.Request) (any, error) { return i, nil }, core.Queue(h.ID()))
		require.NoError(t, err)
		assert.Len(t, collect(t.Context(), client, "topic:go", i+1), i+1)
		if i == 1 {
			assert.ElementsMatch(t, []any{0, 1}, collect(t.Context(), client, "topic:go", 2))
			subs := h.Conn().NumSubscriptions()
			require.NoError(t, route.Remove(t.Context()))
			assert.Less(t, h.Conn().NumSubscriptions(), subs)
		}
	}
}

func TestOverlappingTopicsRunAnActOnce(t *testing.T) {
	s := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	ran := make(chan string, 10)
	says := func(name string) core.Handler {
		return func(_ context.Context, req *core.Request) (any, error) {
			ran <- name + " " + req.Topic
			return nil, nil
		}
	}
	server := s.Host(t, "server", bridged, action("topic:user.*", says("any")), action("topic:user.ann,cmd:own", says("own")), listener("topic:user.*", ran))
	client := s.Host(t, "client", bridged)
	for _, pattern := range []string{"topic:user.bob", "topic:user.ann", "topic:user.ann,cmd:own"} {
		require.NoError(t, client.Act(t.Context(), pattern, nil, nil))
	}
	require.NoError(t, errors.Join(client.Publish(t.Context(), "topic:user.eve", object{"text": "heard"}), client.Flush(t.Context()), server.Stop(t.Context())))
	close(ran)
	var got []string
	for name := range ran {
		got = append(got, name)
	}
	assert.ElementsMatch(t, []string{"any user.bob", "any user.ann", "own user.ann", "any user.eve", "heard"}, got)
}

func TestMistakesAreNamed(t *testing.T) {
	s := patchbaytest.NewServer(t, patchbaytest.NoJetStream(), patchbaytest.Config(`
		authorization { users: [{user: u, password: p, permissions: {subscribe: {deny: "go"}, publish: {deny: "node"}}}] }`))
	fresh := func(nc *nats.Conn) *core.Host {
		h, err := core.New(core.Config{Conn: nc, Logger: patchbaytest.Logger(t)})
		require.NoError(t, err)
		return h
	}
	_, err := hemera.New(fresh(nil), hemera.Config{Topics: []string{"*.a"}})
	require.ErrorContains(t, err, "starts with a wildcard")

	h := fresh(nil)
	require.NoError(t, bridged(h))
	for _, topic := range []string{"*", ">", "user.>", "*.ann"} {
		require.ErrorContains(t, listener("topic:"+topic, nil)(h), "Hemera topic")
	}
	require.NoError(t, listener("topic:go.>", nil)(h))
	require.ErrorContains(t, h.Start(t.Context()), "no NATS connection")
	require.Error(t, hemera.Next(t.Context(), 1))
	require.Error(t, hemera.SetReplyMeta(t.Context(), "a", 1))

	nc := s.Connect(t, nats.UserInfo("u", "p"))
	h = fresh(nc)
	require.NoError(t, bridged(h))
	require.NoError(t, service(h))
	require.ErrorIs(t, h.Start(t.Context()), core.ErrForbidden)
	h = patchbaytest.Start(t, core.Config{Conn: nc}, bridged)
	require.ErrorIs(t, h.Act(t.Context(), "topic:node", nil, nil, core.Timeout(time.Second)), core.ErrForbidden)
}
