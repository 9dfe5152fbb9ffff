package tap_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/tap"
)

const patience = 30 * time.Second

func TestMain(m *testing.M) { leaktest.Main(m) }

func newServer(t *testing.T, options ...patchbaytest.ServerOption) *patchbaytest.Server {
	t.Helper()
	t.Parallel()
	return patchbaytest.NewServer(t, append(options, patchbaytest.NoJetStream())...)
}

func action(pattern string, handler core.Handler, opts ...core.RouteOption) patchbaytest.Setup {
	return func(h *core.Host) error {
		_, err := h.Add(pattern, handler, opts...)
		return err
	}
}

func listener(pattern string, handler core.Handler) patchbaytest.Setup {
	return func(h *core.Host) error {
		_, err := h.On(pattern, func(ctx context.Context, req *core.Request) error { _, err := handler(ctx, req); return err })
		return err
	}
}

func echo(_ context.Context, req *core.Request) (any, error) { return core.Raw(req.Body), nil }

// calls makes a handler that acts on its own host.
func calls(pattern, nested string) patchbaytest.Setup {
	return func(h *core.Host) error {
		return action(pattern, func(ctx context.Context, _ *core.Request) (any, error) { return nil, h.Act(ctx, nested, nil, nil) })(h)
	}
}

// watch adds up what a session shows.
type watch struct {
	*tap.Session
	t *testing.T
	tap.Update
}

// open returns once each of the hosts has answered.
func open(t *testing.T, client *core.Host, f tap.Filter, hosts ...*core.Host) *watch {
	t.Helper()
	session, err := tap.Open(t.Context(), client, f)
	require.NoError(t, err)
	t.Cleanup(session.Close)
	for _, h := range hosts {
		require.Eventually(t, func() bool {
			return slices.ContainsFunc(session.Hosts(), func(other tap.Host) bool { return other.ID == h.ID() })
		}, patience, 10*time.Millisecond)
	}
	return &watch{Session: session, t: t}
}

func (w *watch) until(done func() bool) {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.t.Context(), patience)
	defer cancel()
	for !done() {
		u, err := w.Next(ctx)
		require.NoError(w.t, err, "so far: %d calls, %d skipped, %+v", len(w.Calls), w.Skipped, w.Calls[:min(len(w.Calls), 10)])
		w.Calls, w.Edges, w.Skipped, w.Lost = append(w.Calls, u.Calls...), append(w.Edges, u.Edges...), w.Skipped+u.Skipped, w.Lost+u.Lost
	}
}

// await returns the first call that fits.
func (w *watch) await(fits func(tap.Call) bool) tap.Call {
	w.t.Helper()
	w.until(func() bool { return slices.ContainsFunc(w.Calls, fits) })
	return w.Calls[slices.IndexFunc(w.Calls, fits)]
}

func (w *watch) callTo(route string) tap.Call {
	w.t.Helper()
	return w.await(func(c tap.Call) bool { return c.Route == route })
}

// edge waits for at least one call on an edge.
func (w *watch) edge(caller, route string) (sum tap.Edge) {
	w.t.Helper()
	w.until(func() bool { sum = w.sum(caller, route); return sum.Calls > 0 })
	return sum
}

func (w *watch) sum(caller, route string) (sum tap.Edge) {
	for _, e := range w.Edges {
		if e.Caller == caller && e.Route == route {
			sum.Service, sum.CallerRoute = e.Service, e.CallerRoute
			sum.Add(e)
		}
	}
	return sum
}

// learn has a host look up the route of an act, as it would after its first calls.
func learn(t *testing.T, h *core.Host, pattern string) {
	t.Helper()
	_, err := h.Driver().Winner(t.Context(), pattern, nil)
	require.NoError(t, err)
}
