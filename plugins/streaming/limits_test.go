package streaming_test

import (
	"context"
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func TestAFullStreamDropsOnlyWhatEveryoneHasHandled(t *testing.T) {
	w := newWorld(t)
	s := w.configured("a", streaming.Config{Streams: streaming.StreamConfig{Subjects: []string{"x.>"}, MaxBytes: 20 << 10}})
	event, body := streaming.Define[string]("x.read"), strings.Repeat("x", 1000)
	fill := func() (n int, err error) {
		for ; n < 100; n++ {
			if _, err = event.Publish(t.Context(), s.host, body); err != nil {
				break
			}
		}
		return n, err
	}
	_, err := s.Publish(t.Context(), "x.unread", 0)
	require.NoError(t, err)
	stored, err := fill()
	require.ErrorIs(t, err, streaming.ErrFull)
	require.ErrorContains(t, err, "no durable subscription")

	read := func(group string) (*seen[string], *streaming.Sub) {
		got := &seen[string]{}
		sub, err := event.On(s.host, got.handle, streaming.Group(group))
		require.NoError(t, err)
		s.settle()
		return got, sub
	}
	quick, _ := read("quick")
	_, slow := read("slow")
	require.NoError(t, slow.Close(t.Context()))
	require.EqualValues(t, stored+1, w.stream("x.read").CachedInfo().State.Msgs, "nothing goes before the stream is full again")
	more, err := fill()
	require.ErrorContains(t, err, "group slow has not acknowledged sequence "+strconv.Itoa(stored+2))
	assert.InDelta(t, stored, more, 1)
	quick.await(t, stored+more)
	got, _ := read("slow")
	assert.Len(t, got.all(), more)
	_, err = w.stream("x.read").GetLastMsgForSubject(t.Context(), "x.unread")
	require.NoError(t, err)
	assert.NoError(t, s.health())
}

func TestMaxBytesIsReservedOnce(t *testing.T) {
	for name, limits := range map[string]string{
		"an account that would pay for three replicas": "max_file: 25MB",
		"an account that demands a limit":              "max_file: 25MB, max_bytes_required: true",
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, patchbaytest.Config(`no_auth_user: a, accounts: {A: {users: [{user: a, password: a}], jetstream: {`+limits+`}}}`))
			s := w.configured("a", streaming.Config{Streams: streaming.StreamConfig{MaxBytes: 10 << 20}})
			s.handle(streaming.Subscription{}, func(context.Context, int) error { return streaming.Permanent(errFailed) })
			s.send(1, 1)
			s.settle()
			assert.Len(t, s.letters(), 1)
			assert.NoError(t, s.health())
		})
	}
}

func TestWhatPublishAcceptsCanBeForwardedAndDie(t *testing.T) {
	w := newWorld(t)
	s, sizes := w.service("a"), &seen[int]{}
	_, err := w.server.Host(t, "worker").Add("topic:natss.large", func(_ context.Context, req *core.Request) (any, error) {
		sizes.add(len(req.Body))
		return nil, streaming.Permanent(errors.New(strings.Repeat("no", 5000)))
	})
	require.NoError(t, err)
	s.bridge(streaming.Subscription{Subject: "large", Forward: true})
	largest := func(from int, publish func(text string) error) {
		for size := from; ; size -= 64 {
			err := publish(strings.Repeat("x", size))
			if err == nil {
				return
			}
			require.True(t, errors.Is(err, core.ErrTooLarge) || errors.Is(err, core.ErrInvalid), err)
		}
	}
	largest(1<<20, func(text string) error {
		_, err := s.Publish(t.Context(), "large", text)
		return err
	})
	largest(64<<10, func(text string) error {
		_, err := s.Publish(core.WithMeta(t.Context(), "tenant", text), "large", 1)
		return err
	})
	_, err = w.js.PublishMsg(t.Context(), &nats.Msg{Subject: "large", Data: []byte("1"), Header: nats.Header{"Theirs": {strings.Repeat("x", 65400)}, "Small": {"1"}}})
	require.NoError(t, err)
	s.settle()
	assert.Len(t, sizes.all(), 3)
	require.Len(t, s.letters(), 3)
	assert.NotEmpty(t, s.letters()[1].Header.Get("Patchbay-Meta"))
	assert.Equal(t, nats.Header{"Small": {"1"}}, s.letters()[2].Header)
	assert.ErrorIs(t, s.Check("large", 1<<20), core.ErrTooLarge)
	assert.NoError(t, s.Check("large", 1<<19))
}

