package streaming_test

import (
	"bytes"
	"context"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/plugins/streaming/streamingtest"
)

// hosted is a service with the given host settings.
func (w world) hosted(cfg core.Config) service {
	w.Helper()
	cfg.Conn = w.server.Connect(w.T)
	s := service{T: w.T, host: patchbaytest.Start(w.T, cfg, streamingtest.Plugin(streaming.Config{}))}
	s.Streams, _ = streaming.From(s.host)
	return s
}

// slowly is a handler that leaves a backlog in its process.
func slowly(got *seen[int]) func(context.Context, int) error {
	return func(ctx context.Context, n int) error {
		time.Sleep(time.Millisecond)
		return got.handle(ctx, n)
	}
}

func TestACleanRestartOfHostAndServerKeepsTheOrder(t *testing.T) {
	for _, orderBy := range []string{"", "subject"} {
		t.Run("order_by="+orderBy, func(t *testing.T) {
			w, got := newWorld(t), &seen[int]{}
			o, s := streaming.Subscription{AckWait: time.Hour, OrderBy: orderBy}, w.service("a")
			s.send(1, 300)
			s.handle(o, slowly(got))
			got.await(t, 100)
			require.NoError(t, s.host.Stop(t.Context()))
			w.server.Restart()
			w.service("a").handle(o, slowly(got))
			assert.Equal(t, span(1, 300), got.await(t, 300))
		})
	}
}

func TestAReloadKeepsTheOrderAndTheBacklog(t *testing.T) {
	for _, fanOut := range []bool{false, true} {
		t.Run("fan_out="+strconv.FormatBool(fanOut), func(t *testing.T) {
			w, got := newWorld(t), &seen[int]{}
			o, old := streaming.Subscription{FanOut: fanOut, Start: streaming.StartNew}, w.service("a")
			old.handle(o, slowly(got))
			old.send(1, 400)
			reload := func() service {
				s := w.hosted(core.Config{Name: "a", Lineage: old.host.Config().Lineage})
				s.handle(o, slowly(got))
				return s
			}
			require.NoError(t, reload().host.Stop(t.Context()), "a refused one")
			next := reload()
			got.await(t, 100)
			require.NoError(t, old.host.Stop(t.Context()))
			next.send(401, 410)
			assert.Equal(t, span(1, 410), got.await(t, 410))
			assert.NoError(t, next.health())
		})
	}
}

func TestStrictLastsAsLongAsAStrictMember(t *testing.T) {
	w := newWorld(t)
	s := w.service("a")
	inFlight := func() int {
		c, err := w.stream("numbers").Consumer(t.Context(), s.statuses()[0].Consumer)
		require.NoError(t, err)
		return c.CachedInfo().Config.MaxAckPending
	}
	_, strict := s.collect(streaming.Subscription{Strict: true, AckWait: time.Second})
	w.service("a").collect(streaming.Subscription{AckWait: time.Second})
	assert.Equal(t, 1, inFlight())
	require.NoError(t, strict.Close(t.Context()))
	waitFor(t, "the other member's setting", func() bool { return inFlight() == 1024 })
}

func TestAGroupKeepsItsPositionInAnyService(t *testing.T) {
	w := newWorld(t)
	mailer := w.service("mailer")
	mailer.send(1, 3)
	before, _ := mailer.collect(streaming.Subscription{})
	before.await(t, 3)
	require.NoError(t, mailer.host.Stop(t.Context()))

	s, moved, second := w.service("monolith"), &seen[int]{}, &seen[int]{}
	s.send(4, 5)
	for group, got := range map[string]*seen[int]{"mailer": moved, "audit": second} {
		_, err := numbers.On(s.host, got.handle, streaming.Group(group))
		require.NoError(t, err)
	}
	s.settle()
	assert.Equal(t, [][]int{{4, 5}, span(1, 5)}, [][]int{moved.all(), second.all()})
}

func TestNoNewPositionIsNamedAfterTheProgramsFile(t *testing.T) {
	w := newWorld(t)
	unnamed := w.hosted(core.Config{})
	_, err := numbers.On(unnamed.host, new(seen[int]).handle)
	require.ErrorContains(t, err, "name: "+unnamed.host.Name())
	for _, o := range []streaming.Subscription{{Group: "g"}, {Queue: "q"}, {FanOut: true}} {
		unnamed.collect(o)
	}
	_, sub := w.service(unnamed.host.Name()).collect(streaming.Subscription{})
	require.NoError(t, sub.Close(t.Context()))
	got, _ := unnamed.collect(streaming.Subscription{})
	unnamed.send(1, 1)
	assert.Equal(t, []int{1}, got.await(t, 1), "one that exists is used")
}

func TestMoveHandsOverAPositionAndItsDeadLetters(t *testing.T) {
	w := newWorld(t)
	old := w.service("old")
	old.handle(streaming.Subscription{}, func(_ context.Context, n int) error { return map[int]error{2: streaming.Permanent(errFailed)}[n] })
	old.send(1, 3)
	old.settle()
	_, err := w.command("move", "numbers", "old", "new")
	require.ErrorContains(t, err, `"old" is running`)
	require.NoError(t, old.host.Stop(t.Context()))

	var log bytes.Buffer
	mistake := w.hosted(core.Config{Name: "new", Logger: slog.New(slog.NewTextHandler(&log, nil))})
	mistake.collect(streaming.Subscription{})
	require.NoError(t, mistake.host.Stop(t.Context()))
	assert.Regexp(t, `streams move.*subject=numbers.*messages=3`, log.String())

	s := w.service("new")
	s.send(4, 5)
	for want, words := range map[string][]string{"--replace": {"numbers", "old", "new"}, "no durable position": {"numbers", "typo", "other"}} {
		_, err = w.command(append([]string{"move"}, words...)...)
		require.ErrorContains(t, err, want)
	}
	c, err := w.command("move", "--replace", "numbers", "old", "new")
	require.NoError(t, err)
	assert.Equal(t, [][]string{{"new", "3"}}, c.rows)
	got, _ := s.collect(streaming.Subscription{})
	got.await(t, 2)
	_, err = s.Replay(t.Context(), streaming.Filter{Group: "new"})
	require.NoError(t, err)
	assert.Equal(t, []int{4, 5, 2}, got.await(t, 3))
	assert.Len(t, s.statuses(), 1)
	assert.NoError(t, s.health())
}

func TestListingAWildcardWidensItsOneStream(t *testing.T) {
	w := newWorld(t)
	listing := func(subject string) streaming.Config {
		return streaming.Config{Streams: streaming.StreamConfig{Subjects: []string{subject}}}
	}
	publish := func(s service, subject string) streaming.Ack {
		ack, err := s.Publish(t.Context(), subject, 1, streaming.ID("A"))
		require.NoError(t, err)
		return ack
	}
	before := w.service("a")
	first := publish(before, "orders.placed")
	s := w.configured("a", listing("orders.>"))
	assert.Equal(t, streaming.Ack{Stream: first.Stream, Sequence: 2}, publish(s, "orders.paid"))
	assert.True(t, publish(s, "orders.placed").Duplicate)

	streams := []string{publish(before, "users.added").Stream, publish(before, "users.gone").Stream}
	host, err := core.New(core.Config{Name: "a", Conn: w.server.Connect(t)})
	require.NoError(t, err)
	require.NoError(t, streamingtest.Plugin(listing("users.*"))(host))
	err = host.Start(t.Context())
	for _, name := range streams {
		assert.ErrorContains(t, err, name)
	}
}
