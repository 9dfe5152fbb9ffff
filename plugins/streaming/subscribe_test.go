package streaming_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func TestStarts(t *testing.T) {
	w := newWorld(t)
	s := w.service("a")
	s.send(1, 3)
	s.send(4, 5)
	fourth, err := w.stream("numbers").GetMsg(t.Context(), 4)
	require.NoError(t, err)
	cases := []struct {
		streaming.Subscription
		first int
	}{
		{streaming.Subscription{}, 1},
		{streaming.Subscription{Durable: "new", Start: streaming.StartNew}, 6},
		{streaming.Subscription{Durable: "last", Start: streaming.StartLast}, 5},
		{streaming.Subscription{Durable: "sequence", StartSequence: 3}, 3},
		{streaming.Subscription{Durable: "beyond", StartSequence: 100}, 6},
		{streaming.Subscription{Durable: "time", StartTime: fourth.Time}, 4},
		{streaming.Subscription{Durable: "long-ago", StartDelta: time.Hour}, 1},
		{streaming.Subscription{Durable: "just-now", StartDelta: 1}, 6},
	}
	// round subscribes to every case, publishes one more number, and closes.
	round := func(n int) (lists [][]int) {
		var gots []*seen[int]
		for _, c := range cases {
			c.AckWait = time.Duration(n) * time.Minute // a setting that is adopted
			got, sub := s.collect(c.Subscription)
			defer func() { require.NoError(t, sub.Close(t.Context())) }()
			gots = append(gots, got)
		}
		s.send(n, n)
		s.settle()
		require.NoError(t, s.health())
		for _, got := range gots {
			lists = append(lists, got.all())
		}
		return lists
	}
	for i, got := range round(6) {
		assert.Equal(t, span(cases[i].first, 6), got, cases[i].Durable)
	}
	s.send(7, 7)
	for i, got := range round(8) {
		assert.Equal(t, span(7, 8), got, cases[i].Durable)
	}
}

func TestWhoSharesAPosition(t *testing.T) {
	w := newWorld(t)
	a1, a2, b := w.service("a"), w.service("a"), w.service("b")
	a3 := w.configured("a", streaming.Config{ClientID: "own"})
	group := func(o streaming.Subscription, members ...service) *seen[int] {
		got := &seen[int]{}
		for _, s := range members {
			s.handle(o, got.handle)
		}
		return got
	}
	all := []*seen[int]{
		group(streaming.Subscription{}, a1, a2), group(streaming.Subscription{}, b), group(streaming.Subscription{}, a3),
		group(streaming.Subscription{Queue: "q"}, a1, b, a3), group(streaming.Subscription{Queue: "q", Durable: "d"}, a1, b),
		group(streaming.Subscription{Queue: "q", Ephemeral: true}, a1, b),
		group(streaming.Subscription{FanOut: true}, a1), group(streaming.Subscription{FanOut: true}, a2),
	}
	b.send(1, 30)
	b.settle()
	for i, got := range all {
		assert.ElementsMatch(t, span(1, 30), got.all(), "group %d", i)
	}
	for _, s := range []service{a1, a2, b} {
		require.NoError(t, s.host.Stop(t.Context()))
	}
	assert.Len(t, a3.statuses(), 5, "only durable positions stay")
}

func TestOneNameOnTwoSubjects(t *testing.T) {
	w := newWorld(t)
	s := w.configured("a", streaming.Config{Streams: streaming.StreamConfig{Subjects: []string{"x.>"}}})
	got := &seen[string]{}
	for _, subject := range []string{"x.a.b", "x.a_b"} {
		_, err := s.Publish(t.Context(), subject, subject)
		require.NoError(t, err)
		_, err = streaming.Define[string](subject).Subscribe(t.Context(), s.host, streaming.Subscription{Durable: "same"}, got.handle)
		require.NoError(t, err)
	}
	s.settle()
	assert.ElementsMatch(t, []string{"x.a.b", "x.a_b"}, got.all())
}

func TestTheLastMemberToUnsubscribeDeletes(t *testing.T) {
	w := newWorld(t)
	a, b := w.service("a"), w.service("b")
	o := streaming.Subscription{Queue: "q"}
	_, first := a.collect(o)
	_, second := b.collect(o)
	a.send(1, 3)
	a.settle()
	require.NoError(t, first.Unsubscribe(t.Context()))
	require.Len(t, a.statuses(), 1)
	require.NoError(t, second.Unsubscribe(t.Context()))
	require.Empty(t, a.statuses())
	got, _ := a.collect(o)
	assert.Equal(t, span(1, 3), got.await(t, 3))
	assert.NoError(t, a.health())
}

func TestSlowMessagesAreKeptAliveAndShared(t *testing.T) {
	w := newWorld(t)
	a, b := w.service("a"), w.service("a")
	a.send(1, 40)
	var got [2]seen[int]
	for i, s := range []service{a, b} {
		s.handle(streaming.Subscription{AckWait: 2 * time.Second}, func(ctx context.Context, n int) error {
			time.Sleep(300 * time.Millisecond)
			return got[i].handle(ctx, n)
		})
	}
	a.settle()
	assert.ElementsMatch(t, span(1, 40), slices.Concat(got[0].all(), got[1].all()))
	for i := range got {
		assert.Greater(t, len(got[i].all()), 10)
		assert.IsIncreasing(t, got[i].all())
	}
}

