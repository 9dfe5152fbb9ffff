package core_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

func counts(pattern string, n *atomic.Int64, opts ...core.RouteOption) setup {
	return func(h *core.Host) error {
		_, err := h.On(pattern, func(context.Context, *core.Request) error { n.Add(1); return nil }, opts...)
		return err
	}
}

func TestEachServiceGetsAnEventOnce(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	var mail, audit, cache, newer, pooled atomic.Int64
	hosts := []*core.Host{
		s.Host(t, "mail", counts("topic:order.new", &mail), counts("topic:order.*", &cache, core.Broadcast())),
		s.Host(t, "mail", counts("topic:order.new", &mail), counts("topic:order.*", &cache, core.Broadcast()), counts("topic:order.new,n:1", &newer)),
		s.Host(t, "audit", counts("topic:>", &audit), counts("topic:order.new", &pooled, core.Queue("pool"))),
		s.Host(t, "other", counts("topic:order.>", &pooled, core.Queue("pool"))),
	}
	nc := s.Connect(t)
	for range 50 {
		require.NoError(t, hosts[0].Publish(t.Context(), "topic:order.new,n:1", nil))
		require.NoError(t, nc.Publish("order.new", []byte(`{"n":1}`)))
	}
	require.NoError(t, nc.Flush())
	require.ErrorIs(t, hosts[0].Act(t.Context(), "topic:unserved", nil, nil), core.ErrUnavailable, "only a listener is there")
	for _, h := range hosts {
		require.NoError(t, h.Stop(t.Context()))
	}
	assert.Equal(t, []int64{100, 100, 200, 100, 100}, []int64{mail.Load(), audit.Load(), cache.Load(), newer.Load(), pooled.Load()})
}

func TestAnEventRunsOneActionEvenIfItIsLocal(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	var heard atomic.Int64
	tax, de := s.Host(t, "tax", says(general, ""), counts(general, &heard)), s.Host(t, "de", says(german, "", core.Local()))
	require.NoError(t, de.Publish(t.Context(), german, nil))
	require.NoError(t, errors.Join(de.Stop(t.Context()), tax.Stop(t.Context())))
	assert.Equal(t, []int64{1, 0, 1}, []int64{de.Routes()[0].Stats().Calls, tax.Routes()[0].Stats().Calls, heard.Load()})
}

func TestAListenerWithABacklogRemovesItself(t *testing.T) {
	t.Parallel()
	h, g, removed := newServer(t).Host(t, "once"), newGate(), make(chan error, 20)
	_, err := h.On("topic:t", func(ctx context.Context, req *core.Request) error {
		_, _ = g.handle(ctx, req)
		removed <- req.Route.Remove(ctx)
		return nil
	}, core.Limit(core.Limits{Concurrency: 1, Queue: 1}), core.Timeout(time.Hour))
	require.NoError(t, err)
	for range cap(removed) {
		require.NoError(t, h.Publish(t.Context(), "topic:t", nil))
	}
	require.NoError(t, h.Flush(t.Context()))
	g.open()
	for range cap(removed) {
		require.NoError(t, receive(t, removed))
	}
}

func TestActionsAndListenersCannotShareAGroup(t *testing.T) {
	h := patchbaytest.Host(t, says("topic:a.*", "", core.Queue("q")))
	require.ErrorContains(t, counts("topic:a.b", nil, core.Queue("q"))(h), "cannot share")
	require.NoError(t, counts("topic:b", nil, core.Queue("q"))(h))
}

func TestABurstWaitsForASerialListener(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	h, event := s.Host(t, "slow"), core.DefineEvent[sumIn]("topic:burst")
	var seen []int
	_, err := event.On(h, func(_ context.Context, in sumIn) error {
		seen = append(seen, in.A)
		return nil
	}, core.Limit(core.Limits{Concurrency: 1, Queue: 4}))
	require.NoError(t, err)
	var want []int
	for i := range 5000 {
		want = append(want, i)
		require.NoError(t, event.Publish(t.Context(), h, sumIn{A: i}))
	}
	require.NoError(t, h.Stop(t.Context()))
	assert.Equal(t, want, seen)
}
