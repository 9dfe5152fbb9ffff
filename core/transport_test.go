package core_test

import (
	"context"
	"encoding/json"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
)

// sendFunc is a transport that only sends, and records the topics that it is asked to serve.
type sendFunc struct {
	send   func(context.Context, driver.Message) driver.Reply
	served func(topic string)
}

func (f sendFunc) Send(ctx context.Context, m driver.Message, _ driver.Target) driver.Reply {
	return f.send(ctx, m)
}

func (f sendFunc) Serve(_ context.Context, routes []driver.Route) error {
	for _, r := range routes {
		f.served(r.Info().Topic)
	}
	return nil
}

func (sendFunc) Leave(context.Context, []driver.Route, bool) error { return nil }

type pipedKey struct{}

// pipe carries the topic "far" to another host in this process.
func pipe(to **core.Host) setup {
	send := func(_ context.Context, m driver.Message) driver.Reply {
		m.Reach, m.Queue, m.Context = 0, "patchbay", context.WithValue(context.Background(), pipedKey{}, "piped")
		return <-accept(*to, m)
	}
	return func(h *core.Host) error { return h.Driver().SetTransport("far", sendFunc{send, func(string) {}}) }
}

func accept(h *core.Host, m driver.Message) <-chan driver.Reply {
	done := make(chan driver.Reply, 1)
	h.Driver().Receive(m, driver.Address{Responder: driver.ResponderFunc(func(r driver.Reply) { done <- r })})
	return done
}

func delivery(body string) driver.Message {
	return driver.Message{Topic: "far", Body: []byte(body), Queue: "patchbay"}
}

func TestTransportCarriesWhatIsNotHere(t *testing.T) {
	var a, b *core.Host
	events := make(chan string, 2)
	b = patchbaytest.Host(t, pipe(&a), says("topic:far,cmd:both", "b"), says("topic:far,cmd:private", "b", core.Local()),
		route("topic:far,cmd:context", func(ctx context.Context, req *core.Request) (any, error) {
			value := ctx.Value(pipedKey{})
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
	require.NoError(t, a.Act(t.Context(), "topic:far,cmd:both", nil, &got, core.Attach(driver.OtherHosts)))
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
	assert.ErrorIs(t, receive(t, accept(b, delivery(`[]`))).Err, core.ErrInvalid)
}

func TestTransportBoundsLoops(t *testing.T) {
	var h *core.Host
	calls := make(chan int, 2*driver.MaxDepth)
	h = patchbaytest.Host(t, pipe(&h), route("topic:far", func(ctx context.Context, _ *core.Request) (any, error) {
		calls <- 1
		return nil, h.Act(ctx, "topic:far", nil, nil, core.Attach(driver.OtherHosts))
	}))
	require.ErrorIs(t, h.Act(t.Context(), "topic:far", nil, nil), core.ErrLoop)
	assert.Len(t, calls, driver.MaxDepth)

	deep := delivery(`{}`)
	deep.Depth = 255
	assert.ErrorIs(t, receive(t, accept(h, deep)).Err, core.ErrLoop)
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
	assert.ErrorIs(t, receive(t, accept(h, delivery(`{"cmd":"slow"}`))).Err, context.DeadlineExceeded)

	first := accept(h, delivery(`{}`))
	receive(t, g.entered)
	assert.ErrorIs(t, receive(t, accept(h, delivery(`{}`))).Err, core.ErrOverloaded)
	stopped := async(func() error { return h.Stop(context.Background()) })
	g.open()
	require.NoError(t, receive(t, stopped))
	require.Len(t, first, 1)
	assert.JSONEq(t, `"done"`, string((<-first).Body))
	assert.ErrorIs(t, receive(t, accept(h, delivery(`{}`))).Err, core.ErrUnavailable)
}

func TestSetTransportChecksItsArguments(t *testing.T) {
	h, err := core.New(core.Config{})
	require.NoError(t, err)
	require.ErrorIs(t, h.Driver().SetTransport("far", nil), core.ErrInvalid)
	require.NoError(t, pipe(&h)(h))
	require.ErrorContains(t, pipe(&h)(h), "already has a transport")
}

func TestATransportTakesWhatItsWildcardCovers(t *testing.T) {
	served := map[string]string{}
	carries := func(topic string) setup {
		return func(h *core.Host) error {
			return h.Driver().SetTransport(topic, sendFunc{
				send: func(context.Context, driver.Message) driver.Reply {
					return driver.Reply{Body: []byte(strconv.Quote(topic))}
				},
				served: func(route string) { served[route] = topic },
			})
		}
	}
	h := patchbaytest.Host(t, carries("a.*"), carries("a.>"), carries("a.b"),
		says("topic:a.*.*,cmd:own", "own"), says("topic:a.c,cmd:own", "own"), says("topic:b.*", "own"))
	assert.Equal(t, map[string]string{"a.*.*": "a.>", "a.c": "a.*"}, served)
	for pattern, want := range map[string]string{"topic:a.b": "a.b", "topic:a.c": "a.*", "topic:a.b.c": "a.>", "topic:a.b.c,cmd:own": "own"} {
		requireAnswer(t, want, h, pattern)
	}
	_, err := h.Instances(t.Context(), "topic:a.c,cmd:own", nil)
	require.ErrorIs(t, err, core.ErrInvalid, "a list of this host alone would pass for complete")
}

func TestAnAbandonedLocalCallIsNotSentThroughTheTransport(t *testing.T) {
	t.Parallel()
	stuck, sent := newGate(), make(chan string, 1)
	defer stuck.open()
	h := unstarted(t, core.Config{}, route("topic:far", stuck.handle), func(h *core.Host) error {
		return h.Driver().SetTransport("far", sendFunc{func(_ context.Context, m driver.Message) driver.Reply {
			sent <- m.Topic
			return driver.Reply{}
		}, func(string) {}})
	})
	require.NoError(t, h.Start(t.Context()))
	called := async(func() error { return h.Act(t.Context(), "topic:far", nil, nil) })
	receive(t, stuck.entered)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorContains(t, h.Stop(ended), "abandoned")
	require.ErrorIs(t, receive(t, called), core.ErrUnavailable)
	assert.Empty(t, sent)
}
