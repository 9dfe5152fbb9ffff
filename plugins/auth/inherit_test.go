package auth_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/auth"
)

const refunds = "topic:orders,cmd:refund"

func TestSpecialCasesInheritScopes(t *testing.T) {
	t.Parallel()
	general := []setup{who(refunds, auth.Scopes("refund")), who("topic:orders", auth.Scopes("all"))}
	special := []setup{
		who(refunds + ",country:DE"), who(refunds+",country:FR", auth.Scopes("fr")),
		who(refunds+",country:CH", auth.Public()), who("topic:orders,cmd:login"),
	}
	for name, hosts := range map[string][][]setup{
		"one host": {slices.Concat(special, general)}, "general first": {general, special}, "special first": {special, general},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := patchbaytest.NewServer(t)
			for i, routes := range hosts {
				s.Host(t, "service"+strings.Repeat("x", i), append([]setup{guarded(shared)}, routes...)...)
			}
			caller := s.Host(t, "caller")
			call := func(pattern, scopes string) error {
				return caller.Act(auth.WithToken(t.Context(), tokenWith(t, scopes)), pattern, nil, nil)
			}
			assert.ErrorIs(t, call(refunds+",country:DE", "other"), auth.ErrDenied)
			assert.NoError(t, call(refunds+",country:DE", "refund"))
			assert.ErrorIs(t, call(refunds+",country:FR", "fr"), auth.ErrDenied)
			assert.ErrorIs(t, call(refunds+",country:FR", "refund"), auth.ErrDenied)
			assert.NoError(t, call(refunds+",country:FR", "refund fr"))
			assert.NoError(t, caller.Act(t.Context(), refunds+",country:CH", nil, nil), "it opts out")
			assert.NoError(t, call("topic:orders,cmd:login", ""), "a catch-all passes nothing to another cmd")
		})
	}
}

func TestOnlyARuleThatNamesASpecialCaseOpensIt(t *testing.T) {
	t.Parallel()
	cfg := shared
	cfg.Routes = []auth.Rule{{Pattern: "topic:orders", Public: true}, {Pattern: "country:CH," + refunds, Public: true}}
	h := patchbaytest.Host(t, guarded(cfg), who(refunds+",country:DE"), who(refunds+",country:CH"), who(refunds, auth.Scopes("refund")),
		who("topic:orders,cmd:list"), who("topic:orders,cmd:mine", auth.Scopes()))
	assert.ErrorIs(t, h.Act(t.Context(), refunds+",country:DE", nil, nil), auth.ErrUnauthenticated)
	assert.ErrorIs(t, h.Act(t.Context(), "topic:orders,cmd:mine", nil, nil), auth.ErrUnauthenticated)
	assert.NoError(t, h.Act(t.Context(), refunds+",country:CH", nil, nil))
	assert.NoError(t, h.Act(t.Context(), "topic:orders,cmd:list", nil, nil))
	assert.Equal(t, "bearer refund", h.Routes()[0].Info().Notes[auth.Note], "discovery shows what it inherits")
	assert.Equal(t, "public", h.Routes()[1].Info().Notes[auth.Note])
}

func TestAHostWithoutThePluginServesNothingGuarded(t *testing.T) {
	t.Parallel()
	h, err := core.New(core.Config{Logger: patchbaytest.Logger(t)})
	require.NoError(t, err)
	require.NoError(t, who(refunds, auth.Scopes("refund"))(h), "the plugin may still come")
	assert.ErrorContains(t, h.Start(t.Context()), `needs the plugin "auth"`)

	s := patchbaytest.NewServer(t)
	bare := s.Host(t, "bare", who(refunds+",country:DE"), who(refunds+",country:CH", auth.Public()))
	assert.ErrorContains(t, who("topic:late", auth.Scopes())(bare), `needs the plugin "auth"`)

	orders := s.Host(t, "orders", guarded(shared), who(refunds))
	err = orders.Act(auth.WithToken(t.Context(), tokenWith(t, "")), refunds+",country:DE", nil, nil)
	require.ErrorIs(t, err, core.ErrForbidden)
	assert.ErrorContains(t, err, `service "bare" needs the plugin "auth"`)
	assert.True(t, core.NotRun(err))
	assert.NoError(t, orders.Act(t.Context(), refunds+",country:CH", nil, nil))
}

func TestAuthComesFirstWhateverTheOrderOfListing(t *testing.T) {
	t.Parallel()
	answers := func(core.Handler) core.Handler {
		return func(context.Context, *core.Request) (any, error) { return "from a cache", nil }
	}
	for _, stage := range []driver.Stage{driver.StageLimit, driver.StageDefault, driver.StageAnswer} {
		cache := func(h *core.Host) error { return h.Hook(core.Hook{Serve: answers, Stage: stage}) }
		h := patchbaytest.Host(t, cache, who(refunds), guarded(shared))
		assert.ErrorIs(t, h.Act(t.Context(), refunds, nil, nil), auth.ErrUnauthenticated)
		var got string
		require.NoError(t, h.Act(auth.WithToken(t.Context(), tokenWith(t, "")), refunds, nil, &got))
		assert.Equal(t, "from a cache", got)
	}
}

