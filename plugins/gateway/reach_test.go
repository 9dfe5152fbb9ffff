package gateway_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/gateway"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/schema"
)

const (
	rate       = "topic:tax,cmd:rate"
	germanRate = rate + ",country:DE"
)

var (
	listed = gateway.Config{Routes: routes{
		{Path: "/rate", Pattern: rate},
		{Path: "/rate/{country}", Pattern: rate, Exact: true},
		{Path: "/exact", Pattern: rate, Exact: true},
		{Path: "/steered", Pattern: rate, Steer: []string{"country"}},
		{Path: "/role", Pattern: rate, Steer: []string{"role"}},
		{Path: "/about/{topic}", Pattern: rate},
		{Path: "/french", Pattern: rate + ",country:FR"},
		{Path: "/bare", Pattern: "topic:tax"},
		{Path: "/all", Pattern: "topic:tax", Steer: []string{"*"}},
		{Path: "/private", Pattern: "topic:private,cmd:get"},
		{Path: "/stock/{site}", Pattern: "topic:stock.{site},cmd:get"},
	}}
	actions = []setup{
		named("topic:tax"), named(rate, taxed), named(germanRate), named(rate + ",admin:true"), named(rate + ",role:admin"), named(rate + ",level:2"), named("topic:tax,cmd:set"),
		named("topic:tax,a:x,b:x,c:x"), named("topic:tax,op:purge"), named(rate+",country:CH", core.Local()),
		named("topic:private,cmd:get", core.Local()), named("topic:stock.*,cmd:get"), named("topic:stock.eu.admin,cmd:get"),
	}
)

func TestOnlyWhatIsListedIsReachable(t *testing.T) {
	long := strings.Repeat("x", 1000)
	bothWays(t, listed, actions, func(c client) {
		for _, test := range []struct {
			path, body string
			want       any // the pattern that runs, or the status
		}{
			{"/rate", ``, rate},
			{"/rate", "\ufeff{\r\n\"country\":\"DE\"\r\n}\r\n", germanRate},
			{"/rate?country=DE", ``, germanRate},
			{"/rate?level=2", ``, rate + ",level:2"},
			{"/rate", `{"cmd":"rate","topic":"tax"}`, rate},
			{"/rate", `{"cmd":""}`, rate},
			{"/rate?admin=true", ``, rate}, // no reachable action makes it a boolean
			{"/rate", `{"admin":true}`, 404},
			{"/rate?role=admin", ``, 404},
			{"/role?role=admin", ``, rate + ",role:admin"},
			{"/rate?topic=private", ``, rate},
			{"/about/private", ``, rate},
			{"/rate", "{\"name\":\"M\xfcller\"}", 400},
			{"/rate?%fc=1", ``, 400},
			{"/rate", `{"country":"CH"}`, rate},
			{"/rate", `{"cmd":"set"}`, 400},
			{"/rate", `{"CMD":"set"}`, 400},
			{"/rate", `{"\u0063md":"set"}`, 400},
			{"/rate", `{"cmd":"rate","cmd":"set"}`, 400},
			{"/rate", `{"topic":"private"}`, rate},
			{"/rate?cmd=set", ``, 400},
			{"/rate?%43md=set", ``, 400},
			{"/rate", `{"Country":"DE"}`, 400},
			{"/rate", `{"a":"x","b":"x","c":"x"}`, rate},
			{"/rate", `{"pad":"` + long + `","a":"x","b":"x","c":"x"}`, rate},
			{"/rate", `{"cmd":"","a":"x","b":"x","c":"x","pad":"` + long + `"}`, rate},
			{"/rate", `{"a":1,"b":1,"c":1,"op":1,"level":1,"country":1,"pad":"` + long + `","cmd":"set"}`, 400},
			{"/rate", `[1]`, 400},
			{"/rate", `{"a":`, 400},
			{"/rate?a=1", `{} {}`, 400},
			{"/rate?a=%zz", ``, 400},
			{"/rate/DE", `{"country":""}`, germanRate},
			{"/rate/DE", `{"country":"DE"}`, germanRate},
			{"/rate/FR", `{"country":"DE"}`, 400},
			{"/rate/FR", `{"\u0043ountry":"DE"}`, 400},
			{"/rate/FR?COUNTRY=DE", ``, 400},
			{"/rate/FR?level=2", ``, 404},
			{"/rate/FR", `{"level":2}`, 404},
			{"/exact", `{"country":"FR"}`, rate},
			{"/exact", `{"country":"DE"}`, 404},
			{"/steered", `{"country":"DE"}`, germanRate},
			{"/steered", `{"level":2}`, 404},
			{"/french", ``, rate},
			{"/french", `{"country":"DE"}`, 400},
			{"/bare", `{"n":1}`, "topic:tax"},
			{"/bare", `{"cmd":"set"}`, 400},
			{"/bare", `{"\u0043MD":"other"}`, 400},
			{"/bare?op=purge", ``, 404},
			{"/all", `{"cmd":"set"}`, "topic:tax,cmd:set"},
			{"/private", ``, 0},
			{"/stock/eu", ``, "topic:stock.*,cmd:get"},
			{`/stock/a,cmd:"x`, ``, "topic:stock.*,cmd:get"},
			{"/stock/eu.admin", ``, 400},
			{"/stock/eu%2Eadmin", ``, 400},
			{"/stock/*", ``, 400},
			{"/stock/a%20b", ``, 400},
			{"/stock/" + strings.Repeat("a", 129), ``, 400},
			{"/unlisted", ``, 404},
		} {
			got := c.do("POST "+test.path, test.body)
			switch {
			case test.want == 0:
				assert.Contains(c, []int{404, 503}, got.status)
			case got.status == http.StatusOK:
				assert.Equal(c, test.want, got.body, "%s %s", test.path, test.body)
			default:
				assert.Equal(c, test.want, got.status, "%s %s: %s", test.path, test.body, got.body)
				assert.NotContains(c, got.body, "topic:")
			}
		}
		got := c.do("GET /rate", "")
		assert.Equal(c, http.StatusMethodNotAllowed, got.status)
		assert.Equal(c, "POST", got.header.Get("Allow"))
		assert.Equal(c, "application/problem+json", got.header.Get("Content-Type"))
	})
}

