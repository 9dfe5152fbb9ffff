package console_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/console"
	"github.com/patchbay-go/patchbay/plugins/console/internal/watch"
	"github.com/patchbay-go/patchbay/plugins/cron"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/plugins/streaming/streamingtest"
	"github.com/patchbay-go/patchbay/schema"
)

type sale struct {
	Cents int64 `json:"cents"`
}

func echo[T any](pattern string, opts ...core.RouteOption) patchbaytest.Setup {
	return core.Define[T, T](pattern).Handle(func(_ context.Context, in T) (T, error) { return in, nil }, opts...)
}

func TestRoutes(t *testing.T) {
	t.Parallel()
	type renamed struct {
		Amount int64 `json:"amount"`
	}
	server := patchbaytest.NewServer(t)
	server.Host(t, "tax", schema.Publish, echo[sale]("topic:tax,cmd:rate", core.Weight(30)), echo[sale]("topic:tax,cmd:refund"))
	server.Host(t, "tax", schema.Publish, echo[renamed]("topic:tax,cmd:rate"))
	german := server.Host(t, "tax-de", schema.Publish, echo[sale]("topic:tax,area:/^D/,cmd:rate", core.Doc("German rates.")))
	p := open(t, server, console.Config{})

	var system watch.System
	rows := func(c *assert.CollectT) (list []string) {
		system = ask[watch.System](c, p, "system", nil)
		for _, r := range system.Routes {
			list = append(list, fmt.Sprintf("%s depth=%d replicas=%d differ=%t down=%t", r.Service, r.Depth, r.Replicas, r.TypesDiffer, r.Down))
		}
		return list
	}
	want := []string{
		"tax depth=0 replicas=2 differ=true down=false",
		"tax-de depth=1 replicas=1 differ=false down=false",
		"tax depth=0 replicas=1 differ=false down=false",
	}
	type details struct {
		Replicas     []watch.Replica
		Doc, Pattern string
		In           schema.Schema
	}
	eventually(t, func(c *assert.CollectT) {
		require.Equal(c, want, rows(c))
		route := func(r watch.Route) details {
			return ask[details](c, p, "route?"+url.Values{"kind": {r.Kind}, "service": {r.Service}, "pattern": {r.Pattern}}.Encode(), nil)
		}
		general, special := route(system.Routes[0]), route(system.Routes[1])
		require.Len(c, general.Replicas, 2)
		assert.ElementsMatch(c, []int{30, 100}, []int{general.Replicas[0].Weight, general.Replicas[1].Weight})
		assert.Equal(c, "German rates.", special.Doc)
		assert.Equal(c, "topic:tax,cmd:rate", special.Pattern, "a call cannot hold a regular expression")
		assert.Contains(c, special.In["properties"], "cents")
	})

	for _, message := range []string{"topic:tax,cmd:rate,area:DE", `{"topic":"tax","cmd":"rate","area":"DE"}`} {
		verdicts := ask[struct{ Verdicts []driver.Verdict }](t, p, "explain", object{"message": message}).Verdicts
		require.Len(t, verdicts, 3)
		assert.True(t, verdicts[0].Wins)
		assert.Equal(t, "tax-de", verdicts[0].Holders[0].Service)
		assert.NotEmpty(t, verdicts[1].Reason)
	}

	require.NoError(t, german.Stop(t.Context()))
	want[1] = "tax-de depth=1 replicas=0 differ=false down=true"
	eventually(t, func(c *assert.CollectT) { assert.Equal(c, want, rows(c)) })
	assert.True(t, system.Services[2].Down)
	assert.False(t, system.Services[2].Since.IsZero())
}

func TestAServiceThatWasDownBeforeTheConsoleStarted(t *testing.T) {
	t.Parallel()
	server := patchbaytest.NewServer(t)
	server.Host(t, "tax", echo[sale]("topic:tax,cmd:rate"))
	require.NoError(t, server.Host(t, "tax-de", echo[sale]("topic:tax,cmd:rate,country:DE")).Stop(t.Context()))
	require.NoError(t, server.Host(t, "mailer", echo[sale]("topic:mail")).Stop(t.Context())) // the last host of its topic
	p := open(t, server, console.Config{})
	eventually(t, func(c *assert.CollectT) {
		down := []watch.Service{{Name: "tax-de", Routes: 1, Down: true}, {Name: "mailer", Routes: 1, Down: true}}
		assert.Subset(c, ask[watch.System](c, p, "system", nil).Services, down)
	})
}

