package streaming_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func TestAStreamIsMadeAndRefusesWhenFull(t *testing.T) {
	w := newWorld(t)
	s := w.configured("a", streaming.Config{Streams: streaming.StreamConfig{MaxMessages: 2}})
	s.send(1, 2)
	_, err := numbers.Publish(t.Context(), s.host, 3)
	require.ErrorIs(t, err, streaming.ErrFull)
	info := w.stream("numbers").CachedInfo()
	assert.Equal(t, []any{jetstream.FileStorage, 1, uint64(1)}, []any{info.Config.Storage, info.Config.Replicas, info.State.FirstSeq})
	_, err = s.Publish(t.Context(), "large", make(core.Raw, 1<<20))
	require.ErrorIs(t, err, core.ErrTooLarge)
}

func TestAnExistingStreamIsUsedAsItIs(t *testing.T) {
	w := newWorld(t)
	before := w.makeStream(jetstream.StreamConfig{Name: "THEIRS", Subjects: []string{"numbers", "part.a"}, Storage: jetstream.MemoryStorage}).CachedInfo().Config
	s := w.service("a")
	ack, err := numbers.Publish(t.Context(), s.host, 1)
	require.NoError(t, err)
	assert.Equal(t, streaming.Ack{Stream: "THEIRS", Sequence: 1}, ack)
	got, _ := s.collect(streaming.Subscription{})
	got.await(t, 1)
	assert.Equal(t, before, w.stream("numbers").CachedInfo().Config)
	_, err = s.Subscribe(t.Context(), streaming.Subscription{Subject: "part.*"})
	require.ErrorContains(t, err, "only a part")
}

func TestMessageIDsHoldWithinOneSubject(t *testing.T) {
	w := newWorld(t)
	s := w.configured("a", streaming.Config{Streams: streaming.StreamConfig{Subjects: []string{"orders.>"}}})
	var acks [][]any
	for _, subject := range []string{"orders.placed", "orders.paid", "orders.placed"} {
		ack, err := s.Publish(t.Context(), subject, core.Raw("\xff\x00"), streaming.ID("A 1"))
		require.NoError(t, err)
		acks = append(acks, []any{int(ack.Sequence), ack.Duplicate})
	}
	assert.Equal(t, [][]any{{1, false}, {2, false}, {1, true}}, acks)
	got := &seen[string]{}
	_, err := streaming.Define[core.Raw]("orders.*").On(s.host, func(ctx context.Context, body core.Raw) error {
		return got.handle(ctx, streaming.DeliveryFrom(ctx).ID+string(body))
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"A 1\xff\x00", "A 1\xff\x00"}, got.await(t, 2))
}

func TestAnIDThatStartsWithItsSubjectIsKept(t *testing.T) {
	s, got := newWorld(t).service("a"), &seen[string]{}
	ids := []string{"5", "numbers 5", "numbers numbers 5"}
	for _, id := range ids {
		ack, err := numbers.Publish(t.Context(), s.host, 1, streaming.ID(id))
		require.NoError(t, err)
		require.False(t, ack.Duplicate)
	}
	s.handle(streaming.Subscription{}, func(ctx context.Context, _ int) error { return got.handle(ctx, streaming.DeliveryFrom(ctx).ID) })
	assert.Equal(t, ids, got.await(t, 3))
}

func TestServedTopicsAreRefused(t *testing.T) {
	w := newWorld(t)
	s := w.service("a")
	serve(t, w.server.Host(t, "other"), "topic:math.*")
	serve(t, s.host, "topic:own")
	for _, subject := range []string{"math.add", "own"} {
		_, err := s.Publish(t.Context(), subject, 1)
		require.ErrorContains(t, err, "collides")
		_, err = s.Subscribe(t.Context(), streaming.Subscription{Subject: subject})
		require.ErrorContains(t, err, "collides")
	}
	s.send(1, 1)
	_, err := s.host.Add("topic:numbers", func(context.Context, *core.Request) (any, error) { return nil, nil })
	require.ErrorContains(t, err, "collides")
}

func TestAPublishWhoseAnswerIsLostIsStoredOnce(t *testing.T) {
	w := newWorld(t)
	s := w.configured("a", streaming.Config{PublishTimeout: 2500 * time.Millisecond}) // after 3 s it would look the stream up again
	s.send(1, 1)
	copies, err := w.js.Conn().SubscribeSync("numbers")
	require.NoError(t, err)
	silence := func(noAck bool) {
		cfg := w.stream("numbers").CachedInfo().Config
		cfg.NoAck = noAck
		_, err := w.js.UpdateStream(t.Context(), cfg)
		require.NoError(t, err)
	}
	silence(true)
	_, err = numbers.Publish(t.Context(), s.host, 2)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	sent, _, _ := copies.Pending()
	assert.Greater(t, sent, 1)
	assert.EqualValues(t, 2, w.stream("numbers").CachedInfo().State.Msgs)
}