func TestActionsDeployedLaterAreJudgedToo(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	s.Host(t, "tax", schema.Publish, named(rate, taxed))
	c := clientOf(t, s.Host(t, "gateway", exposing(listed)))
	require.Equal(t, rate, c.do("POST /rate?country=DE", "").body)
	s.Host(t, "later", named(germanRate), named("topic:tax,a:x,b:x"))
	require.Eventually(t, func() bool {
		table, _ := c.host.Table(t.Context(), "tax")
		return len(table) == 3
	}, patience, tick)
	assert.Equal(t, germanRate, c.do("POST /rate?country=DE", "").body)
	assert.Equal(t, rate, c.do("POST /rate?a=x&b=x", "").body)
}

func FuzzRequest(f *testing.F) {
	f.Add("country=DE&n=1", `{"CMD":"set"}`)
	f.Add("ID=2", `{"\u0069d":3,"x":[{}]}`)
	f.Add("n=1e3&n=2", `{"id":0,"topic":null}`)
	f.Add("a=x", `{"b":"x","c":"x"}`)
	type input struct {
		Topic, Cmd string
		ID         int
		N          []float64
	}
	h := patchbaytest.Start(f, core.Config{Logger: discard}, append(actions[:len(actions):len(actions)],
		func(h *core.Host) error {
			_, err := core.Define[input, input]("topic:tax,cmd:get").Add(h, func(_ context.Context, in input) (input, error) { return in, nil })
			return err
		},
		exposing(gateway.Config{Address: gateway.Off, Routes: routes{{Path: "/{id}", Pattern: "topic:tax,cmd:get"}}}))...)
	g, _ := gateway.From(h)
	f.Fuzz(func(t *testing.T, query, body string) {
		req, got := httptest.NewRequest(http.MethodPost, "/1", strings.NewReader(body)), httptest.NewRecorder()
		req.URL.RawQuery = query
		g.Handler().ServeHTTP(got, req)
		require.Less(t, got.Code, 500, got.Body.String())
		if got.Code == http.StatusOK {
			var seen input
			require.NoError(t, json.Unmarshal(got.Body.Bytes(), &seen), got.Body.String())
			require.Equal(t, input{seen.Topic, "get", 1, seen.N}, seen)
		}
	})
}

