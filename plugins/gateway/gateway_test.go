package gateway_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/gateway"
	"github.com/patchbay-go/patchbay/schema"
)

type search struct {
	ID     uint64         `json:"id"`
	Zip    string         `json:"zip,omitempty"`
	Price  *float64       `json:"price,omitempty"`
	Open   bool           `json:"open,omitempty"`
	Sizes  []int          `json:"sizes,omitempty"`
	Since  time.Time      `json:"since,omitzero"`
	Filter map[string]int `json:"filter,omitempty"`
}

func TestValuesTakeTheActionsTypes(t *testing.T) {
	cfg := gateway.Config{Routes: routes{
		{Method: "get", Path: "/find/{id}", Pattern: "topic:shop,cmd:find"},
		{Method: "PUT", Path: "/find/{id}", Pattern: "topic:shop,cmd:find", Status: 201},
		{Method: "GET", Path: "/sites/{site}/{id}", Pattern: "topic:site.{site},cmd:find"},
		{Method: "GET", Path: "/files/{name...}", Pattern: "topic:shop,cmd:raw", Types: map[string]string{"n": "[]integer"}},
	}}
	actions := []setup{echoes[search]("topic:shop,cmd:find"), echoes[search]("topic:site.eu,cmd:find"), adds("topic:shop,cmd:raw", echo)}
	bothWays(t, cfg, actions, func(c client) {
		assert.Equal(c,
			`{"id":18446744073709551615,"zip":"007","price":1.5,"open":true,"sizes":[4],"since":"2026-01-02T03:04:05Z","filter":{"a":1}}`,
			c.do(`GET /find/18446744073709551615?zip=007&price=1.5&OPEN=true&sizes=4&since=2026-01-02T03:04:05Z&filter={"a":1}`, "").body)
		assert.Equal(c, `{"id":7,"sizes":[1,2]}`, c.do("GET /sites/eu/007?sizes=1&sizes=2", "").body)
		assert.JSONEq(c, `{"topic":"shop","cmd":"raw","name":"a/\"b","n":[1],"x":"1","y":["1","2"]}`, c.do("GET /files/a/%22b?n=1&x=1&y=1&y=2", "").body)
		got := c.do("PUT /find/7?open=1", `{"id":0,"zip":"1"}`)
		assert.Equal(c, reply{201, `{"id":7,"zip":"1","open":true}`, got.header}, got)

		for query, want := range map[string]string{
			"price=1,5": `"price" must be a JSON number`, "price=NaN": `"price" must be`, "open=yes": `"open" must be true or false`,
			"sizes=1&sizes=x": `"sizes" must be an integer`, "zip=1&zip=2": `"zip" is given 2 times`, "zip=%ff": `"zip" must be UTF-8`,
			`filter={},"id":2`: `"filter" must be a JSON object`, "id=8": `"id" is given twice`,
		} {
			var p struct{ Detail string }
			got := c.do("GET /find/7?"+query, "")
			require.NoError(c, json.Unmarshal([]byte(got.body), &p))
			assert.Equal(c, http.StatusBadRequest, got.status, query)
			assert.Contains(c, p.Detail, want)
		}
		assert.Equal(c, http.StatusCreated, c.do("PUT /find/7?price=2", `{"id":7,"price":2.0}`).status)
		assert.Equal(c, http.StatusBadRequest, c.do("PUT /find/9007199254740993", `{"id":9007199254740992}`).status)
		got = c.do("PUT /find/7", `{"sizes":{}}`)
		assert.Equal(c, http.StatusBadRequest, got.status)
		assert.Contains(c, strings.ToLower(got.body), "sizes")
		assert.NotContains(c, got.body, "[]int")
		assert.NotContains(c, c.do("PUT /find/7", `{"since":"x"}`).body, "time.")
	})
}

func TestTypesFollowAServiceThatStartsLateOrChanges(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	c := clientOf(t, s.Host(t, "gateway", exposing(gateway.Config{Routes: routes{{Path: "/{id}", Pattern: "topic:shop,cmd:find"}}})))
	require.Equal(t, http.StatusServiceUnavailable, c.do("POST /7", "").status)
	for want, action := range map[string]setup{
		`{"id":7}`: echoes[search]("topic:shop,cmd:find"), `{"ID":"7"}`: echoes[struct{ ID string }]("topic:shop,cmd:find"),
	} {
		service := s.Host(t, "shop", schema.Publish, action)
		require.Eventually(t, func() bool {
			w, _ := c.host.Driver().Winner(t.Context(), "topic:shop,cmd:find", nil)
			return w.Holder.ID == service.ID()
		}, patience, tick)
		assert.Equal(t, want, c.do("POST /7", "").body)
		require.NoError(t, service.Stop(t.Context()))
	}
}

