package tap_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/tap"
)

const (
	rate  = "topic:tax,cmd:rate"
	place = "topic:orders,cmd:place"
)

func fail(context.Context, *core.Request) (any, error) { return nil, errors.New("card 4242 declined") }

func TestNestedCallsFormATree(t *testing.T) {
	s := newServer(t)
	const price = "topic:orders,cmd:price"
	tax, web := s.Host(t, "tax", action(rate, echo)), s.Host(t, "web")
	orders := s.Host(t, "orders", calls(place, price), calls(price, rate))
	w := open(t, s.Host(t, "operator"), tap.Filter{}, tax, orders, web)
	require.NoError(t, web.Act(t.Context(), place, nil, nil))

	top, middle, leaf := w.callTo(place), w.callTo(price), w.callTo(rate)
	assert.Len(t, w.Calls, 3)
	assert.Equal(t, []string{"web", "orders", orders.ID(), "", top.ID}, []string{top.Caller, top.Service, top.Instance, top.Parent, top.Root})
	assert.Equal(t, []string{"orders", "orders", top.ID, top.ID}, []string{middle.Caller, middle.Service, middle.Parent, middle.Root})
	assert.Equal(t, []string{"orders", price, tax.ID(), middle.ID, top.ID}, []string{leaf.Caller, leaf.CallerRoute, leaf.Instance, leaf.Parent, leaf.Trace})
	assert.Equal(t, []bool{false, true, false}, []bool{top.Local, middle.Local, leaf.Local})
	assert.True(t, top.Whole && top.Took > middle.Took && middle.Took > leaf.Took && leaf.Took > leaf.Handler)
	assert.WithinDuration(t, time.Now(), top.Start, patience)
	for _, e := range [][2]string{{"web", place}, {"orders", price}, {"orders", rate}} {
		assert.EqualValues(t, 1, w.edge(e[0], e[1]).Calls, e)
	}
}

func TestEachDeliveryOfAnEventIsACall(t *testing.T) {
	s := newServer(t)
	const placed = "topic:news,cmd:placed"
	tax, web, audit := s.Host(t, "tax", action(rate, echo)), s.Host(t, "web"), s.Host(t, "audit", listener("topic:news", fail))
	mail := s.Host(t, "mail", func(h *core.Host) error {
		return listener(placed, func(ctx context.Context, _ *core.Request) (any, error) { return nil, h.Act(ctx, rate, nil, nil) })(h)
	})
	w := open(t, web, tap.Filter{}, tax, web, audit, mail)
	require.NoError(t, web.Publish(t.Context(), placed+",card:4242", nil))

	sent := w.await(func(c tap.Call) bool { return c.Publish })
	mailed, audited := w.await(func(c tap.Call) bool { return c.Service == "mail" }), w.callTo("topic:news")
	assert.Equal(t, placed, sent.Route, "the act's other fields are payload")
	assert.Equal(t, []string{"event", "web", sent.ID, sent.ID}, []string{mailed.Kind, mailed.Caller, mailed.Parent, audited.Parent})
	assert.Equal(t, mailed.ID, w.callTo(rate).Parent)
	assert.EqualValues(t, 1, w.edge("web", "topic:news").Errors)
}

func TestRelaysAndPlainClients(t *testing.T) {
	s := newServer(t)
	const german = rate + ",country:DE"
	tax, de := s.Host(t, "tax", action(rate, echo)), s.Host(t, "tax-de", action(german, echo))
	w := open(t, s.Host(t, "operator"), tap.Filter{Pattern: "topic:tax"}, tax, de)
	const trace, n = "0af7651916cd43dd8448eb211c80319c", 40 // NATS picks either host
	nc := s.Connect(t)
	for range n {
		header := nats.Header{"traceparent": {"00-" + trace + "-b7ad6b7169203331-01"}, "Patchbay-Mark": {"not a mark"}}
		_, err := nc.RequestMsg(&nats.Msg{Subject: "tax", Header: header, Data: []byte(`{"cmd":"rate","country":"DE"}`)}, patience)
		require.NoError(t, err)
	}
	w.until(func() bool { return len(w.Calls) >= n })
	relayed := w.await(func(c tap.Call) bool { return c.Via != "" })
	assert.Equal(t, []string{"", "tax", german, de.ID(), trace}, []string{relayed.Caller, relayed.Via, relayed.Route, relayed.Instance, relayed.Trace})
	assert.Len(t, w.Calls, n)
	assert.EqualValues(t, n, w.edge("", german).Calls)
}

