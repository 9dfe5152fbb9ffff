package core_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func TestAPayloadCannotDivertAnAct(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	get, purge := s.Host(t, "get", says("topic:doc,cmd:get", "get")), s.Host(t, "purge", says("topic:doc,action:purge,all:true", "purge"))
	s.Host(t, "draft", says("topic:doc,cmd:get,draft:true", "draft"))
	relayed := patchbaytest.Start(t, core.Config{Conn: s.Connect(t), TopicOnly: true})
	both := s.Host(t, "both", says("topic:doc,cmd:get", "get"), says("topic:doc,action:purge,all:true", "purge"))
	var got string
	require.NoError(t, s.Host(t, "direct").Act(t.Context(), "topic:doc,cmd:get", object{"action": "purge", "all": true}, &got, core.To(both.ID())))
	require.Equal(t, "get", got)
	stop(t, both)
	for _, h := range []*core.Host{get, purge, relayed, s.Host(t, "caller")} {
		for range 10 {
			for pattern, want := range map[string]string{"topic:doc,cmd:get": "get", "": "purge"} {
				got, err := ask(h, pattern, object{"topic": "doc", "cmd": "get", "action": "purge", "all": true})
				require.NoError(t, err)
				require.Equal(t, want, got)
			}
			got, err := ask(h, "topic:doc,cmd:get", object{"draft": true})
			require.NoError(t, err)
			require.Equal(t, "draft", got, "a special case still wins")
		}
	}
}

func TestAPayloadsTopicFieldIsData(t *testing.T) {
	t.Parallel()
	type post struct {
		Topic string `json:"topic"`
	}
	s, echo := newServer(t), core.Define[post, string]("topic:forum")
	s.Host(t, "forum", func(h *core.Host) error {
		_, err := echo.Add(h, func(_ context.Context, p post) (string, error) { return p.Topic, nil })
		return err
	})
	caller := s.Host(t, "caller")
	got, err := echo.Act(t.Context(), caller, post{"gardening"})
	require.NoError(t, err)
	assert.Equal(t, "gardening", got)
	assert.Equal(t, `"cars"`, string(request(t, caller.Conn(), "forum", `{"topic":"cars"}`).Data))
	assert.Equal(t, `"forum"`, string(request(t, caller.Conn(), "forum", `{}`).Data))

	_, err = caller.Conn().Subscribe("plain", func(msg *nats.Msg) { _ = msg.Respond(msg.Data) })
	require.NoError(t, err)
	var sent core.Raw
	require.NoError(t, caller.Act(t.Context(), "topic:plain,cmd:a", nil, &sent))
	assert.JSONEq(t, `{"cmd":"a"}`, string(sent))
}

func TestAddRefusesAPatternThatItsTypeCannotMatch(t *testing.T) {
	t.Parallel()
	type in struct {
		Tenant string `json:"tenant"`
	}
	h, handle := patchbaytest.Host(t), func(context.Context, in) (int, error) { return 0, nil }
	_, err := core.Define[in, int]("topic:a,tenant:1042").Add(h, handle)
	require.ErrorIs(t, err, core.ErrInvalid)
	require.ErrorContains(t, err, "tenant")
	_, err = core.Define[in, int](`topic:a,tenant:"1042"`).Add(h, handle)
	require.NoError(t, err)
}

func fails(pattern string, err error) setup {
	return route(pattern, func(context.Context, *core.Request) (any, error) { return nil, err })
}

func TestAnApplicationsErrorIsNeverABuiltInOne(t *testing.T) {
	t.Parallel()
	s, own := newServer(t), core.NewError(404, core.ErrNotFound.Name, "no such order")
	for _, h := range []*core.Host{s.Host(t, "orders", fails("topic:a,cmd:get", own)), s.Host(t, "caller")} {
		_, err := ask(h, "topic:a,cmd:get", nil)
		require.ErrorIs(t, err, own)
		require.NotErrorIs(t, err, core.ErrNotFound)
		_, err = ask(h, "topic:a,cmd:other", nil)
		require.ErrorIs(t, err, core.ErrNotFound)
		require.NotErrorIs(t, err, own)
	}
}

func TestANestedDenialIsNotTheCallersFault(t *testing.T) {
	t.Parallel()
	for _, code := range []int{401, 403} {
		var log logs
		h := patchbaytest.Start(t, core.Config{Logger: log.logger()}, fails("topic:inner", core.NewError(code, "Denied", "no")))
		require.NoError(t, route("topic:outer", func(ctx context.Context, _ *core.Request) (any, error) {
			return nil, h.Act(ctx, "topic:inner", nil, nil)
		})(h))
		_, err := ask(h, "topic:outer", nil)
		require.ErrorIs(t, err, core.ErrDownstream)
		assert.Contains(t, log.String(), "was denied")
	}
}

func TestAnEventCarriesAnInheritedTokenOnlyIfAsked(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		all  bool
		opts []core.CallOption
		want string
	}{{}, {all: true, want: "secret"}, {opts: []core.CallOption{core.ForwardToken()}, want: "secret"}} {
		h, heard := patchbaytest.Start(t, core.Config{EventTokens: c.all}), make(chan string, 1)
		_, err := h.On("topic:placed", func(ctx context.Context, _ *core.Request) error {
			heard <- core.Meta(ctx, core.MetaAuthorization)
			return nil
		})
		require.NoError(t, err)
		require.NoError(t, route("topic:place", func(ctx context.Context, _ *core.Request) (any, error) {
			return nil, h.Publish(ctx, "topic:placed", nil, c.opts...)
		})(h))
		require.NoError(t, h.Act(core.WithMeta(t.Context(), core.MetaAuthorization, "secret"), "topic:place", nil, nil))
		assert.Equal(t, c.want, receive(t, heard))
	}
}

func TestAMountedHandlerSharesTheLoadWithItsMicroService(t *testing.T) {
	t.Parallel()
	var runs atomic.Int32
	handler := micro.HandlerFunc(func(r micro.Request) {
		runs.Add(1)
		_ = r.Error("E42", "refused", r.Data())
	})
	s := newServer(t)
	nc := s.Connect(t)
	service, err := micro.AddService(nc, micro.Config{Name: "old", Version: "1.0.0", Endpoint: &micro.EndpointConfig{Subject: "old", Handler: handler}})
	require.NoError(t, err)
	h := s.Host(t, "new", route("topic:old", core.Mount(handler)))
	for range 50 {
		reply := request(t, nc, "old", "not JSON")
		require.Equal(t, "E42", reply.Header.Get(micro.ErrorCodeHeader))
		require.Equal(t, "not JSON", string(reply.Data))
	}
	stop(t, h)
	require.NoError(t, service.Stop())
	assert.EqualValues(t, 50, runs.Load())
	assert.Positive(t, h.Routes()[0].Stats().Calls)
}

func TestReplyHeadersReachEveryCaller(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	service, caller := s.Host(t, "a", route("topic:a", func(_ context.Context, req *core.Request) (any, error) {
		req.SetReplyHeader("Location", "/orders/7")
		return nil, nil
	})), s.Host(t, "caller")
	learn(t, caller, "a")
	for _, h := range []*core.Host{service, caller, s.Host(t, "new")} {
		var header nats.Header
		require.NoError(t, h.Act(t.Context(), "topic:a", nil, nil, core.ReplyHeader(&header)))
		assert.Equal(t, nats.Header{"Location": {"/orders/7"}}, header)
	}
	assert.Equal(t, "/orders/7", request(t, caller.Conn(), "a", "{}").Header.Get("Location"))
}
