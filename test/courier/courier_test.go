package courier_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"example.com/patchbay-tests/courier"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func TestMain(m *testing.M) {
	// After a drain, nats.go's goroutine waits out its own timeout.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/nats-io/nats%2ego.(*Conn).checkDrained"))
}

const patience = 30 * time.Second

var asParcel = core.Attach(courier.Parcel)

func plugin(cfg courier.Config) patchbaytest.Setup {
	return func(h *core.Host) error {
		_, err := courier.New(h, cfg)
		return err
	}
}

func route(pattern string, handle core.Handler, opts ...core.RouteOption) patchbaytest.Setup {
	return func(h *core.Host) error {
		_, err := h.Add(pattern, handle, opts...)
		return err
	}
}

func describe(ctx context.Context, req *core.Request) (any, error) {
	req.SetReplyHeader("Stamp", "paid")
	return fmt.Sprint(req.Kind, " ", req.Kind == courier.Parcel, " ", core.Meta(ctx, courier.MetaBadge)), nil
}

// waiter is a handler that waits until its call ends, and says why.
type waiter chan error

func (w waiter) handle(ctx context.Context, _ *core.Request) (any, error) {
	w <- nil
	<-ctx.Done()
	w <- ctx.Err()
	return nil, ctx.Err()
}

func receive[T any](t *testing.T, from <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-from:
	case <-time.After(patience):
		t.Fatal("nothing arrived")
	}
	return v
}

func actLater(ctx context.Context, h *core.Host, pattern string, opts ...core.CallOption) <-chan error {
	done := make(chan error, 1)
	go func() { done <- h.Act(ctx, pattern, nil, nil, append(opts, core.Timeout(time.Hour))...) }()
	return done
}

func requireLog(t *testing.T, h *core.Host, want ...courier.Record) {
	t.Helper()
	c, _ := core.Decoration[*courier.Courier](h)
	require.EventuallyWithT(t, func(t *assert.CollectT) { assert.ElementsMatch(t, want, c.Log()) }, patience, time.Millisecond)
}

func awaitRoute(t *testing.T, h *core.Host, pattern string) {
	t.Helper()
	require.Eventually(t, func() bool {
		entries, _ := h.Table(t.Context(), "post")
		return slices.ContainsFunc(entries, func(e core.Entry) bool { return e.Pattern == pattern })
	}, patience, time.Millisecond)
}

func TestAKindTravelsOverNATS(t *testing.T) {
	t.Parallel()
	for _, topicOnly := range []bool{false, true} {
		s := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
		service := s.Host(t, "post", plugin(courier.Config{}), route("topic:post", describe))
		caller := patchbaytest.Start(t, core.Config{Name: "caller", Conn: s.Connect(t), TopicOnly: topicOnly}, plugin(courier.Config{}))
		awaitRoute(t, caller, "topic:post")
		var got string
		require.NoError(t, caller.Act(t.Context(), "topic:post", nil, &got, asParcel))
		assert.Equal(t, "parcel true ", got)
		requireLog(t, caller, courier.Record{Kind: courier.Parcel})
		requireLog(t, service, courier.Record{Kind: courier.Parcel, Served: true})
	}
}

func TestARelayWithoutThePluginKeepsAKindAndObeysItsTraits(t *testing.T) {
	t.Parallel()
	// NATS gives a call to the queue group's member on the caller's side of the link.
	p, waits := patchbaytest.NewLeaf(t, patchbaytest.NoJetStream()), make(waiter, 2)
	p.Near.Host(t, "post", plugin(courier.Config{}), route("topic:post,cmd:describe", describe), route("topic:post,cmd:wait", waits.handle))
	relay := p.Far.Host(t, "relay", route("topic:post,cmd:other", describe))
	awaitRoute(t, relay, "topic:post,cmd:wait")
	relayed := make(chan driver.Kind, 2)
	relay.Driver().Tap(func(c driver.Call) { relayed <- c.Message.Kind })
	caller := patchbaytest.Start(t, core.Config{Name: "caller", Conn: p.Far.Connect(t), TopicOnly: true})

	var got string
	require.NoError(t, caller.Act(t.Context(), "topic:post,cmd:describe", nil, &got, asParcel))
	assert.Equal(t, "parcel true ", got)
	assert.Equal(t, courier.Parcel, receive(t, relayed))

	// For an ordinary act, this Stop would wait for an hour.
	call := actLater(t.Context(), caller, "topic:post,cmd:wait", asParcel)
	require.NoError(t, receive(t, waits))
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.NoError(t, relay.Stop(ctx))
	require.ErrorIs(t, receive(t, call), core.ErrUnavailable)
	require.ErrorIs(t, receive(t, waits), context.Canceled)
}