// The calling side's middleware runs after the gateway's lookup, so it can deploy an action in between.
func TestAnActionAddedAfterTheLookupIsJudgedToo(t *testing.T) {
	t.Parallel()
	const feed = "topic:tax,cmd:feed"
	streams := func(pattern string) setup {
		return func(h *core.Host) error {
			many, _ := requestmany.From(h)
			_, err := many.AddStream(pattern, func(_ context.Context, _ *core.Request, send func(any) error) error { return send(pattern) })
			return err
		}
	}
	cfg := gateway.Config{Routes: append(routes{
		{Path: "/feed", Pattern: feed, Exact: true}, {Path: "/new", Pattern: "topic:new,cmd:get", Exact: true},
	}, listed.Routes...)}
	for _, where := range []string{"gateway", "tax", "other"} {
		s, due := patchbaytest.NewServer(t), make(chan func() error, 1)
		hosts := map[string]*core.Host{"tax": s.Host(t, "tax", schema.Publish, streaming, named(rate, taxed), streams(feed)), "other": s.Host(t, "other", streaming)}
		hosts["gateway"] = s.Host(t, "gateway", exposing(cfg), func(h *core.Host) error {
			return h.UseCaller(func(next core.Handler) core.Handler {
				return func(ctx context.Context, req *core.Request) (any, error) {
					if len(due) > 0 {
						assert.NoError(t, (<-due)())
					}
					return next(ctx, req)
				}
			})
		})
		c := clientOf(t, hosts["gateway"])
		const hidden = `{"type":"about:blank","title":"Not Found","status":404,"name":"NotFound"}`
		for _, test := range []struct {
			added      setup
			path, want string
		}{
			{named(rate + ",admin:yes"), "/exact?admin=yes", hidden},
			{named(rate + ",root:yes"), "/rate?root=yes", hidden},
			{named("topic:tax,a:x,b:x"), "/rate?a=x&b=x", rate},
			{named("topic:new,admin:yes"), "/new?admin=yes", hidden},
			{streams(feed + ",admin:yes"), "/feed?admin=yes", hidden},
			{named(germanRate), "/rate?country=DE", germanRate},
			{streams(rate + ",live:yes"), "/rate?live=yes", `data: "` + rate + `,live:yes"` + "\n\n" + endOfFeed},
		} {
			due <- func() error { return test.added(hosts[where]) }
			assert.Equal(t, test.want, c.do("POST "+test.path, "").body, "%s in %s", test.path, where)
		}
	}
}

func TestKeysAreTheSameOnlyIfTheyAreToAHost(t *testing.T) {
	cfg := gateway.Config{Routes: routes{
		{Path: "/steered", Pattern: rate, Steer: []string{"id"}}, {Path: "/echo/{id}/{größe}", Pattern: "topic:t,cmd:echo"},
	}}
	bothWays(t, cfg, []setup{named(rate), named(rate + ",ıd:x"), adds("topic:t,cmd:echo", echo)}, func(c client) {
		assert.Equal(c, http.StatusNotFound, c.do("POST /steered", `{"ıd":"x"}`).status)
		assert.JSONEq(c, `{"topic":"t","cmd":"echo","id":"1","größe":"L","ıd":2}`, c.do("POST /echo/1/L", `{"ıd":2}`).body)
		assert.Equal(c, http.StatusBadRequest, c.do("POST /echo/1/L", `{"GRÖßE":"S"}`).status)
	})
}

func TestANewSpecialCaseGetsItsNumbersAtOnce(t *testing.T) {
	t.Parallel()
	c := clientOf(t, patchbaytest.Host(t, named(rate), exposing(gateway.Config{Routes: routes{
		{Path: "/rate/{level}", Pattern: rate}, {Path: "/rate", Pattern: rate, Steer: []string{"reduced"}},
	}})))
	for path, field := range map[string]string{"/rate/2": "level:2", "/rate?reduced=true": "reduced:true"} {
		require.Equal(t, rate, c.do("POST "+path, "").body)
		require.NoError(t, named(rate+","+field)(c.host))
		assert.Equal(t, rate+","+field, c.do("POST "+path, "").body)
	}
}
