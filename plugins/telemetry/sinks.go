package telemetry

import (
	"context"
	"errors"
	"reflect"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/errgroup"
)

// flushTime bounds the last export, so that a collector that is down cannot hold up Stop.
const flushTime = 5 * time.Second

// sinks are where calls are recorded, beside the plugin's own counts.
type sinks struct {
	tracer    trace.Tracer     // nil if nothing takes spans
	roots     sdktrace.Sampler // may be nil
	resample  bool
	durations [2]metric.Float64Histogram // by role; nil without an application's provider
	closers   []func(context.Context) error
}

// traces reports whether a call with this traceparent, which may be "", is put to the sampler.
func (s *sinks) traces(parent string) bool {
	return s.tracer != nil && (s.resample || !isUnsampled(parent))
}

// openSinks runs at Start, by when an application has set its global providers.
func (t *Telemetry) openSinks(ctx context.Context) error {
	s := &sinks{resample: t.cfg.Resample, roots: t.cfg.Sampler}
	if err := errors.Join(t.openTraces(ctx, s), t.openMetrics(ctx, s)); err != nil {
		return errors.Join(err, s.close(ctx))
	}
	t.sinks.Store(s)
	return nil
}

func (t *Telemetry) openTraces(ctx context.Context, s *sinks) error {
	provider := givenOrGlobal(t.cfg.TracerProvider, otel.GetTracerProvider())
	if provider == nil {
		p, err := protocolOf("TRACES")
		if p == "" {
			return err
		}
		own, err := t.exportTraces(ctx, p)
		if err != nil {
			return err
		}
		provider, s.closers = own, append(s.closers, own.Shutdown)
		s.roots, s.resample = samplerOfEnvironment()
	}
	s.tracer = provider.Tracer(scopeName, trace.WithSchemaURL(semconv.SchemaURL))
	return nil
}

func (t *Telemetry) openMetrics(ctx context.Context, s *sinks) error {
	provider := givenOrGlobal(t.cfg.MeterProvider, otel.GetMeterProvider())
	if provider == nil {
		p, err := protocolOf("METRICS")
		if p == "" {
			return err
		}
		own, err := t.exportMetrics(ctx, p)
		if err != nil {
			return err
		}
		s.closers = append(s.closers, own.Shutdown)
		_, err = t.watch(own, false)
		return err
	}
	return t.recordInto(provider, s)
}

// givenOrGlobal returns nil if the application has neither given nor installed a provider.
func givenOrGlobal[Provider any](given, global Provider) Provider {
	// Until one is installed, package otel returns a placeholder, and only its type says so.
	t := reflect.TypeOf(global)
	if any(given) != nil || t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "go.opentelemetry.io/otel/internal/global" {
		return given
	}
	return global
}

func (t *Telemetry) closeSinks(ctx context.Context) error {
	t.stopped.Store(true)
	if err := t.sinks.Swap(&sinks{}).close(ctx); err != nil {
		// The service's own work is done, so its stop has not failed.
		t.host.Logger().Warn("the last telemetry was not exported", "error", err)
	}
	return nil
}

func (s *sinks) close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, flushTime)
	defer cancel()
	var closing errgroup.Group
	for _, closer := range s.closers {
		closing.Go(func() error { return closer(ctx) })
	}
	return closing.Wait()
}