func TestALostConnectionIsNotAnOutageOfEveryService(t *testing.T) {
	t.Parallel()
	server := patchbaytest.NewServer(t)
	p := open(t, server, console.Config{}, echo[sale]("topic:tax"))
	eventually(t, func(c *assert.CollectT) { assert.Len(c, ask[watch.System](c, p, "system", nil).Routes, 1) })
	server.Stop()
	defer server.Restart()
	eventually(t, func(c *assert.CollectT) {
		system := ask[watch.System](c, p, "system", nil)
		assert.Contains(c, system.Failure, "the connection to NATS")
		assert.False(c, system.Routes[0].Down)
	})
}

func TestCallsEdgesAndTheWaterfall(t *testing.T) {
	t.Parallel()
	server := patchbaytest.NewServer(t)
	declined := core.NewError(http.StatusPaymentRequired, "Declined", "the card was declined")
	charge := core.Define[sale, sale]("topic:pay,cmd:charge")
	server.Host(t, "payments", charge.Handle(func(context.Context, sale) (sale, error) { return sale{}, declined }))
	server.Host(t, "orders", func(h *core.Host) error {
		_, err := core.Define[sale, sale]("topic:shop,cmd:place").Add(h, func(ctx context.Context, in sale) (sale, error) { return charge.Act(ctx, h, in) })
		return err
	})
	p := open(t, server, console.Config{})

	var traces []string
	eventually(t, func(c *assert.CollectT) {
		system := ask[watch.System](c, p, "system", nil)
		got := ask[outcome](c, p, "call", object{"pattern": "topic:shop,cmd:place", "payload": `{"cents":5}`})
		require.ErrorIs(c, got.Error, declined)
		traces = append(traces, got.Trace)
		require.Len(c, system.Edges, 2)
		edge := system.Edges[1]
		assert.Equal(c, "orders payments", edge.From+" "+edge.To)
		assert.Positive(c, edge.Rate)
		assert.Equal(c, edge.Rate, edge.ErrorRate)
		assert.Positive(c, edge.P99)
		assert.Contains(c, fmt.Sprint(system.TopicEdges), " shop pay ")
		assert.Positive(c, system.Routes[0].Rate)
	})
	eventually(t, func(c *assert.CollectT) {
		var rows []string
		for _, s := range ask[struct{ Spans []watch.Span }](c, p, "trace?id="+traces[len(traces)-1], nil).Spans {
			rows = append(rows, fmt.Sprint(s.Depth, " ", s.Service, " ", s.Error))
		}
		assert.Equal(c, []string{"0 orders 402 Declined", "1 payments 402 Declined"}, rows)
	})
	calls := func(query string) []watch.Call {
		return ask[struct{ Calls []watch.Call }](t, p, "calls?"+query, nil).Calls
	}
	require.NotEmpty(t, calls("q=CHARGE&errors=true"))
	for _, call := range calls("q=CHARGE") {
		assert.Equal(t, "payments", call.Service)
	}
	assert.Empty(t, calls("slower=1h"))
}

func TestCalling(t *testing.T) {
	t.Parallel()
	heard := make(chan string, 1)
	p := open(t, patchbaytest.NewServer(t), console.Config{}, echo[sale]("topic:echo"), func(h *core.Host) error {
		many, err := requestmany.New(h, requestmany.Config{})
		if err != nil {
			return err
		}
		_, endless := requestmany.DefineStream[struct{}, int]("topic:count").Add(many, func(_ context.Context, _ struct{}, send func(int) error) (err error) {
			for n := 0; err == nil; n++ {
				err = send(n)
			}
			return err
		})
		_, whoami := h.Add("topic:whoami", func(ctx context.Context, _ *core.Request) (any, error) {
			return core.Meta(ctx, core.MetaAuthorization), nil
		})
		_, news := h.On("topic:news", func(context.Context, *core.Request) error { heard <- "news"; return nil })
		return errors.Join(endless, whoami, news)
	})
	call := func(request object) outcome { return ask[outcome](t, p, "call", request) }

	assert.Equal(t, "{\n  \"cents\": 9007199254740993\n}", call(object{"pattern": "topic:echo", "payload": `{"cents":9007199254740993}`}).Result)
	assert.ErrorContains(t, call(object{"pattern": "topic:echo", "payload": `{"cents":`}).Error, "malformed JSON")
	assert.Equal(t, `"Bearer abc"`, call(object{"pattern": "topic:whoami", "token": "abc"}).Result)
	stream := call(object{"pattern": "topic:count", "stream": requestmany.FormatJSON})
	assert.True(t, stream.Truncated)
	assert.Regexp(t, `(?s)^0\n1\n.*\n19$`, stream.Result)
	assert.Nil(t, call(object{"pattern": "topic:news", "event": true}).Error)
	eventually(t, func(c *assert.CollectT) { assert.Len(c, heard, 1) })

	for path, body := range map[string]string{"call": `{"patern":"topic:echo"}`, "explain": `{"message":"no pattern"}`, "replay": `{}`} {
		assert.Equal(t, http.StatusBadRequest, send(t, http.MethodPost, string(p)+"api/"+path, body).status, path)
	}
	assert.Contains(t, send(t, http.MethodGet, string(p)+"api/durable", "").body, "enable the plugin streaming")
}

