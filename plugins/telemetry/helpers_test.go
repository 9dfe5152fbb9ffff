package telemetry_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/telemetry"
)

func TestMain(m *testing.M) {
	// The tests must not export to a collector that the developer's shell names.
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			_ = os.Unsetenv(name)
		}
	}
	leaktest.Main(m,
		// The OTLP exporters keep their idle connections.
		goleak.IgnoreAnyFunction("net/http.(*persistConn).readLoop"), goleak.IgnoreAnyFunction("net/http.(*persistConn).writeLoop"))
}

const (
	patience = 10 * time.Second
	tick     = 2 * time.Millisecond
)

func plugin(cfg telemetry.Config) patchbaytest.Setup {
	if cfg.Listen == "" {
		cfg.Listen = telemetry.Off
	}
	return func(h *core.Host) error {
		_, err := telemetry.New(h, cfg)
		return err
	}
}

func route(pattern string, handle core.Handler, opts ...core.RouteOption) patchbaytest.Setup {
	return func(h *core.Host) error {
		_, err := h.Add(pattern, handle, opts...)
		return err
	}
}

func nothing(context.Context, *core.Request) (any, error) { return nil, nil }

func get(t *testing.T, h *core.Host, path string) (int, string) {
	t.Helper()
	tel, ok := telemetry.From(h)
	require.True(t, ok)
	w := httptest.NewRecorder()
	tel.Handler().ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w.Code, w.Body.String()
}

// samples returns the values of a metric's series whose line holds each of parts.
func samples(t *testing.T, h *core.Host, name string, parts ...string) (values []string) {
	t.Helper()
	status, page := get(t, h, "/metrics")
	require.Equal(t, http.StatusOK, status, page)
	for line := range strings.SplitSeq(page, "\n") {
		fits := strings.HasPrefix(line, name+"{")
		for _, part := range parts {
			fits = fits && strings.Contains(line, part)
		}
		if fits {
			values = append(values, line[strings.LastIndexByte(line, ' ')+1:])
		}
	}
	return values
}

type recorder struct {
	*tracetest.SpanRecorder
	provider *sdktrace.TracerProvider
}

func newRecorder(opts ...sdktrace.TracerProviderOption) recorder {
	spans := tracetest.NewSpanRecorder()
	return recorder{spans, sdktrace.NewTracerProvider(append(opts, sdktrace.WithSpanProcessor(spans))...)}
}

func (r recorder) plugin() patchbaytest.Setup {
	return plugin(telemetry.Config{TracerProvider: r.provider})
}

// span waits for the span of that name to end.
func (r recorder) span(t *testing.T, name string) (found sdktrace.ReadOnlySpan) {
	t.Helper()
	require.Eventually(t, func() bool {
		for _, span := range r.Ended() {
			if span.Name() == name {
				found = span
			}
		}
		return found != nil
	}, patience, tick, "no span %q", name)
	return found
}

// requireChain checks that each named span is the parent of the next.
func (r recorder) requireChain(t *testing.T, names ...string) {
	t.Helper()
	for i := 1; i < len(names); i++ {
		parent, child := r.span(t, names[i-1]).SpanContext(), r.span(t, names[i]).Parent()
		require.Equal(t, parent.TraceID(), child.TraceID(), names[i])
		require.Equal(t, parent.SpanID(), child.SpanID(), names[i])
	}
}

// localAndRemote runs test with a service that is the caller's own host, and with one that is not.
func localAndRemote(t *testing.T, test func(t *testing.T, start func(both, service patchbaytest.Setup) (caller *core.Host))) {
	t.Run("local", func(t *testing.T) {
		test(t, func(both, service patchbaytest.Setup) *core.Host {
			return patchbaytest.NewServer(t).Host(t, "service", both, service)
		})
	})
	t.Run("remote", func(t *testing.T) {
		test(t, func(both, service patchbaytest.Setup) *core.Host {
			server := patchbaytest.NewServer(t)
			server.Host(t, "service", both, service)
			return server.Host(t, "caller", both)
		})
	})
}

func all(setups ...patchbaytest.Setup) patchbaytest.Setup {
	return func(h *core.Host) error {
		for _, setup := range setups {
			if err := setup(h); err != nil {
				return err
			}
		}
		return nil
	}
}
