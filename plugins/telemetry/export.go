package telemetry

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"

	"github.com/patchbay-go/patchbay/core"
)

// protocol is how one signal is exported, or "" if it is not.
type protocol string

const (
	overHTTP protocol = "http/protobuf"
	overGRPC protocol = "grpc"
)

// protocolOf says what the OTEL_* variables ask for. The exporters read the rest of them themselves.
func protocolOf(signal string) (protocol, error) {
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") {
		return "", nil
	}
	setting := func(name string) string {
		return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_"+signal+"_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
	}
	variable := "OTEL_" + signal + "_EXPORTER"
	wanted := os.Getenv(variable) == "" && setting("ENDPOINT") != ""
	for name := range strings.SplitSeq(strings.ToLower(os.Getenv(variable)), ",") {
		switch name = strings.TrimSpace(name); {
		case name == "otlp":
			wanted = true
		case name == "" || name == "none" || name == "prometheus" && signal == "METRICS":
		default:
			return "", fmt.Errorf("%s names %q; use otlp or none, or give the plugin a provider", variable, name)
		}
	}
	switch p := protocol(cmp.Or(strings.ToLower(setting("PROTOCOL")), string(overHTTP))); {
	case !wanted:
		return "", nil
	case p == overHTTP || p == overGRPC:
		return p, nil
	default:
		return "", fmt.Errorf("the OTLP protocol %q is not supported; set OTEL_EXPORTER_OTLP_PROTOCOL to %s or %s", p, overHTTP, overGRPC)
	}
}

func describe(ctx context.Context, h *core.Host) (*resource.Resource, error) {
	described, err := resource.New(ctx,
		resource.WithAttributes(semconv.ServiceName(h.Name()), semconv.ServiceVersion(h.Config().Version), semconv.ServiceInstanceID(h.ID())),
		resource.WithTelemetrySDK(), resource.WithFromEnv(),
	)
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	return described, nil
}

func (t *Telemetry) exportTraces(ctx context.Context, p protocol) (*sdktrace.TracerProvider, error) {
	var exporter sdktrace.SpanExporter
	var err error
	if p == overGRPC {
		exporter, err = otlptracegrpc.New(ctx)
	} else {
		exporter, err = otlptracehttp.New(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("exporting traces: %w", err)
	}
	return sdktrace.NewTracerProvider(sdktrace.WithResource(t.resource), sdktrace.WithBatcher(exporter)), nil
}

func (t *Telemetry) exportMetrics(ctx context.Context, p protocol) (*sdkmetric.MeterProvider, error) {
	var exporter sdkmetric.Exporter
	var err error
	if p == overGRPC {
		exporter, err = otlpmetricgrpc.New(ctx)
	} else {
		exporter, err = otlpmetrichttp.New(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("exporting metrics: %w", err)
	}
	counts := t.counts.Producer(exporter.Temporality(sdkmetric.InstrumentKindHistogram))
	reader := sdkmetric.NewPeriodicReader(exporter, sdkmetric.WithProducer(counts))
	return sdkmetric.NewMeterProvider(sdkmetric.WithResource(t.resource), sdkmetric.WithReader(reader)), nil
}
