package streaming_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func TestPublishInOrder(t *testing.T) {
	t.Parallel()
	for _, atomically := range []bool{true, false} {
		ctx, server := t.Context(), patchbaytest.NewServer(t)
		js, err := jetstream.New(server.Connect(t))
		require.NoError(t, err)
		stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "rows", Subjects: []string{"rows.*"}, AllowAtomicPublish: atomically, MaxMsgSize: 1000})
		require.NoError(t, err)
		var streams *streaming.Streams
		var confirmed atomic.Int64
		server.Host(t, "writer", func(h *core.Host) (err error) {
			streams, err = streaming.New(h, streaming.Config{})
			return errors.Join(err, h.UseCaller(func(next core.Handler) core.Handler {
				return func(ctx context.Context, req *core.Request) (any, error) {
					result, err := next(ctx, req)
					if err == nil {
						confirmed.Add(1)
					}
					return result, err
				}
			}))
		})
		items := make([]streaming.Item, 300)
		for i := range items {
			n := strconv.Itoa(i)
			items[i] = streaming.Item{Context: core.WithMeta(ctx, "n", n), Subject: "rows." + n[:1], Value: i, Options: []streaming.PublishOption{streaming.ID(n)}}
		}
		// Nothing gets past an item that this host or the server refuses, and copies are not stored.
		items[50].Value, items[100].Value = func() {}, make(core.Raw, 2000)
		stored, err := streams.PublishInOrder(ctx, items)
		assert.ErrorIs(t, err, core.ErrInvalid)
		assert.Equal(t, 50, stored)
		assert.EqualValues(t, 50, confirmed.Load())
		items[50].Value = 50
		stored, err = streams.PublishInOrder(ctx, items)
		assert.ErrorIs(t, err, core.ErrTooLarge)
		assert.Equal(t, 100, stored)
		items[100].Value = 100
		stored, err = streams.PublishInOrder(ctx, items[100:])
		require.NoError(t, err)
		assert.Equal(t, 200, stored)

		for i := range items {
			msg, err := stream.GetMsg(ctx, uint64(i+1))
			require.NoError(t, err)
			require.Equal(t, strconv.Itoa(i), string(msg.Data))
			require.Equal(t, "n="+strconv.Itoa(i), msg.Header.Get("Patchbay-Meta"))
			require.Equal(t, atomically && patchbaytest.ServerIsAtLeast(t, "2.12") && (i < 50 || i >= 100), msg.Header.Get("Nats-Batch-Id") != "", i)
		}
	}
}
