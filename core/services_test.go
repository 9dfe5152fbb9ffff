package core_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/discovery"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func TestDiscoverReadsHostsAndPlainServices(t *testing.T) {
	t.Parallel()
	server, ctx := patchbaytest.NewServer(t, patchbaytest.NoJetStream()), t.Context()
	tax, client := server.Host(t, "tax"), server.Host(t, "client")
	_, err := tax.Add("topic:tax", func(context.Context, *core.Request) (any, error) { return 1, nil }, core.Attach(driver.Note{Key: "a", Value: "b"}))
	require.NoError(t, err)
	_, err = tax.On("topic:news", func(context.Context, *core.Request) error { return nil }, core.Broadcast())
	require.NoError(t, err)
	require.NoError(t, client.Act(ctx, "topic:tax", nil, nil))

	one := discovery.Query{Instance: core.Instance{ID: tax.ID(), Service: "tax"}}
	services, _, err := discovery.Services(ctx, client, one)
	require.NoError(t, err)
	require.Len(t, services, 1)
	routes := services[0].Routes
	require.Len(t, routes, 2)
	assert.Equal(t, one.Instance, services[0].Instance)
	assert.Equal(t, []any{"topic:tax", "b", false}, []any{routes[0].Pattern, routes[0].Notes["a"], routes[0].Listener})
	assert.True(t, routes[1].Listener && routes[1].Broadcast)

	one.Stats = true
	require.Eventually(t, func() bool {
		services, _, err := discovery.Services(ctx, client, one)
		return err == nil && services[0].Routes[0].Pattern == "topic:tax" && services[0].Routes[0].Stats.Calls == 1
	}, 10*time.Second, 10*time.Millisecond)

	one.Instance.ID = "gone"
	_, _, err = discovery.Services(ctx, client, one)
	require.ErrorIs(t, err, nats.ErrNoResponders)

	nc := server.Connect(t)
	plain, err := micro.AddService(nc, micro.Config{Name: "plain", Version: "1.0.0", Endpoint: &micro.EndpointConfig{
		Subject: "echo", Handler: micro.HandlerFunc(func(micro.Request) {}),
	}})
	require.NoError(t, err)
	defer plain.Stop() //nolint:errcheck // the server is about to go
	_, err = nc.Subscribe("$SRV.INFO.plain", func(msg *nats.Msg) { _ = msg.Respond([]byte("noise")) })
	require.NoError(t, err)
	require.NoError(t, nc.Flush())
	services, warnings, err := discovery.Services(ctx, client, discovery.Query{Instance: core.Instance{Service: "plain"}, Quiet: 2 * time.Second})
	require.NoError(t, err)
	assert.Equal(t, []string{"an answer to $SRV.INFO.plain could not be read"}, warnings)
	require.Len(t, services, 1)
	assert.Equal(t, []discovery.Route{{RouteInfo: core.RouteInfo{Topic: "echo", Queue: "q", Weight: 100}}}, services[0].Routes)
}

func TestDiscoverReportsADeniedQuestion(t *testing.T) {
	t.Parallel()
	server := patchbaytest.NewServer(t, patchbaytest.NoJetStream(),
		patchbaytest.Config(`authorization { users: [{user: a, password: a, permissions: {publish: {deny: "$SRV.>"}}}] }`))
	nc := server.Connect(t, nats.UserInfo("a", "a"), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	_, _, err := discovery.Services(t.Context(), patchbaytest.Start(t, core.Config{Name: "client", Conn: nc}), discovery.Query{})
	require.ErrorContains(t, err, "$SRV.INFO")
}
