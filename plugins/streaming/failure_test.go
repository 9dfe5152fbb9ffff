package streaming_test

import (
	"bytes"
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func TestFailuresBackOffAndEndAsDeadLetters(t *testing.T) {
	w := newWorld(t)
	s, times := w.service("a"), &seen[time.Time]{}
	serve(t, s.host, "topic:picky")
	const backoff = 50 * time.Millisecond
	s.handle(streaming.Subscription{MaxAttempts: 4, Backoff: backoff}, func(ctx context.Context, n int) error {
		switch n {
		case 1:
			times.add(time.Now())
			return errFailed
		case 2:
			return streaming.Permanent(errFailed)
		case 3:
			panic("boom")
		case 4: // neither "invalid" nor "unavailable" is about this message
			return s.host.Act(ctx, "topic:picky", map[string]any{"data": "text"}, nil)
		case 5:
			return s.host.Act(ctx, "topic:nobody", nil, nil)
		}
		return nil
	})
	s.send(1, 6)
	_, err := s.Publish(t.Context(), "numbers", "seven")
	require.NoError(t, err)
	s.settle()
	got := map[string][]any{}
	for _, l := range s.letters() {
		got[string(l.Data)] = []any{l.Cause, l.Attempts}
	}
	spent := []any{streaming.CauseAttempts, 4}
	assert.Equal(t, map[string][]any{
		"1": spent, "2": {streaming.CausePermanent, 1}, "3": spent, "4": spent, "5": spent, `"seven"`: {streaming.CauseParse, 1},
	}, got)
	at := times.all()
	require.Len(t, at, 4)
	for i := range 3 {
		assert.GreaterOrEqual(t, at[i+1].Sub(at[i]), backoff<<i)
	}
}

func TestOnlyThisMessageCanBeAParseError(t *testing.T) {
	for _, how := range []string{"typed", "bridged", "forwarded"} {
		t.Run(how, func(t *testing.T) {
			w := newWorld(t)
			s, worker := w.service("a"), w.service("b")
			_, err := worker.host.Add("topic:parser", func(context.Context, *core.Request) (any, error) { return nil, streaming.ErrParse })
			require.NoError(t, err)
			handle := func(ctx context.Context, n int) (err error) {
				switch n {
				case 1:
					_, err = s.Publish(ctx, "no subject", n)
				case 2:
					_, err = s.PublishAsync(ctx, "other", n, streaming.ID("")).Wait()
				case 3:
					_, err = s.Subscribe(ctx, streaming.Subscription{})
				case 4:
					return s.host.Act(ctx, "topic:parser", nil, nil)
				case 5:
					return streaming.ErrParse
				default:
					err = core.ErrInvalid
				}
				assert.ErrorIs(t, err, core.ErrInvalid)
				return fmt.Errorf("handling: %w", err)
			}
			o := streaming.Subscription{Subject: "numbers", MaxAttempts: 2, Backoff: soon, Forward: how == "forwarded"}
			spent, parse := streaming.CauseAttempts, streaming.CauseParse
			want := map[string]streaming.Cause{"1": spent, "2": spent, "3": spent, "4": spent, "5": parse, "6": parse, `"seven"`: parse}
			if how == "typed" {
				s.handle(o, handle)
				want["6"] = spent // it has decoded and validated
			} else {
				host := map[bool]*core.Host{false: s.host, true: worker.host}[o.Forward]
				_, err := core.Define[bridged, any]("topic:natss.numbers").Add(host, func(ctx context.Context, m bridged) (any, error) { return nil, handle(ctx, m.Data) })
				require.NoError(t, err)
				s.bridge(o)
			}
			s.send(1, 6)
			_, err = s.Publish(t.Context(), "numbers", "seven")
			require.NoError(t, err)
			s.settle()
			got := map[string]streaming.Cause{}
			for _, l := range s.letters() {
				got[string(l.Data)] = l.Cause
			}
			assert.Equal(t, want, got)
		})
	}
}

func TestHandlerTimeLimit(t *testing.T) {
	s, release, got := newWorld(t).service("a"), make(chan struct{}), &seen[int]{}
	defer close(release)
	s.handle(streaming.Subscription{HandlerTimeout: 200 * time.Millisecond, MaxAttempts: 1}, func(ctx context.Context, n int) error {
		switch n {
		case 1:
			<-ctx.Done()
			return ctx.Err()
		case 2:
			<-release
		}
		return got.handle(ctx, n)
	})
	s.send(1, 3)
	s.settle()
	assert.Equal(t, []int{3}, got.all())
	assert.Len(t, s.letters(), 2)
	assert.ErrorContains(t, s.health(), "still runs")
}

func TestAMessageIsSettledOnlyOnceItsLetterIsStored(t *testing.T) {
	w := newWorld(t)
	cfg := jetstream.StreamConfig{Name: "PATCHBAY1_DEAD", Subjects: []string{"$PATCHBAY.1.dead.>"}, MaxBytes: 1, Discard: jetstream.DiscardNew}
	w.makeStream(cfg)
	s := w.service("a")
	var runs atomic.Int32
	s.handle(streaming.Subscription{Backoff: soon, MaxBackoff: 10 * soon}, func(context.Context, int) error {
		runs.Add(1)
		return streaming.Permanent(errFailed)
	})
	s.send(1, 1)
	s.awaitHealth(streaming.ErrFull)
	waitFor(t, "a redelivery", func() bool { return s.statuses()[0].Redelivered == 1 })
	cfg.MaxBytes = -1
	_, err := w.js.UpdateStream(t.Context(), cfg)
	require.NoError(t, err)
	s.settle()
	assert.Len(t, s.letters(), 1)
	assert.EqualValues(t, 1, runs.Load())
	assert.NoError(t, s.health())
}

func TestReplayReachesOnlyTheSubscriptionThatFailed(t *testing.T) {
	w := newWorld(t)
	a, b := w.service("a"), w.service("b")
	others, _ := b.collect(streaming.Subscription{})
	broken := a.handle(streaming.Subscription{MaxAttempts: 1}, func(context.Context, int) error { return errFailed })
	a.send(1, 3)
	a.settle()
	replay := func(f streaming.Filter, want int) {
		n, err := b.Replay(t.Context(), f)
		require.NoError(t, err)
		require.Equal(t, want, n)
	}
	replay(streaming.Filter{Group: "b"}, 0)
	replay(streaming.Filter{}, 3) // they fail again
	a.settle()
	require.NoError(t, broken.Close(t.Context()))
	replay(streaming.Filter{IDs: []uint64{a.letters()[1].ID}}, 1)
	got := &seen[[]any]{}
	mended := a.handle(streaming.Subscription{}, func(ctx context.Context, n int) error {
		d := streaming.DeliveryFrom(ctx)
		return got.handle(ctx, []any{n, d.Subject, int(d.Sequence), d.Attempt, d.Replayed})
	})
	a.settle()
	assert.Equal(t, [][]any{{2, "numbers", 2, 1, true}}, got.all())
	assert.Equal(t, span(1, 3), others.all())

	require.NoError(t, mended.Unsubscribe(t.Context()))
	_, err := b.Replay(t.Context(), streaming.Filter{})
	require.ErrorContains(t, err, "2 dead letters stay")
	n, err := b.Purge(t.Context(), streaming.Filter{Subject: "numbers"})
	require.NoError(t, err)
	assert.Equal(t, 2, n)
	assert.Empty(t, a.letters())
}

func TestTheLargestMessageCanBeADeadLetter(t *testing.T) {
	w := newWorld(t)
	s, got := w.service("a"), &seen[core.Raw]{}
	_, err := streaming.Define[core.Raw]("large").On(s.host, func(ctx context.Context, body core.Raw) error {
		if !streaming.DeliveryFrom(ctx).Replayed {
			clear(body)
			return streaming.Permanent(errFailed)
		}
		return got.handle(ctx, body)
	})
	require.NoError(t, err)
	body := bytes.Repeat([]byte("x"), 1<<20-50)
	_, err = w.js.Publish(t.Context(), "large", body)
	require.NoError(t, err)
	s.settle()
	assert.True(t, bytes.Equal(body, s.letters()[0].Data))
	_, err = s.Replay(t.Context(), streaming.Filter{})
	require.NoError(t, err)
	assert.True(t, bytes.Equal(body, got.await(t, 1)[0]))
	waitFor(t, "an empty dead-letter stream", func() bool { return w.stream("$PATCHBAY.1.dead.>").CachedInfo().State.Msgs == 0 })
}

func TestDeletionIsReportedAndDeliveryGoesOn(t *testing.T) {
	for _, what := range []string{"consumer", "consumer while away", "stream"} {
		t.Run(what, func(t *testing.T) {
			w := newWorld(t)
			s := w.configured("a", streaming.Config{ReportFor: 2 * time.Second})
			s.send(1, 2)
			o, got := streaming.Subscription{Start: streaming.StartNew}, &seen[int]{}
			sub := s.handle(o, got.handle)
			s.send(3, 4)
			s.settle()
			require.NoError(t, sub.Close(t.Context())) // records the position
			if what != "consumer while away" {
				s.handle(o, got.handle)
			}
			if st := s.statuses()[0]; what == "stream" {
				require.NoError(t, w.js.DeleteStream(t.Context(), st.Stream))
			} else {
				require.NoError(t, w.js.DeleteConsumer(t.Context(), st.Stream, st.Consumer))
			}
			s.send(5, 6)
			if what == "consumer while away" {
				s.handle(o, got.handle)
			}
			s.awaitHealth(streaming.ErrDeleted)
			assert.ElementsMatch(t, span(3, 6), got.await(t, 4))
			s.awaitHealth(nil)
		})
	}
}

// The server frees a deleted stream's name, ends its consumers, and only then removes its files.
func TestAStreamIsNotMadeAgainWhileTheServerRemovesItsFiles(t *testing.T) {
	w := newWorld(t)
	s := w.service("a")
	got, _ := s.collect(streaming.Subscription{})
	s.send(1, 1)
	s.settle()
	old := w.stream("numbers")
	for range 100 { // they make the deletion slow
		_, err := old.CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: nuid.Next()})
		require.NoError(t, err)
	}
	require.NoError(t, w.js.DeleteStream(t.Context(), old.CachedInfo().Config.Name))
	s.send(2, 3)
	assert.ElementsMatch(t, span(1, 3), got.await(t, 3))

	w.server.Restart()
	js, err := jetstream.New(w.server.Connect(t))
	require.NoError(t, err)
	stream, err := js.Stream(t.Context(), old.CachedInfo().Config.Name)
	require.NoError(t, err)
	assert.EqualValues(t, 2, stream.CachedInfo().State.Msgs)
}

