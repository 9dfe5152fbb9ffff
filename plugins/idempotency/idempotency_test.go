package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/auth"
	"github.com/patchbay-go/patchbay/plugins/idempotency"
	"github.com/patchbay-go/patchbay/plugins/resilience"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

const patience = 30 * time.Second

var (
	keep = idempotency.Keep(time.Hour)
	key  = idempotency.Key("k")
)

// office answers each run with its number, on any replica.
type office struct {
	cfg    idempotency.Config
	runs   atomic.Int64
	during func(ctx context.Context, run int) error
}

func (o *office) serve(opts ...core.RouteOption) patchbaytest.Setup {
	return func(h *core.Host) error {
		_, pluginErr := idempotency.New(h, o.cfg)
		_, err := Book.Add(h, func(ctx context.Context, _ Seat) (int, error) {
			run := int(o.runs.Add(1))
			if o.during != nil {
				return run, o.during(ctx, run)
			}
			return run, nil
		}, opts...)
		return errors.Join(pluginErr, err)
	}
}

func try(ctx context.Context, h *core.Host, opts ...core.CallOption) (int, error) {
	return Book.Act(ctx, h, Seat{1}, append(opts, core.Timeout(patience))...)
}

func booked(ctx context.Context, t *testing.T, h *core.Host, opts ...core.CallOption) int {
	t.Helper()
	run, err := try(ctx, h, opts...)
	assert.NoError(t, err)
	return run
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, patience, 5*time.Millisecond)
}

func TestDuplicatesOnAnyReplicaShareOneRun(t *testing.T) {
	t.Parallel()
	server, release := patchbaytest.NewServer(t), make(chan struct{})
	o := office{during: func(ctx context.Context, _ int) error {
		core.RequestFrom(ctx).SetReplyHeader("Location", "/bookings/"+idempotency.KeyFrom(ctx))
		<-release
		return nil
	}}
	replicas := []*core.Host{server.Host(t, "seats", o.serve(keep)), server.Host(t, "seats", o.serve(keep))}
	var callers sync.WaitGroup
	var replays atomic.Int64
	for i := range 20 {
		callers.Go(func() {
			var header nats.Header
			assert.Equal(t, 1, booked(t.Context(), t, replicas[i%2], key, core.ReplyHeader(&header)))
			assert.Equal(t, "/bookings/k", header.Get("Location"))
			if header.Get(idempotency.HeaderReplayed) == "true" {
				replays.Add(1)
			}
		})
	}
	eventually(t, func() bool {
		return replicas[0].Routes()[0].Stats().Active+replicas[1].Routes()[0].Stats().Active == 20
	})
	close(release)
	callers.Wait()
	assert.EqualValues(t, 19, replays.Load())

	caller := server.Host(t, "caller")
	assert.Equal(t, 1, booked(t.Context(), t, caller, key))
	reply, err := caller.Conn().RequestMsg(&nats.Msg{
		Subject: "seats", Header: nats.Header{idempotency.HeaderKey: {"k"}}, Data: []byte(`{ "row": 1, "topic": "seats", "cmd": "book" }`),
	}, patience)
	require.NoError(t, err)
	assert.Equal(t, "1", string(reply.Data), "the spelling of a message does not matter")

	_, err = Book.Act(t.Context(), caller, Seat{2}, key)
	assert.ErrorIs(t, err, idempotency.ErrMismatch)
	assert.True(t, core.NotRun(err))
	_, err = try(t.Context(), caller, idempotency.Key(strings.Repeat("k", 256)))
	assert.ErrorIs(t, err, core.ErrInvalid)
	assert.Equal(t, []int{2, 3, 4}, []int{booked(t.Context(), t, caller), booked(t.Context(), t, caller), booked(t.Context(), t, caller, idempotency.Key("a.* >"))})
}

