package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/plugins/streaming/streamingtest"
	"github.com/patchbay-go/patchbay/plugins/telemetry"
)

const (
	sent     = "messaging_client_sent_messages_total"
	consumed = "messaging_client_consumed_messages_total"
)

func TestEveryCallIsCounted(t *testing.T) {
	server := patchbaytest.NewServer(t)
	service := server.Host(t, "math", plugin(telemetry.Config{}), route("topic:math,cmd:add", nothing),
		route("topic:math,cmd:slow", func(context.Context, *core.Request) (any, error) { return <-time.After(6 * time.Millisecond), nil }))
	caller := server.Host(t, "caller", plugin(telemetry.Config{}))
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for range 50 {
				assert.NoError(t, caller.Act(t.Context(), "topic:math,cmd:add", nil, nil))
			}
		})
	}
	callers.Wait()
	require.NoError(t, caller.Act(t.Context(), "topic:math,cmd:slow", nil, nil))
	require.ErrorIs(t, caller.Act(t.Context(), "topic:math,cmd:none", nil, nil), core.ErrNotFound)

	const add = `patchbay_pattern="topic:math,cmd:add"`
	assert.Equal(t, []string{"400"}, samples(t, caller, sent, add, `messaging_operation_name="act"`, `messaging_system="nats"`))
	assert.Equal(t, []string{"400"}, samples(t, caller, "messaging_client_operation_duration_seconds_count", add))
	assert.Equal(t, []string{"1"}, samples(t, caller, sent, `error_type="NotFound"`))
	assert.Equal(t, []string{"400"}, samples(t, service, consumed, add, `messaging_consumer_group_name="patchbay"`))
	assert.Equal(t, []string{"0"}, samples(t, service, "messaging_process_duration_seconds_bucket", "cmd:slow", `le="0.005"`))
	assert.Equal(t, []string{"1"}, samples(t, service, "messaging_process_duration_seconds_bucket", "cmd:slow", `le="+Inf"`))
	assert.Len(t, samples(t, service, "target_info", `service_name="math"`), 1)
}

func TestLabelsStayBounded(t *testing.T) {
	var n atomic.Int64
	h := patchbaytest.Host(t, plugin(telemetry.Config{MaxPatterns: 5, Topics: []string{"shop.*.orders"}}),
		route("topic:user.*", nothing), route("topic:fail", func(context.Context, *core.Request) (any, error) {
			return nil, core.NewError(400, fmt.Sprint("Name", n.Add(1)), "failed")
		}))
	for i := range 2000 {
		require.NoError(t, h.Act(t.Context(), fmt.Sprintf("topic:user.%d,cmd:get,id:%d", i, i), nil, nil))
	}
	require.Error(t, h.Act(t.Context(), "topic:shop.7.orders", nil, nil))
	for i := range 100 {
		require.Error(t, h.Act(t.Context(), "topic:fail", nil, nil))
		require.Error(t, h.Act(t.Context(), "", map[string]string{"topic": fmt.Sprint("t", i)}, nil))
	}
	assert.Equal(t, []string{"2000"}, samples(t, h, sent, `patchbay_pattern="topic:user.>,cmd:get,id:*"`))
	assert.Equal(t, []string{"2000"}, samples(t, h, consumed, `patchbay_pattern="topic:user.*"`))
	assert.Equal(t, []string{"1"}, samples(t, h, sent, `messaging_destination_template="shop.*.orders"`))
	assert.Equal(t, []string{"98"}, samples(t, h, sent, `patchbay_pattern="_OTHER"`))
	assert.Len(t, samples(t, h, consumed, "topic:fail"), 17)
	assert.Equal(t, []string{"84"}, samples(t, h, consumed, `error_type="_OTHER"`))
}

func TestWaitingAndRefusedCallsShow(t *testing.T) {
	release := make(chan struct{})
	defer close(release)
	h := patchbaytest.Host(t, plugin(telemetry.Config{}),
		route("topic:a", func(context.Context, *core.Request) (any, error) { return <-release, nil }, core.Limit(core.Limits{Concurrency: 1, Queue: 1})))
	require.NoError(t, h.Publish(t.Context(), "topic:a", nil))
	require.NoError(t, h.Publish(t.Context(), "topic:a", nil))
	require.ErrorIs(t, h.Act(t.Context(), "topic:a", nil, nil), core.ErrOverloaded)
	assert.Equal(t, []string{"2"}, samples(t, h, "patchbay_route_active"))
	assert.Equal(t, []string{"1"}, samples(t, h, "patchbay_route_failures_total"))
}