func TestRetentionThatPassesUnreadMessagesIsReported(t *testing.T) {
	for name, cfg := range map[string]jetstream.StreamConfig{
		"limit":        {Subjects: []string{"numbers"}, MaxMsgs: 3},
		"shared limit": {Subjects: []string{"numbers", "other"}, MaxMsgs: 3},
		"purge":        {Subjects: []string{"numbers"}},
	} {
		for _, when := range []string{"away", "busy"} {
			t.Run(name+" "+when, func(t *testing.T) {
				w, cfg := newWorld(t), cfg
				cfg.Name = "THEIRS"
				stream, s := w.makeStream(cfg), w.service("a")
				o, got, release := streaming.Subscription{AckWait: 500 * time.Millisecond, MaxInFlight: 1}, &seen[int]{}, make(chan struct{})
				sub := s.handle(o, func(_ context.Context, n int) error {
					if got.add(n); when == "busy" && cfg.MaxMsgs == 0 {
						<-release
					}
					return nil
				})
				defer close(release)
				s.send(1, 1)
				got.await(t, 1)
				if when == "away" {
					require.NoError(t, sub.Close(t.Context()))
				} else if cfg.MaxMsgs > 0 {
					patchbaytest.NeedsServer(t, "2.11", "pausing a consumer")
					_, err := stream.PauseConsumer(t.Context(), s.statuses()[0].Consumer, time.Now().Add(time.Hour))
					require.NoError(t, err)
				}
				s.send(2, 10)
				if cfg.MaxMsgs == 0 {
					require.NoError(t, stream.Purge(t.Context(), jetstream.WithPurgeKeep(3)))
				}
				if when == "away" {
					s.handle(o, got.handle)
					assert.Equal(t, []int{1, 8, 9, 10}, got.await(t, 4))
				}
				s.awaitHealth(streaming.ErrSkipped)
			})
		}
	}
}

