package requestmany_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"math/rand/v2"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

var file = requestmany.DefineBytes[upTo]("topic:tax,cmd:file")

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	return data
}

func TestStreamsArriveWhole(t *testing.T) {
	data := noise(5<<20 + 3)
	everywhere(t, setting{}, func(t *testing.T, service, caller node) {
		added(t)(count.Add(service.Many, counting))
		added(t)(file.Add(service.Many, func(_ context.Context, in upTo, w io.Writer) error {
			own := bytes.Clone(data[:in.N])
			_, _ = w.Write(nil)
			_, err := w.Write(own)
			clear(own) // the caller has its own copy
			return err
		}))
		for _, n := range []int{0, 1, 2500} {
			got, err := collect(count.Act(t.Context(), caller.Many, upTo{n}))
			require.NoError(t, err)
			require.Equal(t, numbers(n), got)
		}
		got, err := io.ReadAll(file.Reader(t.Context(), caller.Many, upTo{len(data)}))
		require.NoError(t, err)
		require.True(t, bytes.Equal(data, got))

		var lines strings.Builder
		_, err = io.Copy(&lines, caller.Reader(t.Context(), count.Pattern(), upTo{3}))
		require.NoError(t, err)
		assert.Equal(t, "0\n1\n2\n", lines.String())

		values, err := collect(caller.Stream(t.Context(), file.Pattern(), upTo{4}, core.Attach(driver.External)))
		require.NoError(t, err)
		want, _ := json.Marshal(data[:4])
		assert.Equal(t, []json.RawMessage{want}, values)
	})
}

func TestTheCallerPacesTheSenderAndLeavingCancelsIt(t *testing.T) {
	everywhere(t, setting{plugin: requestmany.Config{Window: 4 << 10}}, func(t *testing.T, service, caller node) {
		var written atomic.Int64
		ended := make(chan error, 1)
		route := added(t)(file.Add(service.Many, func(_ context.Context, _ upTo, w io.Writer) (err error) {
			for ; err == nil; written.Add(1) {
				_, err = w.Write(make([]byte, 1<<10))
			}
			ended <- err
			return err
		}))
		read := int64(0)
		for _, err := range file.Act(t.Context(), caller.Many, upTo{}) {
			require.NoError(t, err)
			read++
			eventually(t, func() bool { return written.Load() >= read+4 })
			if len(ended) > 0 {
				require.NoError(t, <-ended, "the handler ended early")
			}
			require.Equal(t, read+4, written.Load())
			if read == 20 {
				break
			}
		}
		require.ErrorIs(t, await(t, ended), context.Canceled)
		eventually(t, func() bool { return route.Stats().Active == 0 })
	})
}

func TestACallSetsItsOwnWindow(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	service, caller := join(t, s, "tax"), join(t, s, "caller")
	var written atomic.Int64
	added(t)(file.Add(service.Many, func(_ context.Context, _ upTo, w io.Writer) (err error) {
		for ; err == nil; written.Add(1) {
			_, err = w.Write(make([]byte, 1<<10))
		}
		return err
	}))
	read := int64(0)
	for _, err := range file.Act(t.Context(), caller.Many, upTo{}, requestmany.Window(2<<10)) {
		require.NoError(t, err)
		require.LessOrEqual(t, written.Load(), read+3)
		if read++; read == 50 {
			break
		}
	}
}

func TestTwoHundredMegabytesReachASlowCaller(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	service, caller := join(t, s, "tax"), join(t, s, "caller")
	block := noise(512 << 10)
	var written atomic.Int64
	added(t)(file.Add(service.Many, func(_ context.Context, in upTo, w io.Writer) (err error) {
		for i := 0; i < in.N && err == nil; i++ {
			_, err = w.Write(block)
			written.Add(1)
		}
		return err
	}))
	read := int64(0)
	for chunk, err := range file.Act(t.Context(), caller.Many, upTo{400}) {
		require.NoError(t, err)
		require.True(t, bytes.Equal(block, chunk))
		read++
		require.LessOrEqual(t, written.Load()-read, int64(8), "chunks in flight")
		time.Sleep(10 * time.Millisecond) // the slow caller
	}
	assert.EqualValues(t, 400, read)
}

var errDisk = errors.New("the disk is gone")

