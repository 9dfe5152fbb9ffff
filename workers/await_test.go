package workers_test

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/workers"
)

func TestAwait(t *testing.T) {
	require.ErrorIs(t, workers.Await(t.Context(), func() error { return io.EOF }), io.EOF)
	ctx, cancel := context.WithCancel(t.Context())
	require.ErrorIs(t, workers.Await(ctx, func() error { cancel(); <-t.Context().Done(); return nil }), context.Canceled)
}