func TestErrorsShowNoInternalText(t *testing.T) {
	const secret = "hunter2"
	taken := core.NewError(409, "Taken", "the seat is taken").WithDetails(map[string]int{"seat": 4})
	cases := map[string]struct {
		err    error
		status int
		extra  string
	}{
		"own":             {taken, 409, `,"detail":"the seat is taken","name":"Taken","details":{"seat":4}`},
		"missing":         {core.ErrNotFound.Withf("order"), 404, `,"detail":"not found: order","name":"NotFound"`},
		"denied":          {core.ErrForbidden, 403, `,"detail":"forbidden","name":"Forbidden"`},
		"busy":            {core.ErrOverloaded.Withf(secret), 429, `,"name":"Overloaded"`},
		"plain":           {errors.New(secret), 500, ""},
		"own-5xx":         {core.NewError(503, secret, secret).WithDetails(secret), 503, ""},
		"odd-code":        {core.NewError(200, secret, secret), 500, ""},
		"foreign":         {driver.MicroError("402", secret, []byte(secret)), 402, ""},
		"wrapped":         {fmt.Errorf("%s: %w", secret, errors.Join(taken, errors.New(secret))), 409, `,"detail":"the seat is taken","name":"Taken","details":{"seat":4}`},
		"wrapped-invalid": {fmt.Errorf("%s: %w", secret, core.ErrInvalid.Withf("no seat")), 400, `,"detail":"invalid: no seat","name":"Invalid"`},
		"namesake":        {core.NewError(429, "Overloaded", "wait a day"), 429, `,"detail":"wait a day","name":"Overloaded"`},
		"namesake-2":      {core.NewError(400, "Internal", "for staff only"), 400, `,"detail":"for staff only","name":"Internal"`},
		"panic":           {status: 500}, "nested": {status: 502}, "huge": {status: 502}, "slow": {status: 504},
	}
	cfg := gateway.Config{Routes: routes{{Path: "/{how}", Pattern: "topic:t,cmd:fail"}, {Path: "/slow", Pattern: "topic:t,cmd:fail,how:slow", Timeout: 50 * time.Millisecond}}}
	fail := func(h *core.Host) error {
		_, err := core.Define[struct{ How string }, any]("topic:t,cmd:fail").Add(h, func(ctx context.Context, in struct{ How string }) (any, error) {
			switch in.How {
			case "panic":
				panic(secret)
			case "nested":
				return nil, h.Act(ctx, "topic:t,cmd:"+secret, nil, nil)
			case "huge":
				return strings.Repeat("x", 2<<20), nil
			case "slow":
				<-ctx.Done()
				return nil, ctx.Err()
			}
			return nil, cases[in.How].err
		})
		return err
	}
	bothWays(t, cfg, []setup{fail}, func(c client) {
		for how, want := range cases {
			got := c.do("POST /"+how, "")
			assert.Equal(c, want.status, got.status, how)
			assert.JSONEq(c, fmt.Sprintf(`{"type":"about:blank","title":%q,"status":%d%s}`, http.StatusText(want.status), want.status, want.extra), got.body, how)
			assert.Equal(c, "application/problem+json", got.header.Get("Content-Type"))
		}
		assert.Equal(c, http.StatusNoContent, c.do("POST /nothing", "").status)
	})
}

func TestOnlyChosenHeadersTravel(t *testing.T) {
	cfg := gateway.Config{Metadata: map[string]string{"x-tenant": "tenant"}, Routes: routes{{Path: "/", Pattern: "topic:t,cmd:who"}}}
	who := adds("topic:t,cmd:who", func(ctx context.Context, req *core.Request) (any, error) {
		return []any{core.AllMeta(ctx), req.Header, req.InProcess}, nil
	})
	bothWays(t, cfg, []setup{who}, func(c client) {
		got := c.do("POST /", "", "Authorization", "Bearer abc", "X-Tenant", "7", "Cookie", "a=b", "Patchbay-Meta", "x=y", "Patchbay-Kind", "4", "Patchbay-Only", "x", "Traceparent", "00-1", "Tracestate", "a=1", "Idempotency-Key", "k")
		assert.JSONEq(c, `[{"authorization":"Bearer abc","tenant":"7"},{"traceparent":["00-1"],"tracestate":["a=1"],"Idempotency-Key":["k"]},false]`, got.body)
		assert.JSONEq(c, `[{},null,false]`, c.do("POST /", "", "Authorization", "Basic abc").body)
		assert.Equal(c, http.StatusNotFound, c.do("POST /below", "").status)
	})
}

func TestAPlainMicroServiceCanBeExposed(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	nc := s.Connect(t)
	service, err := micro.AddService(nc, micro.Config{Name: "old", Version: "1.0.0", Endpoint: &micro.EndpointConfig{
		Subject: "old", Handler: micro.HandlerFunc(func(r micro.Request) { _ = r.Respond(r.Data()) }),
	}})
	require.NoError(t, errors.Join(err, nc.Flush()))
	defer service.Stop() //nolint:errcheck // the connection closes next
	c := clientOf(t, s.Host(t, "gateway", exposing(gateway.Config{Routes: routes{{Path: "/{n}", Pattern: "topic:old", Types: map[string]string{"n": "number"}}}})))
	assert.JSONEq(t, `{"n":1}`, c.do("POST /1", "").body)
}