func TestAFailureComesAfterTheChunksBeforeIt(t *testing.T) {
	everywhere(t, setting{}, func(t *testing.T, service, caller node) {
		for name, test := range map[string]struct {
			fail func(send func(any) error) error
			want error
		}{
			"error":       {func(func(any) error) error { return errDisk }, errDisk},
			"eof":         {func(func(any) error) error { return io.EOF }, io.EOF},
			"too-large":   {func(send func(any) error) error { _ = send(strings.Repeat("x", 1<<20)); return nil }, core.ErrTooLarge},
			"unencodable": {func(send func(any) error) error { _ = send(core.Raw("{")); return nil }, core.ErrInternal},
			"nested":      {func(func(any) error) error { return service.host.Act(t.Context(), "=", nil, nil) }, core.ErrDownstream},
		} {
			pattern := "topic:tax,cmd:" + name
			added(t)(service.AddStream(pattern, func(ctx context.Context, _ *core.Request, send func(any) error) error {
				_ = counting(ctx, upTo{50}, func(i int) error { return send(i) })
				return test.fail(send)
			}))
			got, err := collect(requestmany.DefineStream[upTo, int](pattern).Act(t.Context(), caller.Many, upTo{}))
			require.ErrorIs(t, err, test.want, name)
			assert.Equal(t, numbers(50), got, name)
			assert.False(t, core.NotRun(err))
		}
		_, err := io.ReadAll(caller.Reader(t.Context(), "topic:tax,cmd:eof", nil))
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		require.NotErrorIs(t, err, io.EOF)

		added(t)(count.Add(service.Many, func(context.Context, upTo, func(int) error) error { panic("on purpose") }))
		_, err = collect(count.Act(t.Context(), caller.Many, upTo{}))
		require.ErrorIs(t, err, core.ErrInternal)
	})
}

func TestCallsOfTheWrongKindFail(t *testing.T) {
	everywhere(t, setting{}, func(t *testing.T, service, caller node) {
		added(t)(count.Add(service.Many, counting))
		added(t)(service.host.Add("topic:tax,cmd:once", func(context.Context, *core.Request) (any, error) { return upTo{1}, nil }))
		for range 6 {
			err := caller.host.Act(t.Context(), count.Pattern(), upTo{3}, nil)
			require.ErrorIs(t, err, core.ErrInvalid)
			require.True(t, core.NotRun(err))
		}
		_, err := collect(caller.Stream(t.Context(), "topic:tax,cmd:once", nil))
		require.ErrorContains(t, err, "must be called with Act")
		assert.False(t, core.NotRun(err))
		_, err = collect(caller.Stream(t.Context(), "topic:tax,cmd:none", nil))
		require.ErrorIs(t, err, core.ErrNotFound)
		_, err = collect(caller.Stream(t.Context(), count.Pattern(), core.Raw(`{"n":"x"}`)))
		require.ErrorIs(t, err, core.ErrInvalid)
		assert.True(t, core.NotRun(err))
		_, err = collect(requestmany.DefineStream[upTo, string](count.Pattern()).Act(t.Context(), caller.Many, upTo{endless}))
		require.ErrorContains(t, err, "does not fit the result")
	})
}

func TestProgressOutlastsTheDefaultDeadline(t *testing.T) {
	const timeout = 1500 * time.Millisecond
	t.Parallel()
	s, short := newServer(t), setting{host: core.Config{Timeout: timeout}}
	service, caller := short.start(t, "tax", s.Connect(t)), short.start(t, "caller", s.Connect(t))
	added(t)(count.Add(service.Many, func(ctx context.Context, in upTo, send func(int) error) error {
		_, timed := ctx.Deadline()
		assert.False(t, timed, "nested acts get the default deadline")
		return counting(ctx, in, func(i int) error {
			time.Sleep(timeout / 20)
			return send(i)
		})
	}))
	got, err := collect(count.Act(t.Context(), caller.Many, upTo{30}))
	require.NoError(t, err)
	assert.Equal(t, numbers(30), got)
}

