package telemetry

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/semconv/v1.44.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/patchbay-go/patchbay/control"
	"github.com/patchbay-go/patchbay/core"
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

func meterOf(provider metric.MeterProvider) metric.Meter {
	return provider.Meter(scopeName, metric.WithSchemaURL(semconv.SchemaURL))
}

// forwardEvery bounds the counters' lag if a provider's views drop patchbay.route.active, and its callback with it.
const forwardEvery = time.Second

// recordInto serves a provider that outlives the host. Unless the application
// reads the counts itself, it gets each call's duration, which its views and exemplars need.
func (t *Telemetry) recordInto(provider metric.MeterProvider, s *sinks) (err error) {
	if t.cfg.Counts == nil {
		for r, c := range conventions {
			s.durations[r], err = meterOf(provider).Float64Histogram(c.duration.Name(), metric.WithUnit(c.duration.Unit()),
				metric.WithDescription(c.duration.Description()), metric.WithExplicitBucketBoundaries(boundsInSeconds()...))
			if err != nil {
				return err
			}
		}
	}
	w, err := t.watch(provider, t.cfg.Counts == nil)
	if err != nil {
		return err
	}
	stop := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for ticks := time.Tick(forwardEvery); ; {
			select {
			case <-ticks:
				w.forward(context.Background())
			case <-stop:
				return
			}
		}
	})
	s.closers = append(s.closers, func(ctx context.Context) error {
		close(stop)
		running.Wait()
		w.forward(ctx)
		return w.Unregister()
	})
	return nil
}

// subscription is what the streaming plugin attaches to a subscription's route.
type subscription interface {
	Backlog() (lag, deadLetters uint64)
}

// watcher adds totals to a provider's counters when that collects. Observable
// counters would lose a host's last calls when it stops, and run backwards at a reload.
type watcher struct {
	metric.Registration
	t        *Telemetry
	failures metric.Int64Counter
	messages []metric.Int64Counter // by role, or none

	mu     sync.Mutex
	calls  map[*cell]uint64
	failed map[*core.Route]int64
}

// watch reports what only the host knows, since middleware never sees a call that
// waits or is turned away. With messages, it also reports the number of calls.
func (t *Telemetry) watch(provider metric.MeterProvider, messages bool) (*watcher, error) {
	meter, w := meterOf(provider), &watcher{t: t, calls: map[*cell]uint64{}}
	active, activeErr := meter.Int64ObservableUpDownCounter("patchbay.route.active",
		metric.WithUnit("{call}"), metric.WithDescription("Calls that are running or queued."))
	failures, err := meter.Int64Counter("patchbay.route.failures",
		metric.WithUnit("{call}"), metric.WithDescription("Calls that failed, including those refused as overloaded or expired."))
	dropped, droppedErr := meter.Int64ObservableCounter("patchbay.route.dropped",
		metric.WithUnit("{event}"), metric.WithDescription("Events that there was no room for."))
	lag, lagErr := meter.Int64ObservableGauge("patchbay.durable.lag",
		metric.WithUnit("{message}"), metric.WithDescription("Stored messages that a subscription's group has not settled."))
	dead, deadErr := meter.Int64ObservableGauge("patchbay.durable.dead_letters",
		metric.WithUnit("{message}"), metric.WithDescription("Dead letters of a subscription's group."))
	reloads, reloadsErr := meter.Int64ObservableCounter("patchbay.reloads",
		metric.WithUnit("{reload}"), metric.WithDescription("Reloads since the process started."))
	w.failures, err = failures, errors.Join(err, activeErr, droppedErr, lagErr, deadErr, reloadsErr)
	if messages {
		for _, c := range conventions {
			counter, counterErr := meter.Int64Counter(c.messages.Name(), metric.WithUnit(c.messages.Unit()), metric.WithDescription(c.messages.Description()))
			w.messages, err = append(w.messages, counter), errors.Join(err, counterErr)
		}
	}
	if err != nil {
		return nil, err
	}
	w.Registration, err = meter.RegisterCallback(func(ctx context.Context, observer metric.Observer) error {
		w.forward(ctx)
		for _, route := range t.host.Routes() {
			stats, attributes := route.Stats(), t.attributesOf(route)
			if observer.ObserveInt64(active, int64(stats.Active), attributes); stats.Dropped > 0 {
				observer.ObserveInt64(dropped, stats.Dropped, attributes)
			}
			if sub, ok := core.Attached[subscription](route); ok {
				unsettled, letters := sub.Backlog()
				observer.ObserveInt64(lag, int64(unsettled), attributes)
				observer.ObserveInt64(dead, int64(letters), attributes)
			}
		}
		if program, ok := control.From(t.host); ok {
			done, refused := program.Reloads()
			observer.ObserveInt64(reloads, done, metric.WithAttributes(attribute.String("patchbay.outcome", "done")))
			observer.ObserveInt64(reloads, refused, metric.WithAttributes(attribute.String("patchbay.outcome", "refused")))
		}
		return nil
	}, active, dropped, lag, dead, reloads)
	return w, err
}

func (t *Telemetry) attributesOf(route *core.Route) metric.MeasurementOption {
	return metric.WithAttributes(t.seriesOfRoute(route).label.attributes()...)
}

func (w *watcher) forward(ctx context.Context) {
	ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{}) // a total is no exemplar of the collector's span
	w.mu.Lock()
	defer w.mu.Unlock()
	failed := map[*core.Route]int64{}
	for _, route := range w.t.host.Routes() {
		failed[route] = route.Stats().Errors
		w.failures.Add(ctx, failed[route]-w.failed[route], w.t.attributesOf(route))
	}
	w.failed = failed
	for r, counter := range w.messages {
		for _, c := range w.t.counts.sides[r].allCells() {
			if n := c.calls(); n > w.calls[c] {
				counter.Add(ctx, int64(n-w.calls[c]), metric.WithAttributeSet(c.attributes))
				w.calls[c] = n
			}
		}
	}
}