func TestEachKeyRunsOnceInACluster(t *testing.T) {
	t.Parallel()
	const keys = 30
	var o office
	var replicas []*core.Host
	for _, server := range patchbaytest.NewCluster(t) {
		replicas = append(replicas, server.Host(t, "seats", o.serve(keep)))
	}
	var callers sync.WaitGroup
	var runs [keys][3]int
	for k := range keys {
		for i, h := range replicas {
			callers.Go(func() { runs[k][i] = booked(t.Context(), t, h, idempotency.Key(fmt.Sprint(k))) })
		}
	}
	callers.Wait()
	assert.EqualValues(t, keys, o.runs.Load())
	for _, got := range runs {
		assert.Equal(t, [3]int{got[0], got[0], got[0]}, got)
	}
}

func TestKeysBelongToRouteAndSubjectAndAreNotInherited(t *testing.T) {
	t.Parallel()
	var o office
	var signer *auth.Auth
	twice := core.Define[Seat, []int]("topic:seats,cmd:twice")
	h := patchbaytest.NewServer(t).Host(t, "seats", o.serve(keep), func(h *core.Host) (err error) {
		signer, err = auth.New(h, auth.Config{Secret: core.Secret(strings.Repeat("0123456789abcdef", 2))})
		_, addErr := twice.Add(h, func(ctx context.Context, _ Seat) ([]int, error) {
			return []int{booked(ctx, t, h), booked(ctx, t, h)}, nil
		}, keep)
		return errors.Join(err, addErr)
	})
	as := func(subject string, lifetime time.Duration) context.Context {
		token, err := signer.Sign(subject, lifetime)
		require.NoError(t, err)
		return auth.WithToken(t.Context(), token)
	}
	assert.Equal(t, []int{1, 2, 1}, []int{booked(as("ann", time.Hour), t, h, key), booked(as("bob", time.Hour), t, h, key), booked(as("ann", 2*time.Hour), t, h, key)})
	_, err := try(t.Context(), h, key)
	assert.ErrorIs(t, err, auth.ErrUnauthenticated)
	for range 2 {
		runs, err := twice.Act(as("ann", time.Hour), h, Seat{1}, key)
		require.NoError(t, err)
		assert.Equal(t, []int{3, 4}, runs)
	}
}

func TestWhichErrorsAreKept(t *testing.T) {
	t.Parallel()
	soldOut, errPanic := core.NewError(409, "SoldOut", "sold out"), errors.New("panic")
	var failure atomic.Pointer[error]
	o := office{during: func(context.Context, int) error {
		if err := failure.Swap(nil); err != nil && errors.Is(*err, errPanic) {
			panic(*err)
		} else if err != nil {
			return *err
		}
		return nil
	}}
	h := patchbaytest.NewServer(t).Host(t, "seats", o.serve(keep))
	for i, c := range []struct{ first, retry error }{
		{soldOut.WithDetails(3), soldOut}, {errPanic, idempotency.ErrInterrupted},
		{errors.New("the database is away"), nil}, {core.ErrOverloaded, nil}, {core.ErrInvalid, nil}, {auth.ErrDenied, nil},
	} {
		failure.Store(&c.first)
		_, first := try(t.Context(), h, idempotency.Key(fmt.Sprint(i)))
		require.Error(t, first)
		_, retry := try(t.Context(), h, idempotency.Key(fmt.Sprint(i)))
		require.ErrorIs(t, retry, c.retry, c.first)
		if errors.Is(retry, soldOut) {
			assert.Equal(t, core.AsError(first).Details, core.AsError(retry).Details)
			assert.Equal(t, core.AsError(first).Hops, core.AsError(retry).Hops)
		}
	}
}

