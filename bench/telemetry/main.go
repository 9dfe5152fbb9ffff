// Command telemetry measures what the telemetry plugin costs a remote act. The
// server, each service and the callers are separate processes, and the plugin
// is on for both the service and the callers.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/telemetry"
)

// payload takes 25 bytes as JSON.
type payload struct {
	Text string `json:"text"`
}

var message = payload{Text: "fourteen bytes"}

var modes = []struct{ id, name string }{
	{"off", "off"},
	{"middleware", "middleware that does nothing"},
	{"metrics", "metrics, no tracer (the default)"},
	{"otlp", "metrics, spans unsampled, OTLP"},
	{"tracer", "metrics, spans unsampled, own tracer provider"},
	{"providers", "metrics, spans unsampled, both own providers"},
	{"shared", "both own providers, with Sampler and Counts"},
}

func main() {
	child.Main(map[string]child.Role{"service": service})
	rounds := flag.Int("rounds", 21, "rounds of each mode")
	duration := flag.Duration("time", 200*time.Millisecond, "time of one round")
	callers := flag.Int("callers", 64, "concurrent callers")
	only := flag.String("only", "", "modes to run, separated by commas: off, middleware, metrics, otlp, tracer, providers, shared")
	profile := flag.String("profile", "", "prefix of the file for the callers' CPU profile")
	flag.Parse()
	if err := run(*rounds, *callers, *duration, *only, *profile); err != nil {
		log.Fatal(err)
	}
}

func run(rounds, callers int, duration time.Duration, only, profile string) error {
	server, err := child.Start("server")
	if err != nil {
		return err
	}
	defer server.Stop()
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer collector.Close()
	ctx := context.Background()
	var contenders []measure.Contender
	for _, mode := range modes {
		if only != "" && !strings.Contains(only, mode.id) {
			continue
		}
		args := []string{mode.id, server.Ready, collector.URL}
		process, err := child.Start("service", args...)
		if err != nil {
			return err
		}
		defer process.Stop()
		host, err := start("caller", args)
		if err != nil {
			return err
		}
		defer host.Stop(ctx) //nolint:errcheck // the figures are in
		echo := action(mode.id)
		work := func(int) error {
			reply, err := echo.Act(ctx, host, message)
			if err == nil && reply != message {
				return errors.New("wrong reply")
			}
			return err
		}
		if _, err := measure.Load(callers, 200*time.Millisecond, work); err != nil {
			return err
		}
		contenders = append(contenders, measure.Contender{Name: mode.name, Run: func() (measure.Sample, error) {
			return measure.Load(callers, duration, work)
		}})
	}
	stop, err := measure.Profile(profile, "callers")
	if err != nil {
		return err
	}
	defer stop()
	results, err := measure.Compare(rounds, contenders...)
	if err == nil {
		measure.Print(fmt.Sprintf("Telemetry: %d callers, 25 B (target: 0.85x with metrics on and spans unsampled)", callers), results)
	}
	return err
}

func action(mode string) *core.Action[payload, payload] {
	return core.Define[payload, payload]("topic:" + mode + ",cmd:echo")
}

func service(args []string) (string, error) {
	host, err := start("service", args)
	if err == nil {
		_, err = action(args[0]).Add(host, func(_ context.Context, in payload) (payload, error) { return in, nil })
	}
	return "ready", err
}

// start takes a mode, the server's URL and the collector's.
func start(role string, args []string) (*core.Host, error) {
	mode := args[0]
	nc, err := nats.Connect(args[1])
	if err != nil {
		return nil, err
	}
	host, err := core.New(core.Config{Name: mode + "-" + role, Conn: nc})
	if err != nil {
		return nil, err
	}
	cfg, sampler := telemetry.Config{Listen: telemetry.Off}, sdktrace.ParentBased(sdktrace.TraceIDRatioBased(0))
	switch mode {
	case "off":
		return host, host.Start(context.Background())
	case "middleware":
		pass := func(next core.Handler) core.Handler { return next }
		return host, errors.Join(host.Hook(core.Hook{Serve: pass, Call: pass, Blind: true}), host.Start(context.Background()))
	case "otlp":
		for name, value := range map[string]string{
			"OTEL_EXPORTER_OTLP_ENDPOINT": args[2], "OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0",
		} {
			err = errors.Join(err, os.Setenv(name, value))
			defer os.Unsetenv(name) //nolint:errcheck // it was just set
		}
	case "providers", "shared":
		var opts []sdkmetric.ManualReaderOption
		if mode == "shared" {
			cfg.Sampler, cfg.Counts = sampler, telemetry.NewCounts()
			opts = append(opts, sdkmetric.WithProducer(cfg.Counts.Producer(metricdata.CumulativeTemporality)))
		}
		cfg.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader(opts...)))
		fallthrough
	case "tracer":
		cfg.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSampler(sampler))
	}
	if err == nil {
		_, err = telemetry.New(host, cfg)
	}
	if err != nil {
		return nil, err
	}
	return host, host.Start(context.Background())
}