func TestAGuardIsEnforcedAndInherited(t *testing.T) {
	t.Parallel()
	s := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	service := s.Host(t, "post", plugin(courier.Config{}), route("topic:post,cmd:open", describe, courier.Badge("gold")))
	s.Host(t, "german", plugin(courier.Config{}), route("topic:post,cmd:open,country:DE", describe))
	bare := s.Host(t, "french", route("topic:post,cmd:open,country:FR", describe))
	caller, gold := s.Host(t, "caller"), core.WithMeta(t.Context(), courier.MetaBadge, "gold")

	for _, pattern := range []string{"topic:post,cmd:open", "topic:post,cmd:open,country:DE"} {
		err := caller.Act(t.Context(), pattern, nil, nil)
		require.ErrorIs(t, err, courier.ErrNoBadge)
		assert.True(t, core.NotRun(err))
		require.NoError(t, caller.Act(gold, pattern, nil, nil))
	}
	require.ErrorIs(t, caller.Act(gold, "topic:post,cmd:open,country:FR", nil, nil), core.ErrForbidden)
	_, err := bare.Add("topic:post,cmd:weigh", describe, courier.Badge("gold"))
	require.ErrorContains(t, err, "courier")

	c, _ := core.Decoration[*courier.Courier](service)
	assert.Contains(t, c.Log(), courier.Record{Served: true, Error: "NoBadge"})
}

// overHTTP returns a service and its caller, which have no NATS.
func overHTTP(t *testing.T, routes ...patchbaytest.Setup) (service, caller *core.Host) {
	t.Parallel()
	address := fmt.Sprint("127.0.0.1:", patchbaytest.Port(t))
	service = patchbaytest.Host(t, append(routes, plugin(courier.Config{Topic: "post", Listen: address}))...)
	return service, patchbaytest.Host(t, plugin(courier.Config{Topic: "post", Peer: address}))
}

func TestATransportCarriesCallsAndErrors(t *testing.T) {
	service, caller := overHTTP(t,
		route("topic:post,cmd:describe", describe, courier.Badge("gold")),
		route("topic:post,cmd:private", describe, core.Local()),
		route("topic:post,cmd:fail", func(context.Context, *core.Request) (any, error) { return nil, io.ErrShortWrite }))
	var got string
	var header nats.Header
	gold := core.WithMeta(t.Context(), courier.MetaBadge, "gold")
	require.NoError(t, caller.Act(gold, "topic:post,cmd:describe", nil, &got, asParcel, core.ReplyHeader(&header)))
	assert.Equal(t, []string{"parcel true gold", "paid"}, []string{got, header.Get("Stamp")})

	require.ErrorIs(t, caller.Act(t.Context(), "topic:post,cmd:describe", nil, nil), courier.ErrNoBadge)
	require.ErrorIs(t, caller.Act(t.Context(), "topic:post,cmd:private", nil, nil), core.ErrNotFound)
	require.ErrorIs(t, caller.Act(t.Context(), "topic:post,cmd:fail", nil, nil), io.ErrShortWrite)
	want := []courier.Record{{Kind: courier.Parcel}, {Error: "NoBadge"}, {Error: "NotFound"}, {Error: core.NameHandlerError}}
	requireLog(t, caller, want...)
	for i := range want {
		want[i].Served = true
	}
	requireLog(t, service, want...)

	require.NoError(t, service.Stop(t.Context()))
	err := caller.Act(gold, "topic:post,cmd:describe", nil, nil)
	require.ErrorIs(t, err, core.ErrUnavailable)
	assert.True(t, core.NotRun(err))
}

func TestATransportCarriesEvents(t *testing.T) {
	heard := make(chan string, 1)
	_, caller := overHTTP(t, func(h *core.Host) error {
		_, err := h.On("topic:post", func(ctx context.Context, req *core.Request) error {
			heard <- fmt.Sprint(req.Kind, " ", core.Meta(ctx, "from"))
			return nil
		})
		return err
	})
	require.NoError(t, caller.Publish(core.WithMeta(t.Context(), "from", "ann"), "topic:post", nil))
	assert.Equal(t, "event ann", receive(t, heard))
}

func TestATransportsCallsKeepLimitsDeadlinesAndCancellation(t *testing.T) {
	waits := make(waiter, 2)
	service, caller := overHTTP(t, route("topic:post", waits.handle, core.Limit(core.Limits{Concurrency: 1, Queue: -1})))
	ctx, cancel := context.WithCancel(t.Context())
	call := actLater(ctx, caller, "topic:post")
	require.NoError(t, receive(t, waits))
	require.ErrorIs(t, caller.Act(t.Context(), "topic:post", nil, nil), core.ErrOverloaded)
	cancel()
	require.ErrorIs(t, receive(t, call), context.Canceled)
	require.ErrorIs(t, receive(t, waits), context.Canceled)

	require.Eventually(t, func() bool { return service.Routes()[0].Stats().Active == 0 }, patience, time.Millisecond)
	require.ErrorIs(t, caller.Act(t.Context(), "topic:post", nil, nil, core.Timeout(300*time.Millisecond)), context.DeadlineExceeded)
}
