package core_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/discovery"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func TestAnUnexpectedErrorIsLoggedOnceAndEveryCallAtDebug(t *testing.T) {
	t.Parallel()
	const trace = "0af7651916cd43dd8448eb211c80319c"
	var log logs
	logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	h := patchbaytest.Start(t, core.Config{Logger: logger}, fails("topic:inner", errors.New("disk full")), fails("topic:known", core.NewError(409, "NoStock", "none")))
	require.NoError(t, route("topic:outer", func(ctx context.Context, _ *core.Request) (any, error) {
		return nil, h.Act(ctx, "topic:inner", nil, nil)
	})(h))
	require.Error(t, h.Act(t.Context(), "topic:outer", nil, nil, core.Header("traceparent", "00-"+trace+"-b7ad6b7169203331-01")))
	require.Error(t, h.Act(t.Context(), "topic:known", nil, nil))
	assert.Equal(t, 1, strings.Count(log.String(), "handler failed"))
	assert.Contains(t, log.String(), "pattern=topic:inner trace="+trace+` error="disk full"`)
	assert.Equal(t, 3, strings.Count(log.String(), "call served"))
}

func TestDiscoveryShowsTimesWeightsAndTypesThatDiffer(t *testing.T) {
	t.Parallel()
	type before struct{ Cents int }
	type after struct{ Amount int }
	s, old := newServer(t), core.Define[before, int]("topic:pay")
	h := s.Host(t, "pay", old.Handle(func(context.Context, before) (int, error) { return 0, nil }))
	s.Host(t, "pay", core.Define[after, int]("topic:pay").Handle(func(context.Context, after) (int, error) { return 0, nil }, core.Weight(0)))
	_, err := old.Act(t.Context(), h, before{})
	require.NoError(t, err)

	byWeight := map[int]discovery.Route{}
	eventually(t, func() bool {
		services, _, _ := discovery.Services(t.Context(), h, discovery.Query{Stats: true})
		for _, service := range services {
			byWeight[service.Routes[0].Weight] = service.Routes[0]
		}
		return len(byWeight) == 2
	})
	assert.NotEqual(t, byWeight[100].Types, byWeight[0].Types)
	assert.Positive(t, byWeight[100].Stats.P99)
	assert.Zero(t, byWeight[0].Stats.P99)
}