func TestPublishesOutlastAnOutage(t *testing.T) {
	w := newWorld(t)
	s := w.service("a")
	s.send(1, 1)
	w.server.Stop()
	waitFor(t, "the disconnection", s.host.Conn().IsReconnecting)
	var group sync.WaitGroup
	for _, subject := range []string{"numbers", "unknown.so.far"} {
		group.Go(func() {
			_, err := s.Publish(t.Context(), subject, 2)
			assert.NoError(t, err, subject)
		})
	}
	waitFor(t, "a buffered publish", func() bool {
		n, _ := s.host.Conn().Buffered()
		return n > 0
	})
	w.server.Restart()
	group.Wait()
	assert.EqualValues(t, 2, w.stream("numbers").CachedInfo().State.Msgs)
}

func TestStopWaitsForAsynchronousPublishes(t *testing.T) {
	w := newWorld(t)
	s := w.configured("a", streaming.Config{MaxPendingPublishes: 50})
	var receipts []*streaming.Receipt
	for n := range 500 {
		receipts = append(receipts, numbers.PublishAsync(t.Context(), s.host, n))
	}
	require.NoError(t, s.host.Stop(t.Context()))
	for i, r := range receipts {
		ack, err := r.Wait()
		require.NoError(t, err)
		require.EqualValues(t, i+1, ack.Sequence)
	}
	_, err := numbers.PublishAsync(t.Context(), s.host, 1).Wait()
	require.ErrorIs(t, err, core.ErrUnavailable)
}

func TestBatchedPublishesGetTheirOwnAnswers(t *testing.T) {
	w := newWorld(t, patchbaytest.Options(func(o *server.Options) { o.SyncAlways = true }))
	const publishers, each = 32, 12
	s := w.configured("a", streaming.Config{Streams: streaming.StreamConfig{MaxMessages: publishers*each - 10}})
	_, err := numbers.Publish(t.Context(), s.host, -1, streaming.ID("taken"))
	require.NoError(t, err)
	s.ForceBatches("numbers")
	var group sync.WaitGroup
	stored, full := &seen[[2]uint64]{}, &seen[error]{}
	for p := range publishers {
		group.Go(func() {
			for _, n := range span(p*each, (p+1)*each-1) {
				if n == 5 { // spoils its batch, but must not fail the others
					ack, err := numbers.Publish(t.Context(), s.host, n, streaming.ID("taken"))
					assert.True(t, ack.Duplicate, "error: %v", err)
				} else if ack, err := numbers.Publish(t.Context(), s.host, n); err == nil {
					stored.add([2]uint64{ack.Sequence, uint64(n)})
				} else if assert.ErrorIs(t, err, streaming.ErrFull) {
					full.add(err)
				}
			}
		})
	}
	group.Wait()
	assert.Len(t, full.all(), 10)
	stream, batched := w.stream("numbers"), 0
	for _, pair := range stored.all() {
		msg, err := stream.GetMsg(t.Context(), pair[0])
		require.NoError(t, err)
		require.Equal(t, strconv.FormatUint(pair[1], 10), string(msg.Data))
		batched += len(msg.Header["Nats-Batch-Id"])
	}
	if patchbaytest.ServerIsAtLeast(t, "2.12") {
		assert.Positive(t, batched)
	}
}

