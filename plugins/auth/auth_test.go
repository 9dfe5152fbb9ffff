package auth_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/auth"
	"github.com/patchbay-go/patchbay/plugins/gateway"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

func withMany(h *core.Host) error {
	_, err := requestmany.New(h, requestmany.Config{})
	return err
}

func TestEveryPathIsChecked(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	feed := requestmany.DefineStream[struct{}, string]("topic:t,cmd:feed", auth.Scopes("read"))
	ask := core.Define[struct{}, string]("topic:t,cmd:ask")
	service := s.Host(t, "service", who(ask.Pattern(), auth.Scopes("read")), guarded(shared), withMany, func(h *core.Host) error {
		many, _ := requestmany.From(h)
		_, err := feed.Add(many, func(ctx context.Context, _ struct{}, send func(string) error) error { return send(subject(ctx)) })
		return err
	})
	// It has no guard of its own, and takes about half of the calls on the topic subject.
	s.Host(t, "relay", who("topic:t,cmd:other"))
	callers := map[string]*core.Host{
		"local": service, "remote": s.Host(t, "caller", withMany),
		"relayed": patchbaytest.Start(t, core.Config{Name: "plain", Conn: s.Connect(t), TopicOnly: true}, withMany),
	}
	for name, caller := range callers {
		many, _ := requestmany.From(caller)
		for kind, call := range map[string]func(context.Context) (string, error){
			"act": func(ctx context.Context) (string, error) { return ask.Act(ctx, caller, struct{}{}) },
			"stream": func(ctx context.Context) (got string, err error) {
				for got, err = range feed.Act(ctx, many, struct{}{}) {
				}
				return got, err
			},
			"gather": func(ctx context.Context) (string, error) {
				for answer, err := range requestmany.Gather(ctx, many, ask, struct{}{}) {
					return answer.Value, err
				}
				return "", errors.New("no answer")
			},
		} {
			for range 8 {
				for token, want := range map[string]error{"": auth.ErrUnauthenticated, "forged": auth.ErrUnauthenticated, tokenWith(t, "write"): auth.ErrDenied} {
					_, err := call(auth.WithToken(t.Context(), token))
					require.ErrorIs(t, err, want, "%s %s", name, kind)
					require.True(t, core.NotRun(err))
				}
				got, err := call(auth.WithToken(t.Context(), tokenWith(t, "read write")))
				require.NoError(t, err, "%s %s", name, kind)
				require.Equal(t, "alice", got)
			}
		}
	}

	reply, err := s.Connect(t).Request("t", []byte(`{"cmd":"ask"}`), patience)
	require.NoError(t, err)
	assert.Equal(t, "401", reply.Header.Get("Nats-Service-Error-Code"))
}

func TestCallsThatShareAMessageKeepTheirOwnIdentity(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	a, caller := authOf(s.Host(t, "service", guarded(shared), who("topic:t", auth.Public()))), s.Host(t, "caller")
	_, err := caller.Table(t.Context(), "t") // from now on it calls directly
	require.NoError(t, err)
	var callers sync.WaitGroup
	for i := range 32 {
		name, token := "nobody", ""
		if i%2 == 0 {
			name = fmt.Sprint("user", i)
			token, err = a.Sign(name, time.Hour)
			require.NoError(t, err)
		}
		callers.Go(func() {
			for range 30 {
				var got string
				assert.NoError(t, caller.Act(auth.WithToken(t.Context(), token), "topic:t", nil, &got))
				assert.Equal(t, name, got)
			}
		})
	}
	callers.Wait()
}

type lockedBuffer struct {
	sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.Lock()
	defer b.Unlock()
	return b.text.String()
}

func TestEventsAreCheckedAndNoTokenIsLogged(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	for _, cfg := range []core.Config{{}, {Conn: s.Connect(t)}} {
		var logged lockedBuffer
		cfg.Logger = slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelDebug}))
		h, heard := patchbaytest.Start(t, cfg, guarded(shared)), make(chan string, 4)
		_, err := h.On("topic:news", func(ctx context.Context, _ *core.Request) error { heard <- subject(ctx); return nil }, auth.Scopes("write"))
		require.NoError(t, err)
		tokens := []string{"", tokenWith(t, "write") + "x", tokenWith(t, "read"), tokenWith(t, "write")}
		for _, token := range tokens {
			require.NoError(t, h.Publish(auth.WithToken(t.Context(), token), "topic:news", nil))
		}
		require.Eventually(t, func() bool { return strings.Count(logged.String(), "event failed") == 3 }, patience, tick)
		assert.Equal(t, "alice", <-heard)
		assert.Empty(t, heard)
		assert.NotContains(t, logged.String(), "eyJ", "how every token starts")
	}
}