func TestBufferedMessagesOutliveTheAckWait(t *testing.T) {
	w := newWorld(t)
	s, deliveries := w.service("a"), &seen[int]{}
	s.send(1, 200)
	s.handle(streaming.Subscription{AckWait: time.Second}, func(ctx context.Context, n int) error {
		if n == 100 {
			time.Sleep(2500 * time.Millisecond)
			assert.Greater(t, s.statuses()[0].InFlight, 1)
		}
		return deliveries.handle(ctx, streaming.DeliveryFrom(ctx).Deliveries)
	})
	s.settle()
	assert.Equal(t, slices.Repeat([]int{1}, 200), deliveries.all())
}

func TestRestartsKeepOrderAndUseNoAttempts(t *testing.T) {
	w := newWorld(t)
	s, got := w.service("a"), &seen[int]{}
	s.send(1, 300)
	for range 6 {
		var self atomic.Pointer[streaming.Sub]
		ready, closing := make(chan struct{}), make(chan struct{})
		self.Store(s.handle(streaming.Subscription{MaxAttempts: 1, AckWait: time.Hour}, func(ctx context.Context, n int) error {
			<-ready
			assert.Equal(t, 1, streaming.DeliveryFrom(ctx).Attempt)
			if got.add(n); n%50 == 0 {
				defer close(closing)
				return self.Load().Close(ctx)
			}
			return nil
		}))
		close(ready)
		<-closing
		require.NoError(t, self.Load().Close(t.Context()))
	}
	assert.Equal(t, span(1, 300), got.all())
	assert.Empty(t, s.letters())
}

func TestCloseCancelsAHandlerWhenTimeIsUp(t *testing.T) {
	w := newWorld(t)
	s, started := w.service("a"), make(chan struct{})
	s.send(1, 1)
	o := streaming.Subscription{MaxAttempts: 1, AckWait: 2 * time.Second}
	sub := s.handle(o, func(ctx context.Context, _ int) error {
		close(started)
		<-ctx.Done()
		return ctx.Err()
	})
	<-started
	ctx, cancel := context.WithTimeout(t.Context(), soon)
	defer cancel()
	require.ErrorContains(t, sub.Close(ctx), "cancelled 1 handlers")
	got, _ := s.collect(o)
	assert.Equal(t, []int{1}, got.await(t, 1))
}

func TestOrderByKey(t *testing.T) {
	w := newWorld(t)
	s := w.service("a")
	keys := []string{"a", "b", "c", "d"}
	for n := range 200 {
		_, err := Placed.Publish(t.Context(), s.host, Order{keys[n/2%4], n})
		require.NoError(t, err)
	}
	var together sync.WaitGroup
	together.Add(len(keys))
	got := map[string]*seen[int]{"a": {}, "b": {}, "c": {}, "d": {}}
	_, err := Placed.Subscribe(t.Context(), s.host, streaming.Subscription{Concurrency: 8, OrderBy: "field:id"}, func(ctx context.Context, o Order) error {
		if o.Cents < 8 && o.Cents%2 == 0 { // each key's first waits for the others', while its second could overtake
			together.Done()
			together.Wait()
		}
		return got[o.ID].handle(ctx, o.Cents)
	})
	require.NoError(t, err)
	s.settle()
	for _, key := range keys {
		assert.Len(t, got[key].all(), 50)
		assert.IsIncreasing(t, got[key].all())
	}
}

func TestStrictOrderHoldsAcrossRetriesAndReplicas(t *testing.T) {
	w := newWorld(t)
	a, b, got := w.service("a"), w.service("a"), &seen[int]{}
	for _, s := range []service{a, b} {
		s.handle(streaming.Subscription{Strict: true, Backoff: soon}, func(ctx context.Context, n int) error {
			if n%5 == 0 && streaming.DeliveryFrom(ctx).Attempt < 3 {
				return errFailed
			}
			return got.handle(ctx, n)
		})
	}
	a.send(1, 20)
	got.await(t, 20)
	a.settle()
	assert.Equal(t, span(1, 20), got.all())
}

func TestManualAckAndMaxInFlight(t *testing.T) {
	w := newWorld(t)
	s, got := w.service("a"), &seen[*streaming.Delivery]{}
	s.send(1, 4)
	s.handle(streaming.Subscription{ManualAck: true, MaxInFlight: 3}, func(ctx context.Context, _ int) error {
		return got.handle(ctx, streaming.DeliveryFrom(ctx))
	})
	first := got.await(t, 3)
	st := s.statuses()[0]
	assert.Equal(t, []int{3, 4}, []int{st.InFlight, int(st.Lag)})
	require.NoError(t, first[1].Ack())
	require.Error(t, first[1].Ack())
	require.NoError(t, got.await(t, 4)[3].Ack())
	require.NoError(t, first[0].Fail(streaming.Permanent(errFailed)))
	require.NoError(t, first[2].Ack())
	s.settle()
	assert.Len(t, s.letters(), 1)
}

func TestAMessageThatIsNeverAcknowledgedComesAgain(t *testing.T) {
	s := newWorld(t).service("a")
	s.send(1, 1)
	got, _ := s.collect(streaming.Subscription{ManualAck: true, AckWait: 300 * time.Millisecond, MaxAttempts: 3})
	s.settle()
	assert.Equal(t, []int{1, 1, 1}, got.all())
	assert.Contains(t, s.letters()[0].Reason, "not acknowledged")
}