func TestDurable(t *testing.T) {
	t.Parallel()
	server, plugin, sold := patchbaytest.NewServer(t), streamingtest.Plugin(streaming.Config{}), streaming.Define[sale]("shop.sold")
	var attempts atomic.Int32
	mailer := server.Host(t, "mailer", plugin, func(h *core.Host) error {
		_, jobs := cron.New(h, cron.Config{})
		_, err := sold.On(h, func(context.Context, sale) error {
			if attempts.Add(1) == 1 {
				return streaming.Permanent(errors.New("no such address"))
			}
			return nil
		})
		return errors.Join(jobs, err, cron.Add(h, "tidy", "@yearly", func(context.Context, time.Time) error { return nil }))
	})
	_, err := sold.Publish(core.WithMeta(t.Context(), "key", "hush-hush"), mailer, sale{5})
	require.NoError(t, err)
	_, err = sold.Publish(t.Context(), mailer, sale{6}, streaming.After(time.Hour), streaming.ID("later"))
	require.NoError(t, err)
	p := open(t, server, console.Config{}, plugin)

	eventually(t, func(c *assert.CollectT) {
		d := ask[struct {
			Subscriptions []streaming.Status
			Jobs, Timers  []object
		}](c, p, "durable", nil)
		require.Equal(c, []int{1, 1, 1}, []int{len(d.Subscriptions), len(d.Jobs), len(d.Timers)})
		assert.EqualValues(c, 1, d.Subscriptions[0].DeadLetters)
		assert.Equal(c, "tidy", d.Jobs[0]["name"])
		assert.Contains(c, d.Jobs[0]["next"], "-01-01T00:00:00")
		assert.Equal(c, "later", d.Timers[0]["id"])
	})
	letters := func(query string) []object {
		return ask[struct{ Letters []object }](t, p, "letters"+query, nil).Letters
	}
	assert.Empty(t, letters("?group=other"))
	dead := letters("")
	require.Len(t, dead, 1)
	assert.Contains(t, dead[0]["reason"], "no such address")
	assert.Contains(t, dead[0]["body"], `"cents": 5`)
	assert.NotContains(t, fmt.Sprint(dead), "hush-hush")

	assert.EqualValues(t, 1, ask[object](t, p, "replay", object{"ids": []any{dead[0]["id"]}})["replayed"])
	eventually(t, func(c *assert.CollectT) { assert.EqualValues(c, 2, attempts.Load()) })
}

func TestServers(t *testing.T) {
	t.Parallel()
	server := patchbaytest.NewServer(t, patchbaytest.NoJetStream(), patchbaytest.Config(`
		accounts { SYS { users [{user: admin, password: secret}] }, APP { users [{user: app, password: secret}] } }
		system_account: SYS
		no_auth_user: app`))
	without := send(t, http.MethodGet, string(open(t, server, console.Config{}))+"api/servers", "")
	assert.NotEqual(t, http.StatusOK, without.status)
	assert.Contains(t, without.body, "system account")

	p := open(t, server, console.Config{System: connect.Config{URL: server.URL(), User: "admin", Password: "secret"}})
	eventually(t, func(c *assert.CollectT) {
		servers := ask[struct{ Servers []object }](c, p, "servers", nil).Servers
		require.Len(c, servers, 1)
		assert.NotContains(c, servers[0], "problem")
		assert.Positive(c, servers[0]["connections"])
	})
}