func TestFailuresAndRefusals(t *testing.T) {
	s := newServer(t)
	const slow, broken, gone = "topic:tax,cmd:slow", "topic:tax,cmd:broken", "topic:tax,cmd:gone"
	entered, release := make(chan struct{}), make(chan struct{})
	defer close(release)
	tax := s.Host(t, "tax", action(broken, fail), action(slow, func(context.Context, *core.Request) (any, error) {
		close(entered)
		<-release
		return nil, nil
	}, core.Limit(core.Limits{Concurrency: 1, Queue: -1})))
	require.NoError(t, s.Host(t, "old", action(gone, echo)).Stop(t.Context()))
	web, orders := s.Host(t, "web"), s.Host(t, "orders", calls(place, broken))
	learn(t, web, slow)
	w := open(t, web, tap.Filter{Errors: true}, tax, web, orders)

	ctx, cancel := context.WithCancel(t.Context())
	var waiting sync.WaitGroup
	waiting.Go(func() { assert.Error(t, web.Act(ctx, slow, nil, nil)) })
	<-entered
	for _, pattern := range []string{slow, gone, place, "topic:tax,cmd:unknown", "topic:nobody,cmd:home"} {
		require.Error(t, web.Act(t.Context(), pattern, nil, nil))
	}
	cancel()
	waiting.Wait()
	w.until(func() bool { return len(w.Calls) >= 7 })

	var got []string
	for _, c := range w.Calls {
		got = append(got, c.Route+" "+c.Error.Name)
	}
	assert.ElementsMatch(t, []string{
		slow + " Overloaded", slow + " Canceled", gone + " Unavailable", place + " HandlerError", broken + " HandlerError",
		"topic:tax,cmd:unknown NotFound", "topic:nobody,cmd:home Unavailable",
	}, got)
	assert.Equal(t, &tap.Failure{Code: 500, Name: "HandlerError", Origin: "tax"}, w.callTo(place).Error)
	assert.True(t, w.callTo(gone).Error.Refused)
	assert.Contains(t, w.callTo(gone).Error.Message, "is down")
	assert.Equal(t, "old", w.edge("web", gone).Service)
	assert.EqualValues(t, 2, w.edge("web", slow).Errors)
	assert.EqualValues(t, 1, w.edge("web", "topic:nobody,cmd:home").Errors)
}

func TestFilters(t *testing.T) {
	s := newServer(t)
	const slow, europe = "topic:tax,cmd:slow", "topic:zone.eu,cmd:get"
	tax := s.Host(t, "tax", action(rate, echo), action("topic:zone.*", echo), action(slow, func(context.Context, *core.Request) (any, error) {
		time.Sleep(2 * time.Second)
		return nil, nil
	}))
	web, orders := s.Host(t, "web"), s.Host(t, "orders", action(place, echo))
	want := map[tap.Filter]string{
		{Pattern: rate}: rate, {Pattern: "topic:zone.>"}: "topic:zone.*", {Pattern: europe}: "topic:zone.*",
		{Service: "orders"}: place, {Slower: 2 * time.Second}: slow, {Pattern: "topic:tax,cmd:/^sl/"}: slow,
	}
	watches := map[tap.Filter]*watch{}
	for f := range want {
		watches[f] = open(t, web, f, tax, web, orders)
	}
	for _, pattern := range []string{rate, europe, place, slow} {
		require.NoError(t, web.Act(t.Context(), pattern, nil, nil))
	}
	watches[tap.Filter{Slower: 2 * time.Second}].callTo(slow) // the last, so that the others have had their time
	for f, w := range watches {
		assert.NotEmpty(t, w.callTo(want[f]).Instance, f)
		assert.Len(t, w.Calls, 1, f)
	}
}

