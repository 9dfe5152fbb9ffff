package gateway_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/auth"
	"github.com/patchbay-go/patchbay/plugins/gateway"
	"github.com/patchbay-go/patchbay/schema"
)

func guarded(h *core.Host) error {
	_, err := auth.New(h, auth.Config{Secret: core.Secret(strings.Repeat("s", 32))})
	return err
}

func (c client) token(claims auth.Claims) string {
	a, _ := auth.From(c.host)
	token, err := a.SignClaims(claims)
	require.NoError(c, err)
	return token
}

var (
	acme     = auth.Claims{Subject: "7"}.With("tenant", "acme")
	byTenant = map[string]string{"tenant": "tenant"}
)

func TestClaimsFillFieldsThatAClientCannotChange(t *testing.T) {
	t.Parallel()
	const price = "topic:shop,cmd:price"
	type owner struct {
		User   int    `json:"user"`
		Tenant string `json:"tenant"`
	}
	c := clientOf(t, patchbaytest.Host(t, guarded, named(price), named(price+",tenant:acme"), named(price+",tenant:other"),
		echoes[owner]("topic:shop.*,cmd:who"), exposing(gateway.Config{Routes: routes{
			{Path: "/price", Pattern: price, Claims: byTenant, QueryToken: true},
			{Path: "/price/{tenant}", Pattern: price, Claims: byTenant},
			{Path: "/who", Pattern: "topic:shop.{tenant},cmd:who", Claims: map[string]string{"tenant": "tenant", "user": "sub"}},
		}})))
	for _, test := range []struct {
		claims     auth.Claims
		path, body string
		want       any // the reply, or the status
	}{
		{acme, "/price", ``, price + ",tenant:acme"},
		{acme, "/price?tenant=acme", `{"tenant":""}`, price + ",tenant:acme"},
		{acme, "/price/acme", `{"tenant":"acme"}`, price + ",tenant:acme"},
		{acme, "/who", ``, `{"user":7,"tenant":"acme"}`},
		{acme, "/price", `{"tenant":"other"}`, 403},
		{acme, "/price", `{"\u0054ENANT":"other"}`, 403},
		{acme, "/price", `{"tenant":"other","tenant":"acme"}`, price + ",tenant:acme"},
		{acme, "/price?Tenant=other", ``, 403},
		{acme, "/price/other", ``, 403},
		{acme, "/who", `{"user":8}`, 403},
		{auth.Claims{}, "/price", `{"tenant":"other"}`, 403},
		{acme.With("tenant", ""), "/price", ``, 403},
		{acme.With("tenant", nil), "/price", ``, 403},
		{acme.With("tenant", []string{"acme"}), "/who", ``, 403},
		{acme.With("tenant", "a.>"), "/who", ``, 400},
		{auth.Claims{Subject: "alice"}.With("tenant", "acme"), "/who", ``, 403},
	} {
		got := c.do("POST "+test.path, test.body, "Authorization", "Bearer "+c.token(test.claims))
		if got.status == http.StatusOK {
			assert.Equal(t, test.want, got.body, "%s %s", test.path, test.body)
		} else {
			assert.Equal(t, test.want, got.status, "%s %s: %s", test.path, test.body, got.body)
			assert.Equal(t, got.status == 403, got.header.Get("WWW-Authenticate") == `Bearer error="insufficient_scope"`)
		}
	}
	assert.Equal(t, http.StatusUnauthorized, c.do("POST /price", "").status)
	assert.Equal(t, http.StatusUnauthorized, c.do("POST /price", "", "Authorization", "Bearer "+c.token(acme)+"x").status)
	assert.Equal(t, price+",tenant:acme", c.do("POST /price?access_token="+c.token(acme), "").body)
	assert.Equal(t, http.StatusUnauthorized, c.do("POST /who?access_token="+c.token(acme), "").status, "the route has to allow that")
}

func TestRoutesThatCheckTokensNeedThePlugin(t *testing.T) {
	t.Parallel()
	for _, route := range (routes{{Path: "/", Pattern: rate, Claims: byTenant}, {Path: "/", Events: "topic:news"}}) {
		h, err := core.New(core.Config{Logger: discard})
		require.NoError(t, err)
		require.NoError(t, exposing(gateway.Config{Routes: routes{route}})(h))
		g, _ := gateway.From(h)
		assert.ErrorContains(t, g.Validate(), `the plugin "auth"`)
		assert.ErrorContains(t, h.Start(t.Context()), `the plugin "auth"`)
	}
}

