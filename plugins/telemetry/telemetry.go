// Package telemetry records OpenTelemetry spans and metrics for every call that
// a host makes or serves, and serves /metrics, /healthz and /readyz.
//
// It uses the application's providers if there are any, and otherwise exports
// OTLP as the standard OTEL_* variables say. With neither, nothing is exported.
package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// Off is the Config.Listen that opens no socket.
const Off = "off"

const (
	defaultAddress     = "127.0.0.1:9464"
	defaultMaxPatterns = 1000
	scopeName          = "github.com/patchbay-go/patchbay/plugins/telemetry"
)

// Config holds the plugin's settings.
type Config struct {
	Listen      string   `json:"listen" default:"127.0.0.1:9464" doc:"Address of /metrics, /healthz and /readyz, or off."`
	Topics      []string `json:"topics" doc:"Topics, with wildcards for the parts that change, to label outgoing calls with. Others are labelled by their first token."`
	MaxPatterns int      `json:"max_patterns" default:"1000" doc:"Patterns with metrics of their own, on each side. The rest count as other."`
	Resample    bool     `json:"resample" doc:"Ask the application's sampler even about a trace that arrives unsampled."`

	// TracerProvider and MeterProvider are the application's, which shuts them
	// down. Each defaults to the global provider, if one is set before Start.
	TracerProvider trace.TracerProvider `json:"-"`
	MeterProvider  metric.MeterProvider `json:"-"`
	// Sampler, if it is the tracer provider's and decides by the trace ID, spares
	// starting a span for each new trace that it drops. The plugin then chooses the trace IDs.
	Sampler sdktrace.Sampler `json:"-"`
	// Counts, if the application reads them itself, take the calls in place of the meter provider.
	Counts *Counts `json:"-"`
}

// Plugin is telemetry for package app.
var Plugin = core.Plugin[Config, *Telemetry]{
	ID:      "telemetry",
	Summary: "OpenTelemetry spans and metrics, with /metrics, /healthz and /readyz",
	New:     New,
}

// Telemetry observes one host.
type Telemetry struct {
	host     *core.Host
	cfg      Config
	resource *resource.Resource
	handler  http.Handler

	counts  *Counts
	acts    actLabels
	sinks   atomic.Pointer[sinks]
	address atomic.Pointer[net.Addr]
	stopped atomic.Bool
}

// New adds telemetry to a host that has not started.
func New(h *core.Host, cfg Config) (*Telemetry, error) {
	cfg.Listen, cfg.MaxPatterns = cmp.Or(cfg.Listen, defaultAddress), cmp.Or(cfg.MaxPatterns, defaultMaxPatterns)
	t := &Telemetry{host: h, cfg: cfg}
	if err := t.prepare(); err != nil {
		return nil, fmt.Errorf("telemetry: %w", err)
	}
	if err := core.Decorate(h, t); err != nil {
		return nil, err
	}
	err := h.Hook(core.Hook{
		Name: "telemetry", Start: t.openSinks, Stop: t.closeSinks,
		Stage: driver.StageObserve, Blind: true, Serve: t.observeServing, Call: t.observeCalling,
		Route: func(*core.Route) ([]core.RouteOption, error) {
			return []core.RouteOption{core.Attach(&routeSeries{})}, nil
		},
	})
	if err == nil && cfg.Listen != Off {
		err = h.Hook(t.serverHook())
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

// From returns the host's telemetry.
func From(h *core.Host) (*Telemetry, bool) { return core.Decoration[*Telemetry](h) }

func (t *Telemetry) prepare() (err error) {
	cfg := t.cfg
	if cfg.MaxPatterns < 0 {
		return errors.New("max_patterns cannot be negative")
	}
	_, port, err := net.SplitHostPort(cfg.Listen)
	if err == nil {
		_, err = net.DefaultResolver.LookupPort(context.Background(), "tcp", port)
	}
	if err != nil && cfg.Listen != Off {
		return fmt.Errorf("listen must be host:port or %s: %w", Off, err)
	}
	if err := t.acts.setTopics(cfg.Topics); err != nil {
		return err
	}
	if t.resource, err = describe(context.Background(), t.host); err != nil {
		return err
	}
	t.counts = cmp.Or(cfg.Counts, NewCounts())
	t.sinks.Store(&sinks{})
	t.handler, err = t.newHandler()
	return err
}

// Handler serves /metrics, /healthz and /readyz, for a program that has an
// HTTP server of its own.
func (t *Telemetry) Handler() http.Handler { return t.handler }

// Addr returns the address of the plugin's own server, or nil if it has not opened one.
func (t *Telemetry) Addr() net.Addr {
	if address := t.address.Load(); address != nil {
		return *address
	}
	return nil
}
