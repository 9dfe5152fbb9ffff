package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/telemetry"
)

func Example() {
	ctx, mux, provider := context.Background(), http.NewServeMux(), sdktrace.NewTracerProvider()
	host, err := core.New(core.Config{Name: "shop"})
	if err != nil {
		log.Fatal(err)
	}

	tel, err := telemetry.New(host, telemetry.Config{Listen: telemetry.Off, TracerProvider: provider})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("/ops/", http.StripPrefix("/ops", tel.Handler()))

	if err := host.Start(ctx); err != nil {
		log.Fatal(err)
	}
	reply := httptest.NewRecorder()
	mux.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/ops/readyz", nil))
	fmt.Print(reply.Code, " ", reply.Body)
	if err := host.Stop(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: 200 {"checks":[{"name":"host","ok":true}],"ok":true}
}

func ExampleCounts() {
	sampler, counts := sdktrace.ParentBased(sdktrace.TraceIDRatioBased(0.01)), telemetry.NewCounts()
	reader := sdkmetric.NewManualReader(sdkmetric.WithProducer(counts.Producer(metricdata.CumulativeTemporality)))
	config := telemetry.Config{
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler)), Sampler: sampler,
		MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), Counts: counts,
	}

	ctx := context.Background()
	host, err := core.New(core.Config{Name: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	config.Listen = telemetry.Off
	if _, err := telemetry.New(host, config); err != nil {
		log.Fatal(err)
	}
	var collected metricdata.ResourceMetrics
	err = errors.Join(host.Start(ctx), host.Publish(ctx, "topic:news", nil), host.Stop(ctx), reader.Collect(ctx, &collected))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(collected.ScopeMetrics[0].Metrics[0].Name)
	// Output: messaging.client.sent.messages
}
