package telemetry_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/control"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/telemetry"
)

type reloaded struct{ control.Program }

func (reloaded) Reloads() (done, refused int64) { return 3, 1 }

func TestReloadsAndDroppedEventsAreCounted(t *testing.T) {
	t.Parallel()
	h := patchbaytest.Host(t, plugin(telemetry.Config{}), func(h *core.Host) error { return core.Decorate[control.Program](h, reloaded{}) })
	route, err := h.On("topic:placed", func(context.Context, *core.Request) error { return nil })
	require.NoError(t, err)
	h.Driver().Dropped(route, 7)
	assert.Equal(t, []string{"3"}, samples(t, h, "patchbay_reloads_total", `patchbay_outcome="done"`))
	assert.Equal(t, []string{"1"}, samples(t, h, "patchbay_reloads_total", `patchbay_outcome="refused"`))
	assert.Equal(t, []string{"7"}, samples(t, h, "patchbay_route_dropped_total", `patchbay_pattern="topic:placed"`))
}

func TestADegradedHostIsReady(t *testing.T) {
	t.Parallel()
	h := patchbaytest.Host(t, plugin(telemetry.Config{}))
	h.AddCheck("orders", func(context.Context) error { return driver.Degraded{Err: errors.New("paused")} })
	tel, _ := telemetry.From(h)
	answer := httptest.NewRecorder()
	tel.Handler().ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/readyz", http.NoBody))
	assert.Equal(t, http.StatusOK, answer.Code)
	assert.Contains(t, answer.Body.String(), `"ok":false,"error":"paused"`)
}
