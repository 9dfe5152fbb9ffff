package telemetry

import (
	"context"
	"sync"
	"time"

	"go.opentelemetry.io/otel/sdk/instrumentation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
)

// Counts are the messaging metrics as running totals. An application whose
// readers take them from here pays far less for each call than through its meter
// provider, and does without views and exemplars for them. Hosts that share one,
// such as those before and after a reload, add up.
type Counts struct {
	sides [2]side // by role
}

// NewCounts returns empty totals, for Config.Counts.
func NewCounts() *Counts {
	c := &Counts{}
	for r := range c.sides {
		c.sides[r].role, c.sides[r].byLabel = role(r), map[label]*series{}
	}
	return c
}

// Producer returns the totals for one reader, to pass to sdkmetric.WithProducer.
func (c *Counts) Producer(temporality metricdata.Temporality) sdkmetric.Producer {
	return &producer{counts: c, temporality: temporality, since: time.Now(), reported: map[*cell]reading{}}
}

type producer struct {
	counts      *Counts
	temporality metricdata.Temporality

	mu       sync.Mutex
	since    time.Time
	reported map[*cell]reading // for delta temporality
}

type reading struct {
	buckets [len(bounds) + 1]uint64
	sum     uint64
}

func (p *producer) Produce(context.Context) ([]metricdata.ScopeMetrics, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	scope := metricdata.ScopeMetrics{Scope: instrumentation.Scope{Name: scopeName, SchemaURL: semconv.SchemaURL}}
	for r := range p.counts.sides {
		s := &p.counts.sides[r]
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
