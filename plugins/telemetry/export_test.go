package telemetry_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	metricsservice "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	traceservice "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/telemetry"
)

// collector is an OTLP receiver on loopback.
type collector struct {
	mu        sync.Mutex
	resources string
	spans     []*tracepb.Span
	processed []*metricspb.Histogram
}

type (
	traceReceiver struct {
		traceservice.UnimplementedTraceServiceServer
		*collector
	}
	metricReceiver struct {
		metricsservice.UnimplementedMetricsServiceServer
		*collector
	}
)

func (c traceReceiver) Export(_ context.Context, req *traceservice.ExportTraceServiceRequest) (*traceservice.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range req.ResourceSpans {
		c.resources += resource.Resource.String()
		c.spans = append(c.spans, resource.ScopeSpans[0].Spans...)
	}
	return &traceservice.ExportTraceServiceResponse{}, nil
}

func (c metricReceiver) Export(_ context.Context, req *metricsservice.ExportMetricsServiceRequest) (*metricsservice.ExportMetricsServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, scope := range req.ResourceMetrics[0].ScopeMetrics {
		for _, m := range scope.Metrics {
			if m.Name == "messaging.process.duration" {
				c.processed = append(c.processed, m.GetHistogram())
			}
		}
	}
	return &metricsservice.ExportMetricsServiceResponse{}, nil
}

func (c *collector) counts() (counts []uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, h := range c.processed {
		counts = append(counts, h.DataPoints[0].Count)
	}
	return counts
}

func collectHTTP(t *testing.T) *collector {
	c := &collector{}
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path == "/v1/traces" {
			var req traceservice.ExportTraceServiceRequest
			assert.NoError(t, proto.Unmarshal(body, &req))
			_, _ = traceReceiver{collector: c}.Export(r.Context(), &req)
		} else {
			var req metricsservice.ExportMetricsServiceRequest
			assert.NoError(t, proto.Unmarshal(body, &req))
			_, _ = metricReceiver{collector: c}.Export(r.Context(), &req)
		}
	}))
	t.Cleanup(server.Close)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.URL)
	return c
}

func collectGRPC(t *testing.T) *collector {
	c, server := &collector{}, grpc.NewServer()
	traceservice.RegisterTraceServiceServer(server, traceReceiver{collector: c})
	metricsservice.RegisterMetricsServiceServer(server, metricReceiver{collector: c})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://"+listener.Addr().String())
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
	return c
}

// run makes calls on a host, stops it, and returns how many of them were sampled.
func run(t *testing.T, calls int, opts ...core.CallOption) (sampled int) {
	h := patchbaytest.Host(t, plugin(telemetry.Config{}), route("topic:a", tellTrace))
	for range calls {
		var got seen
		require.NoError(t, h.Act(t.Context(), "topic:a", nil, &got, opts...))
		if got.Sampled {
			sampled++
		}
	}
	require.NoError(t, h.Stop(t.Context()))
	return sampled
}

func TestExportsOTLPByTheStandardVariables(t *testing.T) {
	for name, collect := range map[string]func(*testing.T) *collector{"http": collectHTTP, "grpc": collectGRPC} {
		t.Run(name, func(t *testing.T) {
			c := collect(t)
			t.Setenv("OTEL_SERVICE_NAME", "renamed")
			run(t, 3)
			assert.Equal(t, []uint64{3}, c.counts())
			assert.Len(t, c.spans, 6)
			assert.Contains(t, c.resources, "renamed")
		})
	}
}

func TestExportsNothingUnlessAsked(t *testing.T) {
	assert.Zero(t, run(t, 1))
	for name, value := range map[string]string{"OTEL_SDK_DISABLED": "true", "OTEL_TRACES_EXPORTER": "none"} {
		t.Run(name, func(t *testing.T) {
			c := collectHTTP(t)
			t.Setenv(name, value)
			run(t, 1)
			assert.Equal(t, name == "OTEL_SDK_DISABLED", len(c.counts()) == 0)
			assert.Empty(t, c.spans)
		})
	}
}

func TestSamplerVariables(t *testing.T) {
	c := collectHTTP(t)
	t.Setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
	t.Setenv("OTEL_TRACES_SAMPLER_ARG", "0.25")
	n := run(t, 2000)
	assert.InDelta(t, 500, n, 150) // over seven standard deviations
	assert.Len(t, c.counts(), 1)
	assert.Len(t, c.spans, 2*n)
	assert.Equal(t, 5, run(t, 5, core.Header("traceparent", sampled)))
	assert.Zero(t, run(t, 5, core.Header("traceparent", unsampled)))
	t.Setenv("OTEL_TRACES_SAMPLER", "traceidratio")
	n += run(t, 500) + 5
	assert.Len(t, c.spans, 2*n, "both sides judge the same trace ID")
	t.Setenv("OTEL_TRACES_SAMPLER", "always_on")
	assert.Equal(t, 5, run(t, 5, core.Header("traceparent", unsampled)))
}

func TestDeltaTemporality(t *testing.T) {
	c := collectHTTP(t)
	t.Setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta")
	t.Setenv("OTEL_METRIC_EXPORT_INTERVAL", "20")
	t.Setenv("OTEL_METRIC_EXPORT_TIMEOUT", "10000")
	h := patchbaytest.Host(t, plugin(telemetry.Config{}), route("topic:a", nothing))
	for i := range 2 {
		require.NoError(t, h.Act(t.Context(), "topic:a", nil, nil))
		require.Eventually(t, func() bool { return len(c.counts()) > i }, patience, tick)
	}
	require.NoError(t, h.Stop(t.Context()))
	assert.Equal(t, []uint64{1, 1}, c.counts())
	assert.Equal(t, metricspb.AggregationTemporality_AGGREGATION_TEMPORALITY_DELTA, c.processed[0].AggregationTemporality)
}

func TestUnsupportedExportIsRefused(t *testing.T) {
	for name, value := range map[string]string{"OTEL_TRACES_EXPORTER": "zipkin", "OTEL_EXPORTER_OTLP_PROTOCOL": "thrift"} {
		t.Run(name, func(t *testing.T) {
			collectHTTP(t)
			t.Setenv(name, value)
			h, err := core.New(core.Config{})
			require.NoError(t, err)
			require.NoError(t, plugin(telemetry.Config{})(h))
			err = h.Start(t.Context())
			assert.ErrorContains(t, err, name)
			assert.ErrorContains(t, err, value)
		})
	}
}

func TestUsesTheGlobalProvider(t *testing.T) {
	// A global provider cannot be taken back, so this runs in a process of its own.
	const inChild = "TELEMETRY_TEST_CHILD"
	if os.Getenv(inChild) == "" {
		t.Setenv(inChild, "1")
		output, err := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$").CombinedOutput()
		require.NoError(t, err, "%s", output)
		return
	}
	r, c := newRecorder(), collectHTTP(t)
	otel.SetTracerProvider(r.provider)
	run(t, 1)
	assert.Len(t, r.Ended(), 2)
	assert.Equal(t, []uint64{1}, c.counts())
	assert.Empty(t, c.spans)
}