func TestRetentionThatPassesARetryIsReported(t *testing.T) {
	w := newWorld(t)
	s := w.service("a")
	w.makeStream(jetstream.StreamConfig{Name: "THEIRS", Subjects: []string{"numbers"}, MaxMsgs: 1})
	got := &seen[int]{}
	s.handle(streaming.Subscription{Backoff: time.Hour}, func(_ context.Context, n int) error {
		got.add(n)
		return errFailed
	})
	s.send(1, 1)
	got.await(t, 1)
	s.send(2, 2)
	s.awaitHealth(streaming.ErrSkipped)
	assert.ErrorAs(t, s.health(), new(driver.Degraded), "a past loss leaves the host ready")
}

func TestRetentionOfHandledMessagesIsNoLoss(t *testing.T) {
	for name, cfg := range map[string]jetstream.StreamConfig{
		"limit":      {Subjects: []string{"numbers"}, MaxMsgs: 2},
		"shared":     {Subjects: []string{"numbers", "other"}, MaxMsgs: 2},
		"work queue": {Subjects: []string{"numbers", "other"}, Retention: jetstream.WorkQueuePolicy},
		"interest":   {Subjects: []string{"numbers", "other"}, Retention: jetstream.InterestPolicy},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			cfg.Name = "THEIRS"
			w.makeStream(cfg)
			s := w.service("a")
			_, sub := s.collect(streaming.Subscription{})
			for n := range 5 {
				s.send(n, n)
				s.settle()
				_, err := s.Publish(t.Context(), "other", n)
				require.NoError(t, err)
			}
			require.NoError(t, sub.Close(t.Context()))
			require.NoError(t, sub.Err())
			s.collect(streaming.Subscription{})
			assert.NoError(t, s.health())
		})
	}
}

