package telemetry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// checkTime bounds all the checks of one request to /readyz.
const checkTime = 2 * time.Second

func (t *Telemetry) newHandler() (http.Handler, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := otelprometheus.New(
		otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo(),
		otelprometheus.WithProducer(t.counts.Producer(metricdata.CumulativeTemporality)),
	)
	if err != nil {
		return nil, err
	}
	// This provider only answers scrapes: it has no goroutine, and nothing to shut down.
	if _, err := t.watch(sdkmetric.NewMeterProvider(sdkmetric.WithResource(t.resource), sdkmetric.WithReader(reader)), false); err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { report(w, t.liveness()) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), checkTime)
		defer cancel()
		report(w, t.host.Health(ctx))
	})
	return mux, nil
}

// liveness fails only for what a restart would mend. A host that reconnects or drains is alive.
func (t *Telemetry) liveness() []core.Check {
	checks := []core.Check{{Name: "host"}}
	if t.stopped.Load() {
		checks[0].Err = errors.New("the host has stopped")
	}
	if nc := t.host.Conn(); nc != nil {
		checks = append(checks, core.Check{Name: "nats"})
		if nc.IsClosed() {
			checks[1].Err = errors.New("the connection is closed for good")
		}
	}
	return checks
}

func report(w http.ResponseWriter, checks []core.Check) {
	type result struct {
		Name  string `json:"name"`
		OK    bool   `json:"ok"`
		Error string `json:"error,omitempty"`
	}
	status, results := http.StatusOK, make([]result, len(checks))
	for i, c := range checks {
		results[i] = result{Name: c.Name, OK: c.Err == nil}
		if c.Err != nil {
			results[i].Error = c.Err.Error()
		}
		if _, degraded := errors.AsType[driver.Degraded](c.Err); c.Err != nil && !degraded {
			status = http.StatusServiceUnavailable
		}
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]any{"ok": status == http.StatusOK, "checks": results}) // the prober has gone
}

// serverHook serves from before the routes go live until they have drained, so that /readyz can say so.
func (t *Telemetry) serverHook() core.Hook {
	log := t.host.Logger()
	server := &http.Server{
		Handler: t.handler, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second,
	}
	// After a reload, a kept connection would still ask the old host, which is draining.
	server.SetKeepAlivesEnabled(false)
	var running sync.WaitGroup
	start := func(context.Context) error {
		listener, err := t.host.Listen(t.cfg.Listen)
		if err != nil {
			return fmt.Errorf("%w; set listen to another address, or to %s", err, Off)
		}
		t.address.Store(new(listener.Addr()))
		log.Info("telemetry listening", "address", listener.Addr().String())
		running.Go(func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				log.Error("telemetry is no longer served", "error", err)
			}
		})
		return nil
	}
	stop := func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, checkTime)
		defer cancel()
		defer running.Wait()
		if server.Shutdown(ctx) != nil {
			return server.Close()
		}
		return nil
	}
	return core.Hook{Name: "telemetry", Start: start, Stop: stop}
}
