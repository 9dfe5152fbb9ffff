package streamingtest_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/plugins/streaming/streamingtest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

var Paid = streaming.Define[int64]("payments")

func TestHostInOneCall(t *testing.T) {
	var total atomic.Int64
	addUp := func(_ context.Context, cents int64) error {
		if cents < 0 {
			return streaming.Permanent(errors.New("the amount is negative"))
		}
		total.Add(cents)
		return nil
	}

	host := streamingtest.Host(t)
	_, err := Paid.On(host, addUp, streaming.Group("ledger"))
	require.NoError(t, err)
	for _, cents := range []int64{950, -1, 50} {
		_, err = Paid.Publish(t.Context(), host, cents)
		require.NoError(t, err)
	}
	streamingtest.Settle(t, host)
	assert.EqualValues(t, 1000, total.Load())
	assert.Len(t, streamingtest.DeadLetters(t, host), 1)
}
