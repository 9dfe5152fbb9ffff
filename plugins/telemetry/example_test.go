package telemetry_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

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