func TestAReplayLeavesFewBlockFiles(t *testing.T) {
	const count = 500
	patchbaytest.NeedsGoAPI(t)
	w := newWorld(t)
	s := w.service("a")
	var replayed atomic.Int64
	s.handle(streaming.Subscription{}, func(ctx context.Context, _ int) error {
		if !streaming.DeliveryFrom(ctx).Replayed {
			return streaming.Permanent(errFailed)
		}
		replayed.Add(1)
		return nil
	})
	s.send(0, count)
	s.settle()
	ids := make([]uint64, count) // the first stays, and with it the records of all later deletions
	for i := range ids {
		ids[i] = uint64(i + 2)
	}
	_, err := s.Replay(t.Context(), streaming.Filter{IDs: ids})
	require.NoError(t, err)
	s.settle()
	assert.EqualValues(t, count, replayed.Load())
	files, err := filepath.Glob(filepath.Join(w.server.StoreDir(), "*", "streams", "PATCHBAY1_DEAD", "msgs", "*.blk"))
	require.NoError(t, err)
	assert.NotEmpty(t, files)
	assert.Less(t, len(files), count/10)
}

func TestPublishAsyncIsBoundedByBytes(t *testing.T) {
	w := newWorld(t)
	s := w.configured("a", streaming.Config{MaxPendingBytes: 2500})
	s.send(1, 1)
	w.server.Stop()
	waitFor(t, "the disconnection", s.host.Conn().IsReconnecting)
	body := make(core.Raw, 1000)
	receipts := []*streaming.Receipt{s.PublishAsync(t.Context(), "numbers", body), s.PublishAsync(t.Context(), "numbers", body)}
	ctx, cancel := context.WithTimeout(t.Context(), soon)
	defer cancel()
	_, err := s.PublishAsync(ctx, "numbers", body).Wait()
	require.ErrorIs(t, err, context.DeadlineExceeded)
	w.server.Restart()
	for _, r := range append(receipts, s.PublishAsync(t.Context(), "numbers", make(core.Raw, 5000))) {
		_, err := r.Wait()
		require.NoError(t, err)
	}
}

func TestTheServersAndTheStreamsLimitsAreFitted(t *testing.T) {
	w := newWorld(t, patchbaytest.Config(`jetstream {limits {max_request_batch: 5, max_ack_pending: 500}}`))
	w.makeStream(jetstream.StreamConfig{Name: "THEIRS", Subjects: []string{"numbers"}, ConsumerLimits: jetstream.StreamConsumerLimits{InactiveThreshold: time.Minute}})
	s := w.service("a")
	s.send(1, 300)
	for _, o := range []streaming.Subscription{{}, {FanOut: true}, {Group: "ordered", OrderBy: "subject"}} {
		got, _ := s.collect(o)
		assert.Equal(t, span(1, 300), got.await(t, 300))
	}
	assert.NoError(t, s.health())
}

func TestAStreamWithNoDuplicateWindow(t *testing.T) {
	w := newWorld(t)
	w.makeStream(jetstream.StreamConfig{Name: "UP", Subjects: []string{"up"}})
	if w.makeStream(jetstream.StreamConfig{Name: "THEIRS", Subjects: []string{"numbers"}, Sources: []*jetstream.StreamSource{{Name: "UP"}}}).CachedInfo().Config.Duplicates != 0 {
		t.Skip("this server gives every stream a window")
	}
	s := serviceOn(t, w.server.Connect(t, nats.ReconnectBufSize(-1)), "a")
	_, err := numbers.Publish(t.Context(), s.host, 1, streaming.ID("A"))
	require.ErrorContains(t, err, "no duplicate window")
	w.server.Stop()
	waitFor(t, "the disconnection", s.host.Conn().IsReconnecting)
	receipt := numbers.PublishAsync(t.Context(), s.host, 2)
	w.server.Restart()
	ack, err := receipt.Wait()
	require.NoError(t, err, "a copy that never left can be sent again")
	assert.EqualValues(t, 1, ack.Sequence)
}

func TestADeniedPublishIsNamed(t *testing.T) {
	s := newWorld(t, patchbaytest.Config(`no_auth_user: a
		authorization { users: [{user: a, password: a, permissions: {publish: {deny: ["numbers", "$JS.API.INFO"]}}}] }`)).service("a")
	s.collect(streaming.Subscription{Group: "needs-no-account-info"})
	_, err := numbers.Publish(t.Context(), s.host, 1)
	require.ErrorIs(t, err, core.ErrForbidden)
	assert.ErrorContains(t, err, "numbers")
}