func TestAQuietHandlerIsCutOffUnlessAllowed(t *testing.T) {
	t.Parallel()
	s := newServer(t)
	quick := setting{host: core.Config{Heartbeat: 900 * time.Millisecond}, plugin: requestmany.Config{Idle: 400 * time.Millisecond}}
	service, caller := quick.start(t, "tax", s.Connect(t)), quick.start(t, "caller", s.Connect(t))
	cancelled := make(chan error, 4)
	added(t)(count.Add(service.Many, thenWait(cancelled)))
	_, err := collect(count.Act(t.Context(), caller.Many, upTo{1}))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorIs(t, err, requestmany.ErrTruncated)

	late := func(_ context.Context, _ *core.Request, send func(any) error) error {
		time.Sleep(time.Second)
		return send(1)
	}
	added(t)(service.AddStream("topic:tax,cmd:late", late))
	added(t)(service.AddStream("topic:tax,cmd:feed", late, requestmany.Idle(requestmany.Forever)))
	timed, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var group sync.WaitGroup
	for name, stream := range map[string]iter.Seq2[json.RawMessage, error]{
		"route":    caller.Stream(t.Context(), "topic:tax,cmd:feed", nil),
		"call":     caller.Stream(t.Context(), "topic:tax,cmd:late", nil, requestmany.Idle(patience)),
		"deadline": caller.Stream(timed, "topic:tax,cmd:late", nil),
		"timeout":  caller.Stream(t.Context(), "topic:tax,cmd:late", nil, core.Timeout(patience)),
	} {
		group.Go(func() {
			got, err := collect(stream)
			assert.NoError(t, err, name)
			assert.Len(t, got, 1, name)
		})
	}
	group.Wait()
	require.ErrorIs(t, await(t, cancelled), context.Canceled)
}

func TestASlowLoopKeepsWhatCameBeforeTheDeadline(t *testing.T) {
	t.Parallel()
	n := start(t, core.Config{}, requestmany.Config{})
	added(t)(count.Add(n.Many, thenWait(make(chan error, 1))))
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	var got []int
	for value, err := range count.Act(ctx, n.Many, upTo{5}) {
		if <-ctx.Done(); err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Equal(t, numbers(5), got)
			return
		}
		got = append(got, value)
	}
	t.Fatal("the loop ended without an error")
}

func TestUnusedAndAbandonedStreamsLeaveNothing(t *testing.T) {
	impatient := setting{host: core.Config{Heartbeat: 1500 * time.Millisecond}, plugin: requestmany.Config{Window: 1 << 10, Pause: 50 * time.Millisecond}}
	everywhere(t, impatient, func(t *testing.T, service, caller node) {
		route := added(t)(count.Add(service.Many, counting))
		subscriptions := func() int {
			if service.host.Conn() == nil {
				return 0
			}
			return service.host.Conn().NumSubscriptions()
		}
		before := subscriptions() // may count some that Add has replaced, and that still drain
		_ = count.Act(t.Context(), caller.Many, upTo{1})
		_ = caller.Reader(t.Context(), count.Pattern(), upTo{1})

		abandoned, closed := caller.Reader(t.Context(), count.Pattern(), upTo{endless}), caller.Reader(t.Context(), count.Pattern(), upTo{endless})
		for _, r := range []io.Reader{abandoned, closed} {
			_, err := r.Read(make([]byte, 1))
			require.NoError(t, err)
		}
		require.NoError(t, closed.Close())
		eventually(t, func() bool { return route.Stats().Calls == 2 && route.Stats().Active == 0 && subscriptions() <= before })
		_, err := io.ReadAll(abandoned)
		require.ErrorContains(t, err, "read nothing")
		_, err = io.ReadAll(closed)
		require.ErrorIs(t, err, context.Canceled)
	})
}

func TestMiddlewareWrapsTheWholeStream(t *testing.T) {
	wrap := func(side string) core.Middleware {
		return func(next core.Handler) core.Handler {
			return func(ctx context.Context, req *core.Request) (any, error) {
				assert.Equal(t, requestmany.KindStream, req.Kind)
				if core.Meta(ctx, "deny") == side {
					return nil, core.ErrForbidden
				}
				result, err := next(ctx, req)
				if req.Header.Get("Spoil") == side {
					return nil, errDisk
				}
				return result, err
			}
		}
	}
	use := func(h *core.Host) error { return errors.Join(h.Use(wrap("serving")), h.UseCaller(wrap("calling"))) }
	everywhere(t, setting{setup: []patchbaytest.Setup{use}}, func(t *testing.T, service, caller node) {
		added(t)(count.Add(service.Many, counting))
		for _, side := range []string{"serving", "calling"} {
			got, err := collect(count.Act(core.WithMeta(t.Context(), "deny", side), caller.Many, upTo{3}))
			require.ErrorIs(t, err, core.ErrForbidden)
			assert.Empty(t, got)
			_, err = collect(count.Act(t.Context(), caller.Many, upTo{3}, core.Header("Spoil", side)))
			require.ErrorIs(t, err, errDisk)
		}
	})
}