func TestPermissions(t *testing.T) {
	w := newWorld(t, patchbaytest.Config(`
		SUBSCRIBE = ["_INBOX.>", "$PATCHBAY.1.members.>", "$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.>"]
		PUBLISH = ["numbers", "$JS.API.>", "$JS.ACK.>", "$PATCHBAY.1.>"]
		no_auth_user: least
		authorization { users: [
			{user: least, permissions: {subscribe: $SUBSCRIBE, publish: $PUBLISH}}
			{user: short, permissions: {subscribe: $SUBSCRIBE, publish: {allow: $PUBLISH, deny: "$JS.API.CONSUMER.MSG.NEXT.>"}}}
		]}`))
	short := serviceOn(t, w.server.Connect(t, nats.UserInfo("short", "")), "short")
	_, stalled := short.collect(streaming.Subscription{})
	s := w.service("least")
	s.handle(streaming.Subscription{MaxAttempts: 2, Backoff: soon}, func(context.Context, int) error { return errFailed })
	s.send(1, 1)
	waitFor(t, "a dead letter", func() bool { return len(s.letters()) == 1 })
	assert.NoError(t, s.health())
	waitFor(t, "a report of the denied pulls", func() bool { return stalled.Err() != nil })
	assert.ErrorContains(t, stalled.Err(), "CONSUMER.MSG.NEXT")
}
