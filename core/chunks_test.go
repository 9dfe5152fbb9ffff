package core_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func TestChunkChecksBelongToOneCall(t *testing.T) {
	refuses := func(bad string) core.Middleware {
		return func(next core.Handler) core.Handler {
			return func(ctx context.Context, req *core.Request) (any, error) {
				return next(driver.WithChunkCheck(ctx, func(chunk []byte) error {
					if string(chunk) == bad {
						return core.ErrInternal
					}
					return nil
				}), req)
			}
		}
	}
	h := patchbaytest.Host(t)
	_, err := h.Add("topic:inner", func(ctx context.Context, _ *core.Request) (any, error) {
		return nil, driver.CheckChunk(ctx, core.Raw("1"))
	})
	require.NoError(t, err)
	_, err = h.Add("topic:outer", func(ctx context.Context, _ *core.Request) (any, error) {
		assert.ErrorIs(t, driver.CheckChunk(ctx, core.Raw("1")), core.ErrInternal)
		assert.ErrorIs(t, driver.CheckChunk(ctx, core.Raw("2")), core.ErrInternal)
		assert.NoError(t, driver.CheckChunk(ctx, core.Raw("3")))
		return nil, h.Act(ctx, "topic:inner", nil, nil)
	}, core.Use(refuses("1"), refuses("2")))
	require.NoError(t, err)
	require.NoError(t, h.Act(t.Context(), "topic:outer", nil, nil))
}