func TestWhatARouteNeeds(t *testing.T) {
	t.Parallel()
	cfg := shared
	cfg.Routes = []auth.Rule{
		{Pattern: "topic:shop.*", Public: true},
		{Pattern: "topic:shop.>,cmd:set", Scopes: []string{"write"}},
		{Pattern: "topic:tax,cmd:rate", Public: true},
		{Pattern: "topic:typo", Scopes: []string{"admin"}},
	}
	var logged lockedBuffer
	h := patchbaytest.Start(t, core.Config{Logger: slog.New(slog.NewTextHandler(&logged, nil))}, guarded(cfg))
	assert.Contains(t, logged.String(), "topic:typo")
	for _, c := range []struct {
		pattern, want string
		opts          []core.RouteOption
	}{
		{"topic:plain", "bearer", nil},
		{"topic:open", "public", []core.RouteOption{auth.Public()}},
		{"topic:both", "bearer a b", []core.RouteOption{auth.Scopes("b"), auth.Public(), auth.Scopes("a")}},
		{"topic:local", "public", []core.RouteOption{core.Local()}},
		{"topic:local,cmd:set", "bearer a", []core.RouteOption{core.Local(), auth.Scopes("a")}},
		{"topic:shop.eu,cmd:get", "public", nil},
		{"topic:shop.eu,cmd:set", "bearer a write", []core.RouteOption{auth.Scopes("a")}},
		{"topic:shop.eu.admin", "bearer", nil},
		{"topic:shop.>", "bearer", nil},
		{"topic:tax,cmd:rate,country:DE", "public", nil},
		{"topic:tax,a:1,b:1", "bearer", nil},
	} {
		require.NoError(t, who(c.pattern, c.opts...)(h))
		routes := h.Routes()
		assert.Equal(t, c.want, routes[len(routes)-1].Info().Notes[auth.Note], c.pattern)

		pattern := strings.Replace(c.pattern, ">", "a.b", 1)
		assert.Equal(t, c.want == "public", h.Act(t.Context(), pattern, nil, nil) == nil, c.pattern)
		assert.ErrorIs(t, h.Act(auth.WithToken(t.Context(), "forged"), pattern, nil, nil), auth.ErrUnauthenticated)
		assert.Equal(t, !strings.Contains(c.want, " "), h.Act(auth.WithToken(t.Context(), tokenWith(t, "a-b")), pattern, nil, nil) == nil, c.pattern)
		assert.NoError(t, h.Act(auth.WithToken(t.Context(), tokenWith(t, "a b write")), pattern, nil, nil))
	}
	assert.ErrorIs(t, h.Act(t.Context(), "topic:tax,cmd:rate,a:1,b:1", nil, nil), auth.ErrUnauthenticated, "the route decides, not the message")
}

func TestNestedCallsCarryTheCallerUnlessTheServiceActs(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	s.Host(t, "inner", guarded(shared), who("topic:inner"))
	outer := s.Host(t, "outer", guarded(shared))
	_, err := outer.Add("topic:outer", func(ctx context.Context, _ *core.Request) (any, error) {
		var got [2]string
		own, err := authOf(outer).AsService(ctx)
		err = errors.Join(err, outer.Act(ctx, "topic:inner", nil, &got[0]), outer.Act(own, "topic:inner", nil, &got[1]))
		return got, err
	})
	require.NoError(t, err)
	var got []string
	require.NoError(t, outer.Act(core.WithMeta(t.Context(), core.MetaAuthorization, tokenWith(t, "")), "topic:outer", nil, &got))
	assert.Equal(t, []string{"alice", "service:outer"}, got)
}

func TestACallerCannotPassForADurableDelivery(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	s.Host(t, "service", guarded(shared), who("topic:t"))
	assert.ErrorIs(t, s.Host(t, "caller").Act(t.Context(), "topic:t", nil, nil, core.Attach(core.KindDurable)), auth.ErrUnauthenticated)
}

func TestTheGatewaysBearerHeader(t *testing.T) {
	t.Parallel()
	var gw *gateway.Gateway
	patchbaytest.Host(t, guarded(shared), who("topic:t,cmd:who", auth.Scopes("read")), func(h *core.Host) (err error) {
		gw, err = gateway.New(h, gateway.Config{Address: gateway.Off, Routes: []gateway.Route{{Method: "GET", Path: "/who", Pattern: "topic:t,cmd:who"}}})
		return err
	})
	for header, want := range map[string]int{"": 401, "Bearer x": 401, "Bearer " + tokenWith(t, ""): 403, "bearer " + tokenWith(t, "read"): 200} {
		req, got := httptest.NewRequest(http.MethodGet, "/who", nil), httptest.NewRecorder()
		req.Header.Set("Authorization", header)
		gw.Handler().ServeHTTP(got, req)
		assert.Equal(t, want, got.Code)
		assert.Equal(t, want == 401, got.Header().Get("WWW-Authenticate") == "Bearer")
	}
	document, err := gw.OpenAPI(t.Context())
	require.NoError(t, err)
	assert.Regexp(t, `"bearer": \[\s*"read"`, string(document))
}