func TestACallOutlastsItsCallerAndItsLease(t *testing.T) {
	t.Parallel()
	server := patchbaytest.NewServer(t)
	js, err := jetstream.New(server.Connect(t))
	require.NoError(t, err)
	o := office{cfg: idempotency.Config{Lease: 2 * time.Second}, during: func(ctx context.Context, _ int) error {
		assert.Eventually(t, func() bool {
			stream, err := js.Stream(ctx, "KV_PATCHBAY_IDEMPOTENCY")
			return err == nil && stream.CachedInfo().State.LastSeq > 5 // the claim, and the renewals of more than one lease
		}, patience, 50*time.Millisecond)
		return ctx.Err()
	}}
	server.Host(t, "seats", o.serve(keep))
	caller := server.Host(t, "caller", func(h *core.Host) error {
		_, err := resilience.New(h, resilience.Config{Retry: resilience.Retry{AttemptTimeout: 500 * time.Millisecond}})
		return err
	})
	assert.Equal(t, 1, booked(t.Context(), t, caller, key))
	retries, _ := resilience.From(caller)
	assert.EqualValues(t, 2, retries.Stats()[0].Retries)
}

func TestATimeoutThatComesBeforeTheContextEndsIsAnInterruption(t *testing.T) {
	t.Parallel()
	var timedOut sync.Map
	o := office{cfg: idempotency.Config{Timeout: time.Millisecond}, during: func(ctx context.Context, _ int) error {
		if core.Meta(ctx, "hurried") == "" {
			return nil
		}
		// A socket or a nested act with the context's deadline notices it by itself.
		for deadline, _ := ctx.Deadline(); time.Now().Before(deadline); {
			timedOut.Store(idempotency.KeyFrom(ctx), true)
		}
		return os.ErrDeadlineExceeded
	}}
	h := patchbaytest.NewServer(t).Host(t, "seats", o.serve(keep))
	// On a busy machine a call can expire before its handler starts, and then does not count.
	for i, counted := 0, 0; counted < 5; i++ {
		name := fmt.Sprint(i)
		_, err := Book.Act(core.WithMeta(t.Context(), "hurried", "yes"), h, Seat{1}, idempotency.Key(name), core.Timeout(time.Duration(10+i)*time.Millisecond))
		require.Error(t, err)
		_, err = try(t.Context(), h, idempotency.Key(name))
		if _, ran := timedOut.Load(name); ran {
			require.ErrorIs(t, err, idempotency.ErrInterrupted)
			counted++
		}
	}
}

func TestResilienceRepeatsOnlyWhereTheKeyIsHonoured(t *testing.T) {
	t.Parallel()
	broken := errors.New("broken")
	for _, opts := range [][]core.RouteOption{{keep}, nil} {
		o := office{during: func(_ context.Context, run int) error { return map[int]error{1: broken}[run] }}
		server := patchbaytest.NewServer(t)
		server.Host(t, "seats", o.serve(opts...))
		run, err := try(t.Context(), server.Host(t, "caller", func(h *core.Host) error {
			_, err := resilience.New(h, resilience.Config{})
			return err
		}), key)
		if opts != nil {
			assert.NoError(t, err)
			assert.Equal(t, 2, run)
		} else {
			assert.ErrorIs(t, err, broken)
			assert.False(t, core.NotRun(err))
			assert.EqualValues(t, 1, o.runs.Load())
		}
	}
}

func TestAReplicaThatVanishesInMidCall(t *testing.T) {
	t.Parallel()
	for _, opts := range [][]core.RouteOption{{keep}, {keep, idempotency.Rerun()}} {
		server := patchbaytest.NewServer(t)
		lost := server.Connect(t)
		o := office{cfg: idempotency.Config{Lease: 200 * time.Millisecond}, during: func(_ context.Context, run int) error {
			if run == 1 {
				lost.Close()
			}
			return nil
		}}
		first, err := core.New(core.Config{Name: "seats", Conn: lost, Logger: patchbaytest.Logger(t)})
		require.NoError(t, err)
		require.NoError(t, errors.Join(o.serve(opts...)(first), first.Start(t.Context())))
		assert.Equal(t, 1, booked(t.Context(), t, first, key))
		_ = first.Stop(t.Context()) // it has no connection to flush

		run, err := try(t.Context(), server.Host(t, "seats", o.serve(opts...)), key)
		if len(opts) == 1 {
			assert.ErrorIs(t, err, idempotency.ErrInterrupted)
		} else {
			assert.NoError(t, err)
			assert.Equal(t, 2, run)
		}
	}
}

