// Package patchbaytest gives a test real NATS servers and Patchbay hosts, on
// loopback, and stops them when the test ends.
package patchbaytest

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/patchbay-go/patchbay/core"
)

// patience bounds each start and stop.
const patience = 30 * time.Second

// Setup adds plugins, middleware or routes to a host before it starts.
type Setup func(*core.Host) error

// Host returns a started host that needs no server.
func Host(t testing.TB, setup ...Setup) *core.Host {
	t.Helper()
	return Start(t, core.Config{Name: "test"}, setup...)
}

// Start returns a started host with the given configuration. By default it logs to the test.
func Start(t testing.TB, cfg core.Config, setup ...Setup) *core.Host {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = Logger(t)
	}
	host, err := core.New(cfg)
	must(t, "creating the host", err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := host.Stop(ctx); err != nil {
			t.Errorf("stopping host %s: %v", cfg.Name, err)
		}
	})
	for _, prepare := range setup {
		must(t, "setting up the host", prepare(host))
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	must(t, "starting the host", host.Start(ctx))
	return host
}

// Logger returns a logger that writes to the test's output.
func Logger(t testing.TB) *slog.Logger {
	return slog.New(slog.NewTextHandler(t.Output(), nil))
}

func must(t testing.TB, doing string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", doing, err)
	}
}

func waitFor(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
