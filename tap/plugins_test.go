package tap_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/tap"
)

func TestStreamsAndDurableMessagesShow(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t)
	type order struct{ ID int }
	list, placed := requestmany.DefineStream[order, order]("topic:orders,cmd:list"), streaming.Define[order]("orders.placed")
	start := func(name string) (h *core.Host, many *requestmany.Many) {
		h = s.Host(t, name, func(h *core.Host) (err error) {
			if many, err = requestmany.New(h, requestmany.Config{}); err == nil {
				_, err = streaming.New(h, streaming.Config{})
			}
			return err
		})
		return h, many
	}
	orders, serving := start("orders")
	web, calling := start("web")
	_, err := list.Add(serving, func(_ context.Context, o order, send func(order) error) error { return send(o) })
	require.NoError(t, err)
	_, err = placed.On(orders, func(context.Context, order) error { return nil })
	require.NoError(t, err)

	w := open(t, web, tap.Filter{}, orders, web)
	for _, err := range list.Act(t.Context(), calling, order{}) {
		require.NoError(t, err)
	}
	_, err = placed.Publish(t.Context(), web, order{})
	require.NoError(t, err)

	stream := w.callTo("topic:orders,cmd:list")
	assert.Equal(t, []string{"stream", "web", orders.ID()}, []string{stream.Kind, stream.Caller, stream.Instance})
	published := w.await(func(c tap.Call) bool { return c.Publish })
	assert.Equal(t, []string{"durable", "web"}, []string{published.Kind, published.Caller})
	assert.Equal(t, orders.ID(), w.await(func(c tap.Call) bool { return c.Kind == "durable" && !c.Publish }).Instance)
}
