package streaming_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func timerWorld(t *testing.T) world {
	patchbaytest.NeedsServer(t, "2.12", "message schedules")
	return newWorld(t)
}

func (s service) later(n int, opts ...streaming.PublishOption) {
	s.Helper()
	_, err := numbers.Publish(s.Context(), s.host, n, opts...)
	require.NoError(s, err)
}

func (s service) timers(subject string) (list []streaming.Timer) {
	s.Helper()
	for timer, err := range s.Timers(s.Context(), subject) {
		require.NoError(s, err)
		list = append(list, timer)
	}
	return list
}

func TestATimerComesOnceAndNeverEarly(t *testing.T) {
	w := timerWorld(t)
	a, b, got := w.service("a"), w.service("a"), &seen[*streaming.Delivery]{}
	for _, s := range []service{a, b} {
		s.handle(streaming.Subscription{}, func(ctx context.Context, _ int) error {
			d := streaming.DeliveryFrom(ctx)
			assert.False(t, time.Now().Before(d.Due))
			assert.Equal(t, "acme", core.Meta(ctx, "tenant"))
			return got.handle(ctx, d)
		})
	}
	due := time.Now().Add(700 * time.Millisecond)
	for _, s := range []service{a, b} {
		_, err := numbers.Publish(core.WithMeta(t.Context(), "tenant", "acme"), s.host, 1, streaming.At(due), streaming.ID("hold 7.*"), streaming.Header("Colour", "red"))
		require.NoError(t, err)
	}
	d := got.await(t, 1)[0]
	assert.Equal(t, []any{"numbers", "hold 7.*", "red"}, []any{d.Subject, d.ID, d.Header.Get("Colour")})
	assert.True(t, d.Due.Equal(due))
	waitFor(t, "an empty timer stream", func() bool { return w.stream("$PATCHBAY.1.timer.>").CachedInfo().State.Msgs == 0 })
	assert.EqualValues(t, 1, w.stream("numbers").CachedInfo().State.Msgs)
	assert.NoError(t, a.health())
}

func TestATimerCanBeCancelledReplacedAndSetAgain(t *testing.T) {
	w := timerWorld(t)
	s := w.service("a")
	require.NoError(t, numbers.Cancel(t.Context(), s.host, "none yet"))
	got, _ := s.collect(streaming.Subscription{})
	s.later(1, streaming.After(time.Hour), streaming.ID("cancelled"))
	s.later(2, streaming.After(time.Hour), streaming.ID("replaced"))
	_, err := s.Publish(t.Context(), "other.kind", 3, streaming.After(time.Hour), streaming.ID("cancelled"))
	require.NoError(t, err)
	require.Len(t, s.timers(""), 3)
	require.NoError(t, numbers.Cancel(t.Context(), s.host, "cancelled"))
	s.later(4, streaming.After(-time.Hour), streaming.ID("replaced"))
	got.await(t, 1)
	s.later(5, streaming.After(0), streaming.ID("replaced")) // within the duplicate window
	assert.Equal(t, []int{4, 5}, got.await(t, 2))
	assert.Empty(t, s.timers("numbers"))

	left := s.timers("other.*")
	require.Len(t, left, 1)
	assert.Equal(t, []string{"other.kind", "cancelled", "3"}, []string{left[0].Subject, left[0].ID, string(left[0].Data)})
	row := []string{"other.kind", "cancelled", left[0].Due.Format(time.RFC3339)}
	for _, words := range [][]string{{}, {"timers", "--subject", "other.>"}} {
		c, err := w.command(words...)
		require.NoError(t, err)
		assert.Contains(t, c.rows, row)
	}
}

func TestTimersOutliveTheirPublisherAndTheServer(t *testing.T) {
	const count = 300
	w := timerWorld(t)
	publisher, due := w.service("publisher"), time.Now().Add(time.Second)
	for n := 1; n <= count; n++ {
		numbers.PublishAsync(t.Context(), publisher.host, n, streaming.At(due), streaming.ID(strconv.Itoa(n)))
	}
	require.NoError(t, publisher.host.Stop(t.Context()))
	w.server.Restart()
	got, _ := w.service("a").collect(streaming.Subscription{})
	assert.ElementsMatch(t, span(1, count), got.await(t, count))
}

func TestADueTimerWaitsForRoom(t *testing.T) {
	w := timerWorld(t)
	stream := w.makeStream(jetstream.StreamConfig{Name: "THEIRS", Subjects: []string{"numbers"}, MaxMsgs: 1, Discard: jetstream.DiscardNew})
	s := w.service("a")
	s.send(1, 1)
	s.later(2, streaming.After(0))
	s.awaitHealth(streaming.ErrFull)
	require.NoError(t, stream.Purge(t.Context()))
	got, _ := s.collect(streaming.Subscription{})
	assert.Equal(t, []int{2}, got.await(t, 1))
	s.awaitHealth(nil)
}

func TestBadTimersAreRefused(t *testing.T) {
	s := newWorld(t).service("a")
	for _, due := range []time.Time{{}, time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)} {
		_, err := numbers.Publish(t.Context(), s.host, 1, streaming.At(due))
		assert.ErrorIs(t, err, core.ErrInvalid)
	}
	assert.ErrorIs(t, numbers.Cancel(t.Context(), s.host, ""), core.ErrInvalid)
	assert.ErrorIs(t, s.Cancel(t.Context(), "orders.>", "a"), core.ErrInvalid)
	if !patchbaytest.ServerIsAtLeast(t, "2.12") {
		_, err := numbers.Publish(t.Context(), s.host, 1, streaming.After(time.Hour))
		assert.ErrorContains(t, err, "2.12")
	}
}
