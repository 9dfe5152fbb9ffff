package streaming_test

import (
	"context"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

type bridged = streaming.Message[int]

func (s service) bridge(o streaming.Subscription) *streaming.Sub {
	s.Helper()
	sub, err := s.Subscribe(s.Context(), o)
	require.NoError(s, err)
	return sub
}

func serve(t *testing.T, host *core.Host, pattern string) *seen[bridged] {
	t.Helper()
	got := &seen[bridged]{}
	_, err := core.Define[bridged, any](pattern).Add(host, func(_ context.Context, m bridged) (any, error) {
		got.add(m)
		if m.Data < 0 {
			return nil, streaming.Permanent(errFailed)
		}
		return nil, nil
	})
	require.NoError(t, err)
	return got
}

func TestBridgeGivesEachServiceItsOwnMessages(t *testing.T) {
	w := newWorld(t)
	declared := streaming.Config{Subscriptions: []streaming.Subscription{{Subject: "numbers", Pattern: "kind:x"}}}
	a, b := w.configured("a", declared), w.service("b")
	general, special := serve(t, a.host, "topic:natss.numbers"), serve(t, b.host, "topic:natss.numbers,kind:x")
	b.bridge(streaming.Subscription{Subject: "numbers", Pattern: "kind:x"})
	for n := 1; n <= 5; n++ {
		var ack streaming.Ack
		require.NoError(t, a.host.Act(t.Context(), "topic:natss,cmd:publish", map[string]any{"subject": "numbers", "data": n * 10}, &ack))
		assert.EqualValues(t, n, ack.Sequence)
	}
	a.settle()
	for _, got := range [][]bridged{general.all(), special.all()} {
		require.Len(t, got, 5)
		assert.WithinDuration(t, time.Now(), got[1].Time, patience)
		assert.Equal(t, bridged{Data: 20, Subject: "numbers", Sequence: 2, Time: got[1].Time, Deliveries: 1, Attempt: 1}, got[1])
	}
}

func TestMessagesWaitForAHandler(t *testing.T) {
	for _, forward := range []bool{false, true} {
		t.Run("forward="+strconv.FormatBool(forward), func(t *testing.T) {
			w := newWorld(t)
			s := w.service("a")
			s.bridge(streaming.Subscription{Subject: "numbers", Forward: forward, MaxAttempts: 1})
			s.send(1, 3)
			s.awaitHealth(streaming.ErrNoHandler)
			host := s.host
			if forward {
				host = w.server.Host(t, "worker")
			}
			got := serve(t, host, "topic:natss.numbers")
			s.send(-1, -1)
			s.settle()
			require.Len(t, got.all(), 4)
			for i, m := range got.all() {
				assert.Equal(t, []int{i + 1, 1, 1}, []int{int(m.Sequence), m.Attempt, m.Deliveries})
			}
			letters := s.letters()
			require.Len(t, letters, 1)
			assert.Equal(t, streaming.CausePermanent, letters[0].Cause)
			assert.NoError(t, s.health())
		})
	}
}

func TestAForwardThatNATSDeniesUsesNoAttempt(t *testing.T) {
	w := newWorld(t, patchbaytest.Config(`no_auth_user: a
		authorization { users: [{user: a, password: a, permissions: {publish: {deny: "natss.>"}}}] }`))
	s := w.service("a")
	s.bridge(streaming.Subscription{Subject: "numbers", Forward: true, MaxAttempts: 1})
	s.send(1, 1)
	s.awaitHealth(streaming.ErrNoHandler)
	assert.ErrorContains(t, s.health(), "natss.numbers")
	assert.Empty(t, s.letters())
}

func TestAForwardedMessageOutlivesItsHandlersProcess(t *testing.T) {
	w := newWorld(t)
	quick := func(name string) core.Config {
		return core.Config{Name: name, Conn: w.server.Connect(t), Heartbeat: 200 * time.Millisecond}
	}
	s := service{T: t}
	s.host = patchbaytest.Start(t, quick("a"), func(host *core.Host) (err error) {
		s.Streams, err = streaming.New(host, streaming.Config{})
		return err
	})
	doomed, died := patchbaytest.Start(t, quick("worker")), make(chan struct{})
	_, err := doomed.Add("topic:natss.numbers", func(context.Context, *core.Request) (any, error) {
		doomed.Conn().Close()
		close(died)
		return nil, nil
	})
	require.NoError(t, err)
	s.bridge(streaming.Subscription{Subject: "numbers", Forward: true, Backoff: soon})
	s.send(1, 1)
	<-died
	got := serve(t, w.server.Host(t, "worker"), "topic:natss.numbers").await(t, 1)
	assert.Equal(t, []int{1, 2}, []int{got[0].Data, got[0].Attempt})
}

func TestBridgeKeepsOddTextAsText(t *testing.T) {
	w := newWorld(t)
	s := w.service("a")
	got := serve(t, s.host, "topic:natss.odd.*")
	s.bridge(streaming.Subscription{Subject: "odd.*"})
	const subject = `odd.a,cmd:"x"\`
	for _, body := range []string{`1,"admin":true`, ``, `{"a":tru}`, `"text"`, "\r\n7\r\n"} {
		_, err := w.js.Publish(t.Context(), subject, []byte(body))
		require.NoError(t, err)
	}
	s.settle()
	require.Len(t, got.all(), 1)
	assert.Equal(t, subject, got.all()[0].Subject)
	require.Len(t, s.letters(), 4)
	for _, l := range s.letters() {
		assert.Equal(t, []any{streaming.CauseParse, 1}, []any{l.Cause, l.Attempts})
	}
	assert.Contains(t, s.letters()[1].Reason, "the body is empty")
	assert.Contains(t, s.letters()[2].Reason, "the body is not JSON")
}

func TestPublishActionIsLocalUnlessExposed(t *testing.T) {
	w := newWorld(t)
	w.service("private")
	caller := w.server.Host(t, "caller")
	publish := func(host *core.Host, in map[string]any) error {
		return host.Act(t.Context(), "topic:natss,cmd:publish", in, nil)
	}
	require.ErrorIs(t, publish(caller, map[string]any{"subject": "open.a", "data": 1}), core.ErrUnavailable)
	s := w.configured("gate", streaming.Config{Expose: []string{"open.*"}})
	require.NoError(t, publish(caller, map[string]any{"subject": "open.a", "data": nil}))
	require.ErrorIs(t, publish(caller, map[string]any{"subject": "secret", "data": 1}), core.ErrForbidden)
	require.ErrorIs(t, publish(caller, map[string]any{"subject": "open.*", "data": 1}), core.ErrInvalid)
	require.ErrorContains(t, publish(caller, map[string]any{"subject": "open.a"}), `"data"`)
	require.NoError(t, publish(s.host, map[string]any{"subject": "secret", "data": 1}))
}

func TestMiddlewareMetadataAndTraceCrossTheStore(t *testing.T) {
	w := newWorld(t)
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	served, metas := &seen[core.Request]{}, &seen[map[string]string]{}
	s := w.service("a", func(host *core.Host) error {
		return host.UseCaller(func(next core.Handler) core.Handler {
			return func(ctx context.Context, req *core.Request) (any, error) {
				assert.Equal(t, core.KindDurable, req.Kind)
				req.SetHeader("traceparent", parent)
				req.SetHeader("X-Token", "secret")
				_, _ = next(ctx, req) // as middleware that retries would
				return next(ctx, req)
			}
		})
	}, func(host *core.Host) error {
		return host.Use(func(next core.Handler) core.Handler {
			return func(ctx context.Context, req *core.Request) (any, error) {
				served.add(*req)
				return next(ctx, req)
			}
		})
	})
	s.handle(streaming.Subscription{}, func(ctx context.Context, _ int) error {
		metas.add(core.AllMeta(ctx))
		return streaming.Permanent(errFailed)
	})
	ctx := core.WithAllMeta(t.Context(), map[string]string{"tenant": "a&b\n", "AuthoriZation": "secret"})
	_, err := numbers.Publish(ctx, s.host, 1, streaming.Header("Colour", "red"))
	require.NoError(t, err)
	foreign := nats.Header{"Authorization": {"secret"}, "Patchbay-Meta": {"authorization=secret&tenant=c"}}
	_, err = w.js.PublishMsg(t.Context(), &nats.Msg{Subject: "numbers", Header: foreign, Data: []byte("2")})
	require.NoError(t, err)
	s.settle()

	assert.Equal(t, []map[string]string{{"tenant": "a&b\n"}, {"tenant": "c"}}, metas.all())
	req := served.all()[0]
	assert.Equal(t, []any{core.KindDurable, true, parent}, []any{req.Kind, req.InProcess, req.Header.Get("traceparent")})
	stored, err := w.stream("numbers").GetMsg(t.Context(), 1)
	require.NoError(t, err)
	want := nats.Header{"Colour": {"red"}, "Patchbay-Meta": {"tenant=a%26b%0A"}, "traceparent": {parent}}
	assert.Equal(t, want, s.letters()[0].Header)
	want["Nats-Msg-Id"] = stored.Header["Nats-Msg-Id"]
	assert.Equal(t, want, stored.Header)
	letter, err := w.stream("$PATCHBAY.1.dead.>").GetMsg(t.Context(), 2)
	require.NoError(t, err)
	assert.Equal(t, []string{"", "tenant=c"}, []string{letter.Header.Get("Authorization"), letter.Header.Get("Patchbay-Meta")})
}

func TestSubscriptionsShowOnAnUnconnectedHost(t *testing.T) {
	host, err := core.New(core.Config{Name: "a"})
	require.NoError(t, err)
	_, err = numbers.On(host, new(seen[int]).handle)
	require.ErrorContains(t, err, "lacks the plugin")
	s, err := streaming.New(host, streaming.Config{Subscriptions: []streaming.Subscription{{Subject: "news", Queue: "readers"}}})
	require.NoError(t, err)
	_, err = numbers.On(host, new(seen[int]).handle)
	require.NoError(t, err)
	var got [][]any
	for _, route := range host.Routes()[1:] {
		info := route.Info()
		got = append(got, []any{info.Notes["patchbay.durable.subject"], info.Notes["patchbay.durable.queue"], info.In})
	}
	assert.Equal(t, [][]any{{"news", "readers", nil}, {"numbers", "a", reflect.TypeFor[int]()}}, got)
	_, err = s.Publish(t.Context(), "news", 1)
	require.ErrorIs(t, err, core.ErrUnavailable)
	require.ErrorContains(t, host.Start(t.Context()), "no NATS connection")
}

func TestJetStreamDomain(t *testing.T) {
	w := newWorld(t, patchbaytest.Options(func(o *server.Options) { o.JetStreamDomain = "hub" }))
	in := func(domain string) service {
		return w.service("a", func(host *core.Host) error { return core.Decorate(host, connect.JetStream{Domain: domain}) })
	}
	_, err := numbers.Publish(t.Context(), in("elsewhere").host, 1)
	require.ErrorIs(t, err, core.ErrUnavailable)
	s := in("hub")
	s.send(1, 2)
	got, _ := s.collect(streaming.Subscription{})
	assert.Equal(t, span(1, 2), got.await(t, 2))
}