func TestAResultIsStoredAfterAnOutage(t *testing.T) {
	t.Parallel()
	server := patchbaytest.NewServer(t)
	o := office{cfg: idempotency.Config{Lease: time.Minute}, during: func(context.Context, int) error { server.Stop(); return nil }}
	h := server.Host(t, "seats", o.serve(keep))
	assert.Equal(t, 1, booked(t.Context(), t, h, key))
	_, err := Book.Act(t.Context(), h, Seat{1}, idempotency.Key("other"), core.Timeout(50*time.Millisecond))
	require.Error(t, err)
	server.Restart()
	assert.Equal(t, 1, booked(t.Context(), t, h, key))
	assert.EqualValues(t, 1, o.runs.Load(), "without the store, no call with a key runs")
}

func TestKeysExpireInADomain(t *testing.T) {
	t.Parallel()
	o := office{cfg: idempotency.Config{Routes: []idempotency.Rule{{Pattern: "cmd:book,topic:seats", Keep: time.Second}}}}
	server := patchbaytest.NewServer(t, patchbaytest.Options(func(o *natsserver.Options) { o.JetStreamDomain = "hub" }))
	h := server.Host(t, "seats", o.serve(), func(h *core.Host) error { return core.Decorate(h, connect.JetStream{Domain: "hub"}) })
	start := time.Now()
	eventually(t, func() bool { return booked(t.Context(), t, h, key) == 2 })
	assert.GreaterOrEqual(t, time.Since(start), time.Second)
}

func TestADeletedBucketIsMadeAgainOnceTheServerHasFinished(t *testing.T) {
	t.Parallel()
	var o office
	h := patchbaytest.NewServer(t).Host(t, "seats", o.serve(keep))
	js, err := jetstream.New(h.Conn())
	require.NoError(t, err)
	name, deleted := <-js.StreamNames(t.Context()).Name(), time.Now()
	require.NoError(t, js.DeleteStream(t.Context(), name))
	eventually(t, func() bool {
		_, err := Book.Act(t.Context(), h, Seat{1}, idempotency.Key(nuid.Next()), core.Timeout(natsconn.StreamDeletionTime/2))
		return err == nil
	})
	again, err := js.Stream(t.Context(), name)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, again.CachedInfo().Created.Sub(deleted), natsconn.StreamDeletionTime)
}

func TestAFullBucketRefusesNewKeysAndKeepsTheOld(t *testing.T) {
	t.Parallel()
	o := office{cfg: idempotency.Config{MaxBytes: 2000}}
	h := patchbaytest.NewServer(t).Host(t, "seats", o.serve(keep))
	require.Equal(t, 1, booked(t.Context(), t, h, key))
	var err error
	for i := 0; err == nil && i < 100; i++ {
		_, err = try(t.Context(), h, idempotency.Key(fmt.Sprint(i)))
	}
	assert.ErrorIs(t, err, core.ErrUnavailable)
	assert.True(t, core.NotRun(err))
	assert.Equal(t, 1, booked(t.Context(), t, h, key))
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	_, err := Book.Add(patchbaytest.Host(t), book, keep)
	assert.ErrorContains(t, err, `needs the plugin "idempotency"`)

	h, err := core.New(core.Config{})
	require.NoError(t, err)
	_, err = idempotency.New(h, idempotency.Config{Bucket: "a.b", Lease: -1})
	assert.ErrorContains(t, err, "bucket must")
	assert.ErrorContains(t, err, "lease must")
	_, err = idempotency.New(h, idempotency.Config{})
	require.NoError(t, err)
	_, err = Book.Add(h, book, idempotency.Rerun())
	assert.ErrorContains(t, err, "idempotency.Keep")
	assert.ErrorContains(t, h.Start(t.Context()), "no NATS connection")
}