func TestFiguresAreExactUnderSampling(t *testing.T) {
	s := newServer(t)
	const workers, each, broken = 8, 1000, "topic:tax,cmd:broken"
	tax, web := s.Host(t, "tax", action(rate, echo), action(broken, fail)), s.Host(t, "web")
	orders := s.Host(t, "orders", calls(place, rate))
	learn(t, web, rate)
	w := open(t, s.Host(t, "operator"), tap.Filter{}, tax, web, orders)
	var load sync.WaitGroup
	for range workers {
		load.Go(func() {
			for range each {
				assert.NoError(t, web.Act(t.Context(), place, nil, nil))
			}
			assert.Error(t, web.Act(t.Context(), broken, nil, nil))
		})
	}
	load.Wait()
	const total = workers * (2*each + 1)
	w.until(func() bool { return int64(len(w.Calls))+w.Skipped >= total })

	assert.EqualValues(t, total, int64(len(w.Calls))+w.Skipped)
	assert.Positive(t, w.Skipped)
	assert.Zero(t, w.Lost)
	assert.EqualValues(t, workers*each, w.edge("web", place).Calls)
	assert.EqualValues(t, workers*each, w.edge("orders", rate).Calls)
	assert.Positive(t, w.edge("orders", rate).Latency.Quantile(0.99))
	shown := map[string]int{}
	for _, c := range w.Calls {
		shown[c.Route]++
	}
	assert.Equal(t, workers, shown[broken], "rare failures are not sampled away")
	assert.Equal(t, shown[place], shown[rate], "trees are sampled whole")
}

func TestCallsAreUnchanged(t *testing.T) {
	s := newServer(t)
	tax, web := s.Host(t, "tax", action(rate, func(ctx context.Context, req *core.Request) (any, error) {
		return []any{len(req.Body), req.Header, core.AllMeta(ctx)}, nil
	})), s.Host(t, "web")
	learn(t, web, rate)
	act := func(size int) (reply string, err error) {
		var raw core.Raw
		err = web.Act(core.WithMeta(t.Context(), "tenant", "acme"), rate, map[string]string{"pad": strings.Repeat("x", size)}, &raw)
		return string(raw), err
	}
	largest := 1<<20 - 128
	for _, err := act(largest); err != nil; _, err = act(largest) {
		require.ErrorIs(t, err, core.ErrTooLarge)
		largest--
	}
	small, _ := act(1)
	large, _ := act(largest)

	w := open(t, web, tap.Filter{}, tax, web)
	for size, want := range map[int]string{1: small, largest: large} {
		got, err := act(size)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	assert.EqualValues(t, 1, w.edge("web", rate).Calls)
	assert.EqualValues(t, 1, w.edge("", rate).Calls, "the largest has no room to name its caller")
}

func TestBodiesNeedBothSidesAndNeverHoldTokens(t *testing.T) {
	s := newServer(t)
	const broken, token = "topic:tax,cmd:broken", "s3cr3t-t0k3n"
	tax := patchbaytest.Start(t, core.Config{Name: "tax", Conn: s.Connect(t), TapBodies: true}, action(rate, echo), action(broken, fail))
	orders, web := s.Host(t, "orders", action(place, fail)), s.Host(t, "web")
	asking, silent := open(t, web, tap.Filter{Bodies: true}, tax, orders, web), open(t, web, tap.Filter{}, tax, orders, web)
	guessing := open(t, web, tap.Filter{Pattern: "topic:*,card:4242"}, tax, orders, web)

	ctx := core.WithMeta(t.Context(), core.MetaAuthorization, "Bearer "+token)
	payload := core.Raw(`{"card":4242,"note":"` + token + `","newPassword":"x"}`)
	require.Error(t, web.Act(ctx, place, payload, nil))
	require.Error(t, web.Act(ctx, broken, nil, nil))
	require.NoError(t, web.Act(ctx, rate, payload, nil))

	shown := asking.callTo(rate)
	assert.Contains(t, shown.Request, `"card":4242,"note":"***","newPassword":"***"}`)
	assert.Equal(t, shown.Request, shown.Reply)
	assert.Equal(t, "card 4242 declined", asking.callTo(broken).Error.Message)
	assert.Empty(t, asking.callTo(place).Request+asking.callTo(place).Error.Message)
	assert.Empty(t, silent.callTo(rate).Request+silent.callTo(broken).Error.Message)
	guessing.callTo(rate)
	assert.Len(t, guessing.Calls, 1, "a pattern does not search payloads where bodies are not allowed")
}

func TestBadFiltersAreRefused(t *testing.T) {
	h := newServer(t).Host(t, "operator")
	for _, f := range []tap.Filter{{Pattern: "cmd:add"}, {Pattern: "topic:a b"}, {Service: "a.b"}, {Slower: -1}} {
		_, err := tap.Open(t.Context(), h, f)
		require.ErrorIs(t, err, core.ErrInvalid, f)
	}
	_, err := tap.Open(t.Context(), patchbaytest.Start(t, core.Config{}), tap.Filter{})
	require.ErrorContains(t, err, "needs a host with a connection")
}