func listens(pattern string, heard chan<- string, opts ...core.RouteOption) setup {
	return func(h *core.Host) error {
		_, err := h.On(pattern, func(ctx context.Context, _ *core.Request) error { heard <- subject(ctx); return nil }, opts...)
		return err
	}
}

func TestAListenerSaysWhetherItNeedsAToken(t *testing.T) {
	t.Parallel()
	h, err := core.New(core.Config{Logger: patchbaytest.Logger(t)})
	require.NoError(t, err)
	require.NoError(t, listens("topic:news", nil)(h))
	require.NoError(t, guarded(shared)(h))
	for _, err := range []error{authOf(h).Validate(), h.Start(t.Context())} {
		assert.ErrorContains(t, err, "topic:news")
		assert.ErrorContains(t, err, "auth.Public()")
	}

	cfg := shared
	cfg.Routes = []auth.Rule{{Pattern: "topic:d", Public: true}, {Pattern: "topic:e", Token: true}}
	h = patchbaytest.Host(t, guarded(cfg), listens("topic:a", nil, auth.Public()), listens("topic:b", nil, auth.Scopes()),
		listens("topic:c", nil, core.Local()), listens("topic:d", nil), listens("topic:e", nil))
	var notes []string
	for _, route := range h.Routes() {
		notes = append(notes, route.Info().Notes[auth.Note])
	}
	assert.Equal(t, []string{"public", "bearer", "public", "public", "bearer"}, notes)
	assert.ErrorContains(t, listens("topic:late", nil)(h), "auth.Public()")
}

func TestAnEventHasTheCallersTokenOnlyIfAsked(t *testing.T) {
	t.Parallel()
	s, heard := patchbaytest.NewServer(t), make(chan string, 1)
	var logged lockedBuffer
	listener := patchbaytest.Start(t, core.Config{Name: "mailer", Conn: s.Connect(t), Logger: slog.New(slog.NewTextHandler(&logged, nil))},
		guarded(shared), listens("topic:placed", heard, auth.Scopes()))
	place := func(cfg core.Config, opts ...core.Option) {
		cfg.Conn = s.Connect(t)
		h, placed := patchbaytest.Start(t, cfg), core.DefineEvent[struct{}]("topic:placed", opts...)
		_, err := h.Add("topic:place", func(ctx context.Context, _ *core.Request) (any, error) {
			return nil, placed.Publish(ctx, h, struct{}{})
		}, core.Local())
		require.NoError(t, err)
		require.NoError(t, h.Act(auth.WithToken(t.Context(), tokenWith(t, "")), "topic:place", nil, nil))
	}

	place(core.Config{})
	require.Eventually(t, func() bool { return strings.Contains(logged.String(), "core.ForwardToken") }, patience, tick)
	assert.Contains(t, logged.String(), "event_tokens")
	assert.Equal(t, int64(1), listener.Routes()[0].Stats().Errors)
	assert.Empty(t, heard)

	place(core.Config{EventTokens: true})
	assert.Equal(t, "alice", <-heard)
	place(core.Config{}, core.ForwardToken())
	assert.Equal(t, "alice", <-heard)
}

func TestAskingForTheNoteBeforeOtherPluginsAreAddedChangesNothing(t *testing.T) {
	t.Parallel()
	h := patchbaytest.Host(t, guarded(shared), who("topic:t", auth.Public(), core.Attach(driver.Guard{Name: "other"})), func(h *core.Host) error {
		assert.Equal(t, "public", h.Routes()[0].Info().Notes[auth.Note])
		return h.Hook(core.Hook{Enforces: "other"})
	})
	assert.NoError(t, h.Act(t.Context(), "topic:t", nil, nil))
}

func TestARuleAlsoHoldsForAWiderRoute(t *testing.T) {
	t.Parallel()
	cfg := shared
	cfg.Routes = []auth.Rule{
		{Pattern: "topic:orders,cmd:cancel", Scopes: []string{"write"}}, {Pattern: "topic:orders,level:2,op:/^drop/", Token: true},
		{Pattern: "topic:shop.admin", Scopes: []string{"write"}},
	}
	h := patchbaytest.Host(t, guarded(cfg), who("topic:orders", auth.Public()), who("topic:shop.*", auth.Public()))
	for _, test := range []struct{ topic, body, needs string }{
		{"orders", `{"cmd":"list","inner":{"cmd":"cancel"}}`, "nothing"}, {"orders", `{"op":"drop","level":1}`, "nothing"}, {"shop.eu", ``, "nothing"},
		{"orders", `{"cmd":"cancel"}`, "scope"}, {"orders", `{"CMD":"\u0063ancel"}`, "scope"}, {"orders", `{"cmd":"list","Cmd":"cancel"}`, "scope"},
		{"shop.admin", ``, "scope"}, {"orders", `{"op":"dropAll","level":2.0}`, "token"},
	} {
		call := func(token string) error {
			return h.Act(auth.WithToken(t.Context(), token), "topic:"+test.topic, core.Raw(test.body), nil)
		}
		assert.Equal(t, test.needs != "nothing", errors.Is(call(""), auth.ErrUnauthenticated), test)
		assert.Equal(t, test.needs == "scope", errors.Is(call(tokenWith(t, "read")), auth.ErrDenied), test)
		assert.NoError(t, call(tokenWith(t, "write")), test)
	}
}
