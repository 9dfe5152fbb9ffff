package requestmany_test

import (
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

func TestStreamsShareABudgetBelowMaxPending(t *testing.T) {
	t.Parallel()
	s := newServer(t, patchbaytest.Config("max_pending: 4MB"))
	link := s.Link(t)
	link.Throttle(20 << 20)
	service, conn := join(t, s, "tax"), link.Connect(t)
	caller := start(t, core.Config{Conn: conn}, requestmany.Config{Budget: 2 << 20})
	block := noise(250_000)
	added(t)(file.Add(service.Many, func(ctx context.Context, in upTo, w io.Writer) (err error) {
		for i := 0; i < in.N && err == nil; i++ {
			_, err = w.Write(block)
		}
		if in.N == 0 {
			<-ctx.Done()
		}
		return err
	}))
	// Quiet streams must not keep the budget from busy ones.
	quiet, leave := context.WithCancel(t.Context())
	var feeds, busy sync.WaitGroup
	defer feeds.Wait()
	defer leave()
	for range 40 {
		feeds.Go(func() { _, _ = collect(file.Act(quiet, caller.Many, upTo{}, requestmany.Idle(requestmany.Forever))) })
		busy.Go(func() {
			chunks, err := collect(file.Act(t.Context(), caller.Many, upTo{3}))
			assert.NoError(t, err)
			assert.Len(t, chunks, 3)
		})
	}
	busy.Wait()
	assert.Zero(t, conn.Stats().Reconnects)
}

func TestAFeedGoesOnAfterItHasGivenItsGrantBack(t *testing.T) {
	everywhere(t, setting{host: core.Config{Heartbeat: 600 * time.Millisecond}}, func(t *testing.T, service, caller node) {
		added(t)(file.Add(service.Many, func(_ context.Context, _ upTo, w io.Writer) error {
			time.Sleep(450 * time.Millisecond) // two beats
			_, err := w.Write(noise(3 << 20))
			return err
		}))
		got, err := io.ReadAll(file.Reader(t.Context(), caller.Many, upTo{}))
		require.NoError(t, err)
		assert.Len(t, got, 3<<20)
	})
}

func TestEveryCallEndsByItsDeadlineOnAStalledConnection(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	link := s.Link(t)
	service, conn := join(t, s, "tax"), link.Connect(t)
	caller := start(t, core.Config{Conn: conn}, requestmany.Config{})
	added(t)(count.Add(service.Many, thenWait(make(chan error, 5))))
	tells(t, service)
	running, leave := context.WithCancel(t.Context())
	defer leave()
	open := caller.Reader(running, count.Pattern(), upTo{1})
	_, err := open.Read(make([]byte, 10))
	require.NoError(t, err)

	link.Stall(t, conn)
	for name, call := range map[string]func(context.Context) error{
		"Request": func(ctx context.Context) error { _, err := collect(caller.Request(ctx, "tax", nil)); return err },
		"Stream":  func(ctx context.Context) error { _, err := collect(count.Act(ctx, caller.Many, upTo{1})); return err },
		"Gather": func(ctx context.Context) error {
			_, err := collect(requestmany.Gather(ctx, caller.Many, whoIs, upTo{}))
			return err
		},
		"Read": func(ctx context.Context) error {
			context.AfterFunc(ctx, leave)
			_, err := io.ReadAll(open)
			return err
		},
	} {
		t.Log(name)
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		ended := make(chan error, 1)
		go func() { ended <- call(ctx) }()
		require.Error(t, await(t, ended), name)
		cancel()
	}
}

// Such a subscriber turns the server's "no responders" into silence, and gets a copy of every message.
func TestASubscriberToEverythingChangesNothing(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	spy := s.Connect(t)
	_, err := spy.Subscribe(">", func(*nats.Msg) {})
	require.NoError(t, err)
	require.NoError(t, spy.Flush())
	service, replica, caller := join(t, s, "tax"), join(t, s, "tax"), join(t, s, "caller")
	cancelled := make(chan error, 1)
	added(t)(count.Add(service.Many, counting))
	added(t)(requestmany.DefineStream[upTo, int]("topic:tax,cmd:feed").Add(service.Many, thenWait(cancelled)))
	tells(t, service)
	tells(t, replica)

	got, err := collect(count.Act(t.Context(), caller.Many, upTo{3000}))
	require.NoError(t, err)
	assert.Equal(t, numbers(3000), got)
	for _, err := range caller.Stream(t.Context(), "topic:tax,cmd:feed", upTo{1}) {
		require.NoError(t, err)
		break
	}
	require.ErrorIs(t, await(t, cancelled), context.Canceled)
	ids, failures, err := sorted(t, requestmany.Gather(t.Context(), caller.Many, whoIs, upTo{}))
	require.NoError(t, err)
	assert.Empty(t, failures)
	assert.ElementsMatch(t, []string{service.host.ID(), replica.host.ID()}, ids)
}

func TestHeadersComeBeforeTheChunks(t *testing.T) {
	const odd = "a\r\nPatchbay-End: 0; ü=&"
	everywhere(t, setting{}, func(t *testing.T, service, caller node) {
		added(t)(service.host.Add("topic:nested", func(ctx context.Context, _ *core.Request) (any, error) {
			requestmany.SetHeader(ctx, "Nested", "not this stream's")
			return nil, nil
		}, core.Local()))
		added(t)(count.Add(service.Many, func(ctx context.Context, in upTo, send func(int) error) error {
			requestmany.SetHeader(ctx, "Name", odd)
			if in.N < 0 {
				requestmany.SetHeader(ctx, "Large", strings.Repeat("x", 1<<17))
			}
			assert.NoError(t, service.host.Act(ctx, "topic:nested", nil, nil, core.Local()))
			err := counting(ctx, in, send)
			if in.N > 0 {
				requestmany.SetHeader(ctx, "Late", "yes")
			}
			return err
		}))
		for _, n := range slices.Repeat([]int{0, 3}, 50) { // the reply races with the headers
			var header nats.Header
			for _, err := range count.Act(t.Context(), caller.Many, upTo{n}, requestmany.Header(&header), requestmany.Window(1)) {
				require.NoError(t, err)
				assert.Equal(t, odd, header.Get("Name"))
			}
			assert.Equal(t, nats.Header{"Name": {odd}}, header)
		}
		_, err := collect(count.Act(t.Context(), caller.Many, upTo{-1}))
		require.ErrorIs(t, err, core.ErrTooLarge)
	})
}