func TestBadInputIsNamed(t *testing.T) {
	w := newWorld(t)
	s := w.service("a")
	for want, o := range map[string]streaming.Subscription{
		"is empty":          {},
		"white space":       {Subject: "a b"},
		"empty part":        {Subject: "a..b"},
		"limit is 240":      {Subject: strings.Repeat("a", 5000)},
		"with a wildcard":   {Subject: "*.news"},
		"reserved":          {Subject: "$JS.API.INFO"},
		"only one of start": {Subject: "a", Start: streaming.StartNew, StartSequence: 1},
		"all, new or last":  {Subject: "a", Start: "first"},
		"ack_wait":          {Subject: "a", AckWait: 2000},
		"strict":            {Subject: "a", Strict: true, Concurrency: 2},
		"fan_out and queue": {Subject: "a", FanOut: true, Queue: "q"},
		"order_by":          {Subject: "a", OrderBy: "id"},
		"backoff":           {Subject: "a", Backoff: -1},
		`"Data"`:            {Subject: "a", Pattern: "Data:1"},
		`"kind"`:            {Subject: "a", Pattern: "kind:/x/"},
		"topic":             {Subject: "a", Pattern: "topic:b"},
	} {
		_, err := s.Subscribe(t.Context(), o)
		assert.ErrorIs(t, err, core.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
	for _, opt := range []streaming.PublishOption{
		streaming.ID(""), streaming.ID("a\r\nNats-Rollup: all"), streaming.Header("a:b", "c"), streaming.Header("a", "b\nc"),
		streaming.Header("nats-rollup", "all"), streaming.Header("Authorization", "x"),
	} {
		_, err := numbers.Publish(t.Context(), s.host, 1, opt)
		assert.ErrorIs(t, err, core.ErrInvalid)
	}
	s.collect(streaming.Subscription{})
	_, err := s.Subscribe(t.Context(), streaming.Subscription{Subject: "numbers"})
	assert.ErrorContains(t, err, "already subscribes")
	_, err = streaming.New(s.host, streaming.Config{Streams: streaming.StreamConfig{Replicas: 9}})
	assert.ErrorContains(t, err, "streams.replicas")
}

func TestWithoutJetStream(t *testing.T) {
	s := newWorld(t, patchbaytest.NoJetStream()).service("a")
	_, err := numbers.On(s.host, new(seen[int]).handle)
	require.ErrorContains(t, err, "JetStream")
	assert.Len(t, s.host.Routes(), 1, "only the publish action is left")
}

// The names and headers here are in users' stores. Never change them to make the test pass.
func TestStoredFormat(t *testing.T) {
	w := newWorld(t)
	s := w.service("billing")
	_, err := Placed.Publish(core.WithMeta(t.Context(), "tenant", "a"), s.host, Order{"A1", 950}, streaming.ID("A1"))
	require.NoError(t, err)
	for _, o := range []streaming.Subscription{{Queue: "q", Ephemeral: true}, {Ephemeral: true}, {Queue: "q"}, {Durable: "audit"}} {
		o.Start = streaming.StartNew
		_, err = Placed.Subscribe(t.Context(), s.host, o, new(seen[Order]).handle)
		require.NoError(t, err)
	}
	durable, err := Placed.Subscribe(t.Context(), s.host, streaming.Subscription{MaxAttempts: 2, Backoff: soon}, func(context.Context, Order) error { return errFailed })
	require.NoError(t, err)
	s.settle()
	require.NoError(t, durable.Close(t.Context()))

	const stream, consumer = "PATCHBAY1_orders_placed_456a4dba7aaf3368", "billing_dfdd20f9e47b7719"
	var names []string
	for _, st := range s.statuses() {
		names = append(names, st.Kind+" "+st.Group+" "+st.Consumer)
	}
	assert.ElementsMatch(t, []string{
		"durable billing " + consumer,
		"durable billing:audit billing_audit_05b07c702460f1ef",
		"ephemeral billing billing_1326edb243c87e58",
		"queue q q_eb3251f3a63b4012",
		"ephemeral-queue q q_2265291ce48a50e6",
	}, names)
	last := func(subject string) *jetstream.RawStreamMsg {
		msg, err := w.stream(subject).GetLastMsgForSubject(t.Context(), subject)
		require.NoError(t, err)
		return msg
	}
	msg := last("orders.placed")
	assert.Equal(t, `{"id":"A1","cents":950}`, string(msg.Data))
	assert.Equal(t, nats.Header{"Nats-Msg-Id": {"A1"}, "Patchbay-Meta": {"tenant=a"}}, msg.Header)
	c, err := w.js.Consumer(t.Context(), stream, consumer)
	require.NoError(t, err)
	meta := c.CachedInfo().Config.Metadata
	assert.Subset(t, meta, map[string]string{"patchbay.format": "1", "patchbay.group": "billing", "patchbay.kind": "durable"})
	epoch := meta["patchbay.epoch"]

	letter := last("$PATCHBAY.1.dead.letter." + consumer)
	assert.Equal(t, msg.Data, letter.Data)
	assert.Equal(t, nats.Header{
		"Nats-Msg-Id": {epoch + ".1"}, "Patchbay-Meta": {"tenant=a"}, "Patchbay-Dead-Id": {"A1"},
		"Patchbay-Dead-Stream": {stream}, "Patchbay-Dead-Subject": {"orders.placed"}, "Patchbay-Dead-Sequence": {"1"},
		"Patchbay-Dead-Time": {msg.Time.UTC().Format(time.RFC3339Nano)}, "Patchbay-Dead-Group": {"billing"},
		"Patchbay-Dead-Cause": {"attempts"}, "Patchbay-Dead-Reason": {"it failed"}, "Patchbay-Dead-Attempts": {"2"},
	}, letter.Header)
	assert.JSONEq(t, `{"attempts":2,"state":"running"}`, string(last("$PATCHBAY.1.state.attempt."+consumer+"."+epoch+".1").Data))
	assert.Regexp(t, `^{"stream":"`+stream+`","created":\d+,"epoch":"`+epoch+`","floor":1,"delivered":1,"seen":1,"removed":0,"deliveries":2,"unacked":0,"unread":0,"closed":true}$`,
		string(last("$PATCHBAY.1.state.position."+consumer).Data))
	_, err = s.Replay(t.Context(), streaming.Filter{})
	require.NoError(t, err)
	assert.Equal(t, msg.Data, last("$PATCHBAY.1.dead.replay."+consumer).Data)
	assert.Equal(t, "PATCHBAY1_DEAD", w.stream("$PATCHBAY.1.dead.>").CachedInfo().Config.Name)
	assert.Equal(t, "PATCHBAY1_STATE", w.stream("$PATCHBAY.1.state.>").CachedInfo().Config.Name)
}