func TestTheApplicationsMeterProviderGetsTheCalls(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	h := patchbaytest.Host(t, plugin(telemetry.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))}), route("topic:a", nothing))
	for range 3 {
		require.NoError(t, h.Act(t.Context(), "topic:a", nil, nil))
	}
	require.NoError(t, h.Stop(t.Context())) // an application flushes after that
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	got := map[string]int64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			got[m.Name] = data.DataPoints[0].Value
		case metricdata.Histogram[float64]:
			got[m.Name] = int64(data.DataPoints[0].Count)
		}
	}
	assert.Equal(t, map[string]int64{
		"messaging.client.sent.messages": 3, "messaging.client.operation.duration": 3,
		"messaging.client.consumed.messages": 3, "messaging.process.duration": 3, "patchbay.route.failures": 0,
	}, got)
	assert.Equal(t, []string{"3"}, samples(t, h, sent))
}

func TestProbes(t *testing.T) {
	var broken atomic.Bool
	server, entered, release := patchbaytest.NewServer(t, patchbaytest.NoJetStream()), make(chan struct{}), make(chan struct{})
	h := server.Host(t, "service", plugin(telemetry.Config{Listen: "127.0.0.1:0"}), route("topic:a", func(context.Context, *core.Request) (any, error) {
		close(entered)
		return <-release, nil
	}))
	h.AddCheck("database", func(context.Context) error {
		if broken.Load() {
			return errors.New("no answer")
		}
		return nil
	})
	tel, _ := telemetry.From(h)
	expect := func(path string, status int, text string) {
		t.Helper()
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			reply, err := http.Get("http://" + tel.Addr().String() + path)
			require.NoError(t, err)
			defer reply.Body.Close()
			body, _ := io.ReadAll(reply.Body)
			assert.Equal(t, status, reply.StatusCode)
			assert.Contains(t, string(body), text)
		}, patience, tick)
	}
	expect("/readyz", 200, `{"name":"database","ok":true}`)
	expect("/metrics", 200, "go_goroutines")
	broken.Store(true)
	expect("/readyz", 503, `{"name":"database","ok":false,"error":"no answer"}`)
	broken.Store(false)

	server.Stop()
	expect("/readyz", 503, `"name":"nats","ok":false`)
	expect("/healthz", 200, `"ok":true`)
	server.Restart()
	expect("/readyz", 200, "")

	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, h.Act(t.Context(), "topic:a", nil, nil)) })
	<-entered
	running.Go(func() { assert.NoError(t, h.Stop(t.Context())) })
	expect("/readyz", 503, "draining")
	expect("/healthz", 200, "")
	close(release)
	running.Wait()

	h.Conn().Close()
	status, body := get(t, h, "/healthz")
	assert.Equal(t, 503, status)
	assert.Contains(t, body, "has stopped")
	assert.Contains(t, body, "closed for good")
}

func TestBadSettingsAreRefused(t *testing.T) {
	for text, cfg := range map[string]telemetry.Config{
		"listen": {Listen: "9464"}, "invalid port": {Listen: "127.0.0.1:99999"},
		"topics": {Topics: []string{"a..b"}}, "max_patterns": {MaxPatterns: -1},
	} {
		h, err := core.New(core.Config{})
		require.NoError(t, err)
		_, err = telemetry.New(h, cfg)
		assert.ErrorContains(t, err, text)
	}

	first, _ := telemetry.From(patchbaytest.Host(t, plugin(telemetry.Config{Listen: "127.0.0.1:0"})))
	h, err := core.New(core.Config{})
	require.NoError(t, err)
	require.NoError(t, plugin(telemetry.Config{Listen: first.Addr().String()})(h))
	assert.ErrorContains(t, h.Start(t.Context()), "set listen to another address")
}

func TestLagAndDeadLettersAreGauges(t *testing.T) {
	t.Parallel()
	h, event := streamingtest.Host(t, plugin(telemetry.Config{})), streaming.Define[int]("orders")
	o := streaming.Subscription{Group: "billing", AckWait: 200 * time.Millisecond, MaxAttempts: 2, Backoff: time.Hour}
	_, err := event.Subscribe(t.Context(), h, o, func(_ context.Context, n int) error {
		return []error{streaming.ErrParse, errors.New("later")}[min(n, 1)]
	})
	require.NoError(t, err)
	for n := range 3 {
		_, err := event.Publish(t.Context(), h, n)
		require.NoError(t, err)
	}
	const group = `messaging_consumer_group_name="billing"`
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.Equal(c, []string{"2"}, samples(t, h, "patchbay_durable_lag", group))
		assert.Equal(c, []string{"1"}, samples(t, h, "patchbay_durable_dead_letters", group))
	}, time.Minute, 50*time.Millisecond)
}
