package telemetry_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/telemetry"
)

// servedCalls returns the served calls by the counter and by the histogram.
func servedCalls(t *testing.T, reader sdkmetric.Reader) (counted [2]int) {
	var collected metricdata.ResourceMetrics
	assert.NoError(t, reader.Collect(t.Context(), &collected))
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			switch m.Name {
			case "messaging.client.consumed.messages":
				for _, point := range m.Data.(metricdata.Sum[int64]).DataPoints {
					counted[0] += int(point.Value)
				}
			case "messaging.process.duration":
				for _, point := range m.Data.(metricdata.Histogram[float64]).DataPoints {
					counted[1] += int(point.Count)
				}
			}
		}
	}
	return counted
}

func TestAnApplicationsReaderSeesEachCallOnceAcrossAReload(t *testing.T) {
	for _, temporality := range []metricdata.Temporality{metricdata.CumulativeTemporality, metricdata.DeltaTemporality} {
		for _, counts := range []*telemetry.Counts{nil, telemetry.NewCounts()} {
			opts := []sdkmetric.ManualReaderOption{
				sdkmetric.WithTemporalitySelector(func(sdkmetric.InstrumentKind) metricdata.Temporality { return temporality }),
			}
			if counts != nil {
				opts = append(opts, sdkmetric.WithProducer(counts.Producer(temporality)))
			}
			reader := sdkmetric.NewManualReader(opts...)
			cfg := telemetry.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), Counts: counts}
			old := patchbaytest.Host(t, plugin(cfg), route("topic:a", nothing))
			require.NoError(t, old.Act(t.Context(), "topic:a", nil, nil))
			assert.Equal(t, [2]int{1, 1}, servedCalls(t, reader))

			next := patchbaytest.Host(t, plugin(cfg), route("topic:a", nothing))
			require.NoError(t, old.Act(t.Context(), "topic:a", nil, nil))
			require.NoError(t, old.Stop(t.Context()))
			require.NoError(t, next.Act(t.Context(), "topic:a", nil, nil))
			want := 3
			if temporality == metricdata.DeltaTemporality {
				want = 2
			}
			assert.Equal(t, [2]int{want, want}, servedCalls(t, reader))
		}
	}
}

func TestCountersAdvanceWhenViewsDropTheRouteMetrics(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	drop := sdkmetric.NewView(sdkmetric.Instrument{Name: "patchbay.*"}, sdkmetric.Stream{Aggregation: sdkmetric.AggregationDrop{}})
	h := patchbaytest.Host(t, route("topic:a", nothing),
		plugin(telemetry.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader), sdkmetric.WithView(drop))}))
	require.NoError(t, h.Act(t.Context(), "topic:a", nil, nil))
	require.Eventually(t, func() bool { return servedCalls(t, reader) == [2]int{1, 1} }, 30*time.Second, 20*time.Millisecond)
}

func TestFailuresDoNotRunBackwardsAtAReload(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	cfg := telemetry.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))}
	for range 2 {
		h := patchbaytest.Host(t, plugin(cfg), route("topic:a", func(context.Context, *core.Request) (any, error) { return nil, core.ErrInvalid }))
		require.Error(t, h.Act(t.Context(), "topic:a", nil, nil))
		require.NoError(t, h.Stop(t.Context()))
	}
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	var failures int64
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if m.Name == "patchbay.route.failures" {
			failures = m.Data.(metricdata.Sum[int64]).DataPoints[0].Value
		}
	}
	assert.EqualValues(t, 2, failures)
}

func TestASharedSamplerKeepsItsRatio(t *testing.T) {
	const calls = 4000
	spans, sampler := tracetest.NewSpanRecorder(), sdktrace.ParentBased(sdktrace.TraceIDRatioBased(0.5))
	provider := sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler), sdktrace.WithSpanProcessor(spans))
	h := patchbaytest.Host(t, plugin(telemetry.Config{TracerProvider: provider, Sampler: sampler}), route("topic:a", nothing))
	for range calls {
		require.NoError(t, h.Act(t.Context(), "topic:a", nil, nil))
	}
	require.NoError(t, h.Stop(t.Context()))
	roots := 0
	for _, span := range spans.Ended() {
		if !span.Parent().IsValid() {
			roots++
		}
	}
	// That is 12 standard deviations. Two independent decisions would keep a quarter.
	assert.InDelta(t, calls/2, roots, 400)
	assert.Len(t, spans.Ended(), 2*roots)
}
