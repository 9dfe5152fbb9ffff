package browser

import (
	"context"
	"fmt"
	"log/slog"
	"testing"

	"github.com/go-rod/rod/lib/input"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
)

func TestConsole(t *testing.T) {
	if *chromium == "" {
		t.Skip("it needs -browser; run .ci/console")
	}
	consoleURL, natsURL := startShop(t)
	page := openTab(t, consoleURL).Page
	for _, step := range []struct {
		name string
		run  func(tab, string)
	}{
		{"routes", browseRoutes}, {"explain", explain}, {"call", placeOrder}, {"live calls", followCalls},
		{"durable", replayLetter}, {"servers", seeServers}, {"map", seeMap},
		{"text stays text", showMarkup}, {"a large system", showMany},
	} {
		t.Run(step.name, func(t *testing.T) { step.run(tab{page, t}, natsURL) })
	}
}

func browseRoutes(p tab, _ string) {
	p.see(".node", "orders")
	p.press('2')
	p.see("tbody tr", `↳.*country:DE.*tax-de`)
	p.screenshot("routes")
	p.press('/', 't', 'a', 'x')
	p.see("h2", `^2 of \d+ routes`)
	p.press(input.Escape, 'j', input.Enter)
	p.see(".panel h2", `^topic:tax,cmd:rate$`)
	p.until(`() => document.querySelectorAll('.panel tbody tr').length === 2`)
	p.press(input.Escape)
	p.until(`() => !document.querySelector('.panel') && document.activeElement.matches('.row-link')`)
}

func explain(p tab, _ string) {
	p.open("Explain")
	p.fill("[name=message]", `{"topic":"tax","cmd":"rate","country":"DE"}`)
	p.see("tbody tr", `wins.*country:DE.*tax-de`)
	p.see("tbody tr", `loses.*it fits, but`)
	p.screenshot("explain")
	p.fill("[name=message]", "topic:tax,cmd:rate,country:FR")
	p.see("tbody tr", `loses.*country:DE`)
}

func placeOrder(p tab, _ string) {
	p.open("Routes")
	p.click(".row-link", "cmd:place")
	for name, value := range map[string]string{"sku": "jack", "quantity": "3", "country": "DE", "email": "a@example.com", "card": "declined"} {
		p.fill(`[name="in.`+name+`"]`, value)
	}
	p.press(input.Enter)
	p.see(".outcome", `402 Declined.*payments`)
	p.fill(`[name="in.card"]`, "ok")
	p.press(input.Enter)
	p.see(".outcome pre", `"total": 428`)
	p.screenshot("call")

	p.click(".outcome a", "nested calls")
	p.see(".waterfall", `cmd:place.*country:DE.*cmd:reserve.*cmd:charge`)
	p.see(".calls tbody tr", "cmd:availability")
	p.screenshot("waterfall")
}

func followCalls(p tab, _ string) {
	p.open("Live calls")
	p.click("[name=errors]", "")
	p.until(`() => { const rows = [...document.querySelectorAll('tbody tr')]; return rows.length > 0 && rows.every((r) => r.querySelector('.badge.bad')) }`)
	p.see("tbody tr", `orders.*cmd:charge.*payments.*402 Declined`)
}

func replayLetter(p tab, _ string) {
	p.open("Durable")
	p.see("tbody tr", `stocktaking.*storefront.*\d\d:\d\d`)
	p.click(".row-link", "shop.orders.placed")
	p.see(".panel", `the address does not exist.*nobody@example\.invalid`)
	p.screenshot("durable")
	p.focus(".panel button", "Replay")
	p.press(input.Enter)
	p.see(".notice", "Replayed 1 dead letter")
}

func seeServers(p tab, _ string) {
	p.open("Servers")
	p.see(".card", `Healthy.*Connections`)
	p.screenshot("servers")
}

func seeMap(p tab, _ string) {
	p.open("Map")
	p.see(".edge", `orders → payments.*/s · [\d.]+% err · [\d.]+ .?s`)
	p.see(".edge", `stored messages → mailer`)
	p.see(".node", `tax.*2 replicas`)
	p.screenshot("map")
	p.click(".switch a", "By topic")
	p.see(".edge", `orders → inventory\.berlin`)
	p.screenshot("topics")
}

func connect(t *testing.T, url string) *nats.Conn {
	nc, err := nats.Connect(url)
	require.NoError(t, err)
	t.Cleanup(nc.Close)
	return nc
}

const markup = `<img src=x onerror="document.title='taken'"><b>bold</b>`

func showMarkup(p tab, natsURL string) {
	t := p.t
	host, err := core.New(core.Config{Name: "pranks", Conn: connect(t, natsURL), Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	_, err = host.Add(`topic:pranks,cmd:"<b>bold</b>"`, func(context.Context, *core.Request) (any, error) {
		return nil, core.NewError(418, "Prank", markup).WithDetails(markup)
	}, core.Doc(markup))
	require.NoError(t, err)
	require.NoError(t, host.Start(t.Context()))

	p.open("Routes")
	p.click(".row-link", "<b>bold</b>")
	p.see(".panel p", "<img src=x")
	p.click(".panel button", "^Call$")
	p.see(".outcome", "418 Prank.*<img src=x")
	p.until(`() => !document.querySelector('main img, main b') && document.title !== 'taken'`)

	require.NoError(t, host.Stop(t.Context()))
	p.see(".panel", "No replica of pranks")
	p.open("Map")
	p.see(".node.down", "pranks.*Down since")
	p.screenshot("down")
}

// showMany answers discovery for 200 services with 25 routes each, as NATS micro services would.
func showMany(p tab, natsURL string) {
	nc := connect(p.t, natsURL)
	var endpoints [200]string
	for i := range endpoints {
		for j := range 25 {
			labels := fmt.Sprintf(`{"patchbay.pattern":"topic:area%d,cmd:do%d","patchbay.kind":"action"}`, i, j)
			endpoints[i] += fmt.Sprintf(`,{"subject":"area%d","metadata":%s}`, i, labels)
		}
	}
	for _, subject := range []string{"$SRV.STATS", "$SRV.INFO"} {
		_, err := nc.Subscribe(subject, func(msg *nats.Msg) {
			for i, list := range endpoints {
				_ = msg.Respond(fmt.Appendf(nil, `{"name":"service%d","id":"ID%d","version":"1.0.0","endpoints":[%s]}`, i, i, list[1:]))
			}
		})
		require.NoError(p.t, err)
	}
	p.open("Map")
	p.see(".node", "service199")
	p.screenshot("many")
	p.open("Routes")
	p.see("h2", `^5,0\d\d routes`)
	rows, err := p.Eval(`() => document.querySelectorAll('.row-link').length`)
	require.NoError(p.t, err)
	assert.Equal(p.t, 200, rows.Value.Int(), "only a page of rows is drawn")
	took, err := p.Eval(`() => { const start = performance.now(); dispatchEvent(new Event('hashchange')); document.body.offsetHeight; return performance.now() - start }`)
	require.NoError(p.t, err)
	p.t.Logf("redrawing the routes took %.0f ms", took.Value.Num())
	p.fill(".search", "area199 do24")
	p.see("h2", `^1 of 5,0\d\d routes`)
}