func TestWithoutTheRoutingTableOnlyUncheckedRoutesWork(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t, patchbaytest.Config(`
		no_auth_user: service
		authorization { users: [
			{user: service, password: x}
			{user: gateway, password: x, permissions: {publish: [tax], subscribe: ["_INBOX.>"]}}
		]}`))
	s.Host(t, "tax", named(rate))
	c := clientOf(t, patchbaytest.Start(t, core.Config{Name: "gateway", Conn: s.Connect(t, nats.UserInfo("gateway", "x"))}, exposing(listed)))
	got := c.do("POST /rate", "")
	assert.Equal(t, http.StatusBadGateway, got.status)
	assert.NotContains(t, got.body, "_PB")
	assert.Equal(t, rate, c.do("POST /all?cmd=rate", "").body)
}

func TestCrossOriginRequests(t *testing.T) {
	t.Parallel()
	const app = "https://app.example.com"
	for _, origins := range [][]string{nil, {app}} {
		cfg := gateway.Config{CORS: gateway.CORS{Origins: origins}, Routes: routes{{Path: "/rate", Pattern: rate}}}
		c := clientOf(t, patchbaytest.Host(t, named(rate), exposing(cfg)))
		for _, origin := range []string{app, "https://other.example.com"} {
			allowed, status := "", http.StatusForbidden
			if origins != nil && origin == app {
				allowed, status = app, http.StatusOK
			}
			preflight := c.do("OPTIONS /rate", "", "Origin", origin, "Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "authorization,content-type,idempotency-key")
			assert.Equal(t, allowed, preflight.header.Get("Access-Control-Allow-Origin"))
			got := c.do("POST /rate", "", "Origin", origin, "Sec-Fetch-Site", "cross-site")
			assert.Equal(t, allowed, got.header.Get("Access-Control-Allow-Origin"))
			assert.Equal(t, status, got.status)
		}
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	t.Parallel()
	route := func(path, pattern string) gateway.Config {
		return gateway.Config{Routes: routes{{Path: path, Pattern: pattern}}}
	}
	for want, cfg := range map[string]gateway.Config{
		"must start with /":               route("a", rate),
		"no topic":                        route("/a", "cmd:a"),
		"regular expression":              route("/a", "topic:a,cmd:/a/"),
		"cannot hold a wildcard":          route("/a", "topic:a.*"),
		"a field cannot be a {name}":      route("/{a}", "topic:a,cmd:{a}"),
		"first part":                      route("/{a}", `topic:"{a}.b"`),
		"the path does not":               route("/a", "topic:a.{b}"),
		"whole part":                      route("/{b}", "topic:a.x{b}"),
		"{CMD} is already":                route("/{CMD}", rate),
		"bad wildcard":                    route("/{a", rate),
		"routes[1] (/{b})":                {Routes: routes{{Path: "/{a}", Pattern: rate}, {Path: "/{b}", Pattern: rate}}},
		"method must be":                  {Routes: routes{{Method: "GO", Path: "/", Pattern: rate}}},
		`"int" is not`:                    {Routes: routes{{Path: "/", Pattern: rate, Types: map[string]string{"a": "int"}}}},
		"the address":                     {Address: "8080"},
		"the origin":                      {CORS: gateway.CORS{Origins: []string{"https://example.com/"}}},
		"bearer token":                    {Metadata: map[string]string{"authorization": "token"}},
		"with no port":                    {Hosts: []string{"example.com:80"}},
		"twice max_body":                  {MaxBuffered: 1 << 20},
		"a handler can set":               {ResponseHeaders: []string{"transfer-encoding"}},
		"only one of pattern":             {Routes: routes{{Path: "/", Pattern: rate, Events: rate}}},
		"are for feeds":                   {Routes: routes{{Path: "/", Pattern: rate, Scopes: []string{"a"}}}},
		"public feed cannot":              {Routes: routes{{Path: "/", Durable: "a", Public: true, Claims: map[string]string{"a": "a"}}}},
		"first part cannot be a wildcard": {Routes: routes{{Path: "/", Durable: "*.a"}}},
		"claims: cmd is already":          {Routes: routes{{Path: "/", Pattern: rate, Claims: map[string]string{"cmd": "a"}}}},
		"an upload needs":                 {Routes: routes{{Method: "GET", Path: "/", Pattern: rate, Upload: true}}},
		"go together":                     {CertFile: "a.pem"},
	} {
		h, err := core.New(core.Config{})
		require.NoError(t, err)
		err = exposing(cfg)(h)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), ".go:")
	}
}