func TestARetryNeverRepeatsChunks(t *testing.T) {
	retry := func(h *core.Host) error {
		return h.UseCaller(func(next core.Handler) core.Handler {
			return func(ctx context.Context, req *core.Request) (any, error) {
				if result, err := next(ctx, req); err == nil {
					return result, nil
				}
				return next(ctx, req)
			}
		})
	}
	everywhere(t, setting{setup: []patchbaytest.Setup{retry}}, func(t *testing.T, service, caller node) {
		var tries atomic.Int64
		added(t)(count.Add(service.Many, func(ctx context.Context, in upTo, send func(int) error) error {
			if tries.Add(1)%2 == 1 {
				_ = counting(ctx, in, send)
				return errDisk
			}
			return counting(ctx, upTo{4}, send)
		}))
		got, err := collect(count.Act(t.Context(), caller.Many, upTo{0}))
		require.NoError(t, err)
		assert.Equal(t, numbers(4), got)
		got, err = collect(count.Act(t.Context(), caller.Many, upTo{2}))
		require.ErrorIs(t, err, requestmany.ErrTruncated)
		assert.Equal(t, numbers(2), got)
	})
}

func TestRoutesSayThatTheyStream(t *testing.T) {
	t.Parallel()
	n := start(t, core.Config{}, requestmany.Config{})
	values := added(t)(count.Add(n.Many, counting, core.Local())).Info()
	assert.Equal(t, requestmany.FormatJSON, values.Notes[requestmany.NoteStream])
	assert.Equal(t, []reflect.Type{reflect.TypeFor[upTo](), reflect.TypeFor[int]()}, []reflect.Type{values.In, values.Out})
	raw := added(t)(file.Add(n.Many, func(context.Context, upTo, io.Writer) error { return nil })).Info()
	assert.Equal(t, requestmany.FormatBytes, raw.Notes[requestmany.NoteStream])

	_, err := collect(count.Act(t.Context(), n.Many, upTo{1}, core.Attach(driver.External)))
	require.ErrorIs(t, err, core.ErrNotFound)
}

func TestConcurrentStreamsAcrossACluster(t *testing.T) {
	t.Parallel()
	c := patchbaytest.NewCluster(t, patchbaytest.NoJetStream())
	service, caller := join(t, c[0], "tax"), join(t, c[1], "caller")
	added(t)(count.Add(service.Many, func(_ context.Context, in upTo, send func(int) error) error {
		var group sync.WaitGroup
		for i := range in.N {
			group.Go(func() { assert.NoError(t, send(i)) })
		}
		group.Wait()
		return nil
	}))
	eventually(t, func() bool { // the servers take a moment to tell each other of subscriptions
		_, err := collect(count.Act(t.Context(), caller.Many, upTo{1}))
		return err == nil
	})
	var group sync.WaitGroup
	for n := range 32 {
		group.Go(func() {
			got, err := collect(count.Act(t.Context(), caller.Many, upTo{n}))
			assert.NoError(t, err)
			assert.ElementsMatch(t, numbers(n), got)
		})
	}
	group.Wait()
}

func TestChunksNearMaxPayloadOverWebSocket(t *testing.T) {
	t.Parallel()
	s := newServer(t, patchbaytest.Options(func(o *server.Options) {
		o.Websocket = server.WebsocketOpts{Host: "127.0.0.1", Port: -1, NoTLS: true, Compression: true}
	}))
	data := noise(1 << 20)
	added(t)(file.Add(join(t, s, "tax").Many, func(_ context.Context, in upTo, w io.Writer) error {
		_, err := w.Write(data[:in.N])
		return err
	}))
	for _, compress := range []bool{false, true} {
		conn, err := nats.Connect(s.WebsocketURL(), nats.Compression(compress), nats.Timeout(patience))
		require.NoError(t, err)
		t.Cleanup(conn.Close)
		caller := setting{}.start(t, "caller", conn)
		for size, pieces := range map[int]int{len(data) - 64: 1, len(data): 2} {
			got, err := collect(file.Act(t.Context(), caller.Many, upTo{size}))
			require.NoError(t, err)
			require.Len(t, got, pieces)
			require.True(t, bytes.Equal(data[:size], bytes.Join(got, nil)))
		}
	}
}
