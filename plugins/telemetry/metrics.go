package telemetry

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/sdk/instrumentation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/semconv/v1.44.0/messagingconv"
)

// convention is a metric of the messaging conventions.
type convention interface {
	Name() string
	Unit() string
	Description() string
}

var conventions = [...]struct{ messages, duration convention }{
	calling: {messagingconv.ClientSentMessages{}, messagingconv.ClientOperationDuration{}},
	serving: {messagingconv.ClientConsumedMessages{}, messagingconv.ProcessDuration{}},
}

func boundsInSeconds() []float64 {
	seconds := make([]float64, len(bounds))
	for i, bound := range bounds {
		seconds[i] = bound.Seconds()
	}
	return seconds
}

// instruments record into the application's provider, whose views and exemplars need each call.
type instruments struct {
	messages metric.Int64Counter
	duration metric.Float64Histogram
}

func newInstruments(meter metric.Meter, r role) (*instruments, error) {
	m, d := conventions[r].messages, conventions[r].duration
	messages, messagesErr := meter.Int64Counter(m.Name(), metric.WithUnit(m.Unit()), metric.WithDescription(m.Description()))
	duration, durationErr := meter.Float64Histogram(d.Name(), metric.WithUnit(d.Unit()), metric.WithDescription(d.Description()),
		metric.WithExplicitBucketBoundaries(boundsInSeconds()...))
	return &instruments{messages, duration}, errors.Join(messagesErr, durationErr)
}

func meterOf(provider metric.MeterProvider) metric.Meter {
	return provider.Meter(scopeName, metric.WithSchemaURL(semconv.SchemaURL))
}

// watchRoutes reports what only the host knows: middleware never sees a call that waits or is turned away.
func (t *Telemetry) watchRoutes(provider metric.MeterProvider) (metric.Registration, error) {
	meter := meterOf(provider)
	active, activeErr := meter.Int64ObservableUpDownCounter("patchbay.route.active",
		metric.WithUnit("{call}"), metric.WithDescription("Calls that are running or queued."))
	failed, failedErr := meter.Int64ObservableCounter("patchbay.route.failures",
		metric.WithUnit("{call}"), metric.WithDescription("Calls that failed, including those refused as overloaded or expired."))
	if err := errors.Join(activeErr, failedErr); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		for _, route := range t.host.Routes() {
			stats, with := route.Stats(), metric.WithAttributes(t.seriesOfRoute(route).label.attributes()...)
			observer.ObserveInt64(active, int64(stats.Active), with)
			observer.ObserveInt64(failed, stats.Errors, with)
		}
		return nil
	}, active, failed)
}

// producer hands the plugin's counts to one of its own readers.
type producer struct {
	sides       [2]*side
	temporality metricdata.Temporality

	mu       sync.Mutex
	since    time.Time
	reported map[*cell]reading // for delta temporality
}

type reading struct {
	buckets [len(bounds) + 1]uint64
	sum     uint64
}

func (t *Telemetry) producer(temporality metricdata.Temporality) sdkmetric.Producer {
	return &producer{sides: [2]*side{&t.sent, &t.served}, temporality: temporality, since: time.Now(), reported: map[*cell]reading{}}
}

func (p *producer) Produce(context.Context) ([]metricdata.ScopeMetrics, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	scope := metricdata.ScopeMetrics{Scope: instrumentation.Scope{Name: scopeName, SchemaURL: semconv.SchemaURL}}
	for _, s := range p.sides {
		messages := metricdata.Sum[int64]{Temporality: p.temporality, IsMonotonic: true}
		duration := metricdata.Histogram[float64]{Temporality: p.temporality}
		for _, c := range s.allCells() {
			if point := p.read(c, now); point.Count > 0 {
				duration.DataPoints = append(duration.DataPoints, point)
				messages.DataPoints = append(messages.DataPoints, metricdata.DataPoint[int64]{
					Attributes: c.attributes, StartTime: p.since, Time: now, Value: int64(point.Count),
				})
			}
		}
		if len(duration.DataPoints) > 0 {
			scope.Metrics = append(scope.Metrics, named(conventions[s.role].messages, messages), named(conventions[s.role].duration, duration))
		}
	}
	if p.temporality == metricdata.DeltaTemporality {
		p.since = now
	}
	if len(scope.Metrics) == 0 {
		return nil, nil
	}
	return []metricdata.ScopeMetrics{scope}, nil
}

func (p *producer) read(c *cell, now time.Time) metricdata.HistogramDataPoint[float64] {
	point := metricdata.HistogramDataPoint[float64]{Attributes: c.attributes, StartTime: p.since, Time: now, Bounds: boundsInSeconds()}
	last, current := p.reported[c], reading{}
	for i := range c.buckets {
		current.buckets[i] = c.buckets[i].Load()
		point.BucketCounts = append(point.BucketCounts, current.buckets[i]-last.buckets[i])
		point.Count += point.BucketCounts[i]
	}
	current.sum = c.sum.Load()
	point.Sum = float64(current.sum-last.sum) / 1e6
	if p.temporality == metricdata.DeltaTemporality && point.Count > 0 {
		p.reported[c] = current
	}
	return point
}

func named(c convention, data metricdata.Aggregation) metricdata.Metrics {
	return metricdata.Metrics{Name: c.Name(), Unit: c.Unit(), Description: c.Description(), Data: data}
}
