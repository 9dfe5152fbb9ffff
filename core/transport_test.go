package core_test

import (
	"context"
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

// pipe carries the topic "far" to another host in this process.
func pipe(to **core.Host) setup {
	send := func(ctx context.Context, req *core.Request) (any, error) {
		d := core.Delivery{
			Request: core.Request{Topic: req.Topic, Body: req.Body}, Queue: "patchbay", Value: "piped",
			Meta: core.AllMeta(ctx), Depth: core.Depth(ctx) + 1, Timeout: time.Until(req.Deadline()),
		}
		if req.Kind == core.KindEvent {
			(*to).Notify(d)
			return nil, nil
		}
		got := <-accept(*to, d)
		if got.err != nil {
			return nil, got.err
		}
		return got.body, nil
	}
	serve := func(context.Context, *core.Route) (func(context.Context) error, error) {
		return func(context.Context) error { return nil }, nil
	}
	return func(h *core.Host) error { return h.SetTransport("far", core.Transport{Send: send, Serve: serve}) }
}

type response struct {
	body core.Raw
	err  *core.Error
}

func accept(h *core.Host, d core.Delivery) <-chan response {
	done := make(chan response, 1)
	h.Accept(d, func(body core.Raw, err *core.Error) { done <- response{body, err} })
	return done
}

func delivery(body string) core.Delivery {
	return core.Delivery{Request: core.Request{Topic: "far", Body: []byte(body)}, Queue: "patchbay"}
}

func TestTransportCarriesWhatIsNotHere(t *testing.T) {
	var a, b *core.Host
	events := make(chan string, 2)
	b = patchbaytest.Host(t, pipe(&a), says("topic:far,cmd:both", "b"), says("topic:far,cmd:private", "b", core.Local()),
		route("topic:far,cmd:context", func(ctx context.Context, req *core.Request) (any, error) {
			value, _ := core.Delivered[string](req)
			return []any{value, core.Meta(ctx, "user"), req.InProcess, time.Until(req.Deadline()) > time.Minute}, nil
		}),
		route("topic:far,cmd:event", func(context.Context, *core.Request) (any, error) { events <- "action"; return nil, nil }),
		func(h *core.Host) error {
			_, err := h.On("topic:far", func(context.Context, *core.Request) error { events <- "listener"; return nil }, core.Queue("patchbay"))
			return err
		})
	a = patchbaytest.Host(t, pipe(&b), says("topic:far,cmd:both", "a"))

	requireAnswer(t, "a", a, "topic:far,cmd:both")
	var got json.RawMessage
	require.NoError(t, a.Act(t.Context(), "topic:far,cmd:both", nil, &got, core.ViaTransport()))
	assert.JSONEq(t, `"b"`, string(got))
	require.NoError(t, a.Act(core.WithMeta(t.Context(), "user", "ann"), "topic:far,cmd:context", nil, &got, core.Timeout(time.Hour)))
	assert.JSONEq(t, `["piped","ann",false,true]`, string(got))
	require.ErrorIs(t, a.Act(t.Context(), "topic:far,cmd:private", nil, nil), core.ErrNotFound)
	require.ErrorIs(t, a.Act(t.Context(), "topic:far,cmd:both", nil, nil, core.To(b.ID())), core.ErrInvalid)

	require.NoError(t, a.Publish(t.Context(), "topic:far,cmd:event", nil))
	assert.ElementsMatch(t, []string{"action", "listener"}, []string{receive(t, events), receive(t, events)})

	other := delivery(`{"cmd":"both"}`)
	other.Queue = "other"
	assert.Empty(t, accept(b, other), "the action's own group answers")
	assert.ErrorIs(t, receive(t, accept(b, delivery(`{"topic":"near"}`))).err, core.ErrInvalid)
}

func TestTransportBoundsLoops(t *testing.T) {
	var h *core.Host
	calls := make(chan int, 2*core.MaxDepth)
	h = patchbaytest.Host(t, pipe(&h), route("topic:far", func(ctx context.Context, _ *core.Request) (any, error) {
		calls <- core.Depth(ctx)
		return nil, h.Act(ctx, "topic:far", nil, nil, core.ViaTransport())
	}))
	require.ErrorIs(t, h.Act(t.Context(), "topic:far", nil, nil), core.ErrLoop)
	assert.Len(t, calls, core.MaxDepth)

	deep := delivery(`{}`)
	deep.Depth = 256
	assert.ErrorIs(t, receive(t, accept(h, deep)).err, core.ErrLoop)
}

func TestAcceptKeepsLimitsAndStopWaits(t *testing.T) {
	var h *core.Host
	g := newGate()
	defer g.open()
	h = patchbaytest.Host(t, pipe(&h),
		route("topic:far", g.handle, core.Limit(core.Limits{Concurrency: 1, Queue: -1}), core.Timeout(time.Hour)),
		route("topic:far,cmd:slow", func(ctx context.Context, _ *core.Request) (any, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}, core.Timeout(time.Millisecond)))
	assert.ErrorIs(t, receive(t, accept(h, delivery(`{"cmd":"slow"}`))).err, context.DeadlineExceeded)

	first := accept(h, delivery(`{}`))
	receive(t, g.entered)
	assert.ErrorIs(t, receive(t, accept(h, delivery(`{}`))).err, core.ErrOverloaded)
	stopped := async(func() error { return h.Stop(context.Background()) })
	g.open()
	require.NoError(t, receive(t, stopped))
	require.Len(t, first, 1)
	assert.JSONEq(t, `"done"`, string((<-first).body))
	assert.ErrorIs(t, receive(t, accept(h, delivery(`{}`))).err, core.ErrUnavailable)
}

func TestSetTransportChecksItsArguments(t *testing.T) {
	h, err := core.New(core.Config{})
	require.NoError(t, err)
	require.ErrorIs(t, h.SetTransport("far", core.Transport{}), core.ErrInvalid)
	require.NoError(t, pipe(&h)(h))
	require.ErrorContains(t, pipe(&h)(h), "already has a transport")
}