func TestAnInheritedNeedIsShownAndNotBlamedOnTheClient(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	s.Host(t, "tax", schema.Publish, guarded, named(rate, taxed, auth.Scopes("rates")))
	s.Host(t, "tax-de", named(germanRate))
	s.Host(t, "tax-fr", guarded, named(rate+",country:FR"), named(rate+",country:CH", auth.Public()))
	for country, want := range map[string]string{"DE": `"bearer":["rates"]`, "FR": `"bearer":["rates"]`, "CH": ""} {
		c := clientOf(t, s.Host(t, "gateway", exposing(gateway.Config{Routes: routes{{Path: "/rate", Pattern: rate + ",country:" + country}}})))
		document := strings.Join(strings.Fields(c.do("GET /openapi.json", "").body), "")
		assert.Contains(t, document, want, country)
		assert.Equal(t, want != "", strings.Contains(document, `"security"`), country)
		if country == "DE" {
			assert.JSONEq(t, `{"type":"about:blank","title":"Bad Gateway","status":502}`, c.do("POST /rate", "").body)
		}
	}
}

func TestOnlyLoopbackNamesAndListedHostsAreServed(t *testing.T) {
	t.Parallel()
	for _, hosts := range [][]string{nil, {"API.example.com", "*.example.org"}, {"*"}} {
		c := clientOf(t, patchbaytest.Host(t, named(rate), exposing(gateway.Config{Hosts: hosts, Routes: rateRoute})))
		all := len(hosts) == 1
		for name, served := range map[string]bool{
			"localhost:8080": true, "LOCALHOST.": true, "app.localhost": true, "127.0.0.2": true, "[::1]:80": true,
			"api.example.com:443": hosts != nil, "a.example.org": hosts != nil,
			"example.org": all, "localhost.example.net": all, "127.0.0.1.example.net": all, "notexample.org": all,
		} {
			want := map[bool]int{true: http.StatusOK, false: http.StatusMisdirectedRequest}
			assert.Equal(t, want[served], c.do("POST /rate", "", "Host", name).status, "%s with %v", name, hosts)
			assert.Equal(t, want[served], c.do("GET /openapi.json", "", "Host", name).status)

			mounted, req := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/rate", nil)
			req.Host = name
			c.Handler().ServeHTTP(mounted, req)
			assert.Equal(t, want[served || hosts == nil], mounted.Code, "mounted: %s with %v", name, hosts)
		}
	}
}

// record collects a host's log.
type record struct {
	sync.Mutex
	text strings.Builder
}

func (r *record) Write(p []byte) (int, error) {
	r.Lock()
	defer r.Unlock()
	return r.text.Write(p)
}

func (r *record) has(text string) func() bool {
	return func() bool {
		r.Lock()
		defer r.Unlock()
		return strings.Contains(r.text.String(), text)
	}
}

func (r *record) logger() *slog.Logger { return slog.New(slog.NewTextHandler(r, nil)) }

func TestAPatternThatNobodyServesIsLogged(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	s.Host(t, "tax", named(rate))
	var log record
	patchbaytest.Start(t, core.Config{Conn: s.Connect(t), Logger: log.logger()},
		exposing(gateway.Config{Routes: routes{rateRoute[0], {Path: "/typo", Pattern: "topic:tax,cmd:rtae"}}}))
	require.Eventually(t, log.has("pattern=topic:tax,cmd:rtae"), patience, tick)
	assert.False(t, log.has("POST /rate")())
}

func TestSequentialCallsSpreadOverReplicas(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	replicas := []*core.Host{s.Host(t, "tax", named(rate)), s.Host(t, "tax", named(rate)), s.Host(t, "tax", named(rate))}
	c := clientOf(t, s.Host(t, "gateway", exposing(gateway.Config{Routes: rateRoute})))
	for range 300 {
		require.Equal(t, rate, c.do("POST /rate", "").body)
	}
	for _, replica := range replicas {
		assert.Greater(t, replica.Routes()[0].Stats().Calls, int64(30))
	}
}
