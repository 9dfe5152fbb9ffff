package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/propagation"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/outbox"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func TestOnlyWhatCommitsTakesEffectOnce(t *testing.T) {
	onBoth(t, func(w *world) {
		ctx, errChanged := w.Context(), errors.New("changed my mind")
		r := w.replica(func(r replica) error {
			_, err := outbox.Subscribe(ctx, r.Box, Booked, streaming.Subscription{Backoff: time.Millisecond}, func(ctx context.Context, tx *sql.Tx, b Booking) error {
				err := takeEffect(ctx, tx, b)
				switch streaming.DeliveryFrom(ctx).Attempt {
				case 1:
					return errChanged
				case 2:
					panic("broken")
				}
				return err
			})
			_, otherErr := outbox.Subscribe(ctx, r.Box, Booked, streaming.Subscription{Queue: "other"}, takeEffect)
			return errors.Join(err, otherErr)
		})
		require.ErrorIs(w, r.InTx(ctx, func(tx *sql.Tx) error {
			return errors.Join(outbox.Publish(ctx, r.Box, tx, Booked, Booking{"never", 1}), errChanged)
		}), errChanged)
		require.NoError(w, r.book(ctx, Booking{"hamlet", 1}))
		w.await("patchbay_inbox", 2)
		w.await("patchbay_outbox", 0)
		assert.Equal(w, map[string][]int{"hamlet": {1, 1}}, w.seats(), "once for each subscription")
	})
}

func TestACopyBeyondTheDuplicateWindowHasNoEffect(t *testing.T) {
	onBoth(t, func(w *world) {
		js, err := jetstream.New(w.server.Connect(w))
		require.NoError(w, err)
		stream, err := js.CreateStream(w.Context(), jetstream.StreamConfig{Name: "short", Subjects: []string{Booked.Subject()}, Duplicates: 100 * time.Millisecond})
		require.NoError(w, err)
		r := w.replica(handling)
		require.NoError(w, r.InTx(w.Context(), func(tx *sql.Tx) error {
			err := outbox.Publish(w.Context(), r.Box, tx, Booked, Booking{"hamlet", 0})
			_, copyErr := tx.Exec(`CREATE TABLE kept AS SELECT id, subject, order_key, context, body FROM patchbay_outbox`)
			return errors.Join(err, copyErr)
		}))
		require.Eventually(w, func() bool {
			w.exec(`INSERT INTO patchbay_outbox (id, subject, order_key, context, body) SELECT * FROM kept`)
			info, err := stream.Info(w.Context())
			return err == nil && info.State.Msgs > 1
		}, patience, 50*time.Millisecond)
		require.NoError(w, r.book(w.Context(), Booking{"hamlet", 1}))
		w.await("effects WHERE seat = 1", 1)
		assert.Equal(w, upTo(2), w.seats()["hamlet"])
	})
}

// bookSideBySide books the seats of several shows in order, each through another replica than the last.
func bookSideBySide(w *world, handle func(replica) error, halfway func()) {
	const each = 30
	replicas, shows := []replica{w.replica(handle), w.replica(handle), w.replica(handle)}, []string{"", "a b", "c\n", "é"}
	var writers sync.WaitGroup
	for _, show := range shows {
		writers.Go(func() {
			for seat := range each {
				assert.NoError(w, replicas[seat%3].book(w.Context(), Booking{show, seat}, outbox.Key(show)))
				if show == "" && seat == each/2 {
					halfway()
				}
			}
		})
	}
	writers.Wait()
	w.await("effects", each*len(shows))
	for show, seats := range w.seats() {
		assert.Equal(w, upTo(each), seats, "show %q", show)
	}
}

func TestKeysKeepTheirOrderAcrossReplicas(t *testing.T) {
	onBoth(t, func(w *world) { bookSideBySide(w, handling, func() {}) })
}

func TestKeysKeepTheirOrderThroughARestart(t *testing.T) {
	onBoth(t, func(w *world) {
		bookSideBySide(w, func(r replica) error {
			o := streaming.Subscription{OrderBy: "header:" + outbox.HeaderKey, Concurrency: 4, AckWait: time.Second}
			_, err := outbox.Subscribe(w.Context(), r.Box, Booked, o, takeEffect)
			return err
		}, w.server.Restart)
	})
}

func TestABacklogKeepsItsOrderThroughAnOutage(t *testing.T) {
	onBoth(t, func(w *world) {
		const backlog = 1200 // more than a round takes
		r := w.replica()
		w.server.Stop()
		require.NoError(w, r.InTx(w.Context(), func(tx *sql.Tx) (err error) {
			for seat := range backlog {
				err = errors.Join(err, outbox.Publish(w.Context(), r.Box, tx, Booked, Booking{Seat: seat}))
			}
			return err
		}))
		w.server.Restart()
		w.await("patchbay_outbox", 0)
		seats := make(chan int, 2*backlog)
		_, err := Booked.On(r.host, func(_ context.Context, b Booking) error { seats <- b.Seat; return nil })
		require.NoError(w, err)
		require.Eventually(w, func() bool { return len(seats) >= backlog }, patience, 5*time.Millisecond)
		for want := range backlog {
			require.Equal(w, want, <-seats)
		}
	})
}

func TestALateCommitIsNotSkipped(t *testing.T) {
	w := newWorld(t, outbox.Postgres)
	r, ctx := w.replica(handling), t.Context()
	conn, err := pgx.Connect(ctx, string(w.cfg.DSN))
	require.NoError(t, err)
	defer conn.Close(ctx)
	assert.ErrorIs(t, outbox.Publish(ctx, r.Box, conn, Booked, Booking{}), core.ErrInvalid, "a connection is not a transaction")
	slow, err := conn.Begin(ctx)
	require.NoError(t, err)
	require.NoError(t, outbox.Publish(ctx, r.Box, slow, Booked, Booking{"hamlet", 0}, outbox.Key("hamlet")))

	var next sync.WaitGroup
	next.Go(func() { assert.NoError(t, r.book(ctx, Booking{"hamlet", 1}, outbox.Key("hamlet"))) })
	require.NoError(t, r.book(ctx, Booking{"lear", 0}, outbox.Key("lear")))
	w.await("effects", 1)
	assert.Equal(t, map[string][]int{"lear": {0}}, w.seats())
	require.NoError(t, slow.Commit(ctx))
	next.Wait()
	w.await("effects", 3)
	assert.Equal(t, upTo(2), w.seats()["hamlet"])
	assert.ErrorIs(t, outbox.Publish(ctx, r.Box, slow, Booked, Booking{}), pgx.ErrTxClosed)
}

func TestAnEventThatCannotBeStoredHoldsUpOnlyItsKey(t *testing.T) {
	onBoth(t, func(w *world) {
		js, err := jetstream.New(w.server.Connect(w))
		require.NoError(w, err)
		tiny := jetstream.StreamConfig{Name: "tiny", Subjects: []string{"posters"}, MaxBytes: 500, Discard: jetstream.DiscardNew}
		_, err = js.CreateStream(w.Context(), tiny)
		require.NoError(w, err)
		r, key := w.replica(handling), outbox.Key("-") // it must not pass for the mark of no key
		require.NoError(w, r.InTx(w.Context(), func(tx *sql.Tx) error {
			return outbox.Publish(w.Context(), r.Box, tx, streaming.Define[core.Raw]("posters"), make(core.Raw, 1000), key)
		}))
		require.NoError(w, r.book(w.Context(), Booking{"hamlet", 0}, key))
		require.NoError(w, r.book(w.Context(), Booking{"lear", 0}))
		w.await("effects", 1)
		require.Eventually(w, func() bool { return errors.Is(r.health(), streaming.ErrFull) }, patience, 5*time.Millisecond)
		assert.Equal(w, map[string][]int{"lear": {0}}, w.seats())

		tiny.MaxBytes = -1
		_, err = js.UpdateStream(w.Context(), tiny)
		require.NoError(w, err)
		w.await("effects", 2)
		require.Eventually(w, func() bool { return r.health() == nil }, patience, 5*time.Millisecond)
	})
}

func TestTraceAndMetadataTravelWithoutTheToken(t *testing.T) {
	w := newWorld(t, outbox.SQLite)
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	got := make(chan string, 2)
	r := w.replica(func(r replica) error {
		_, err := outbox.On(r.Box, Booked, func(ctx context.Context, _ *sql.Tx, _ Booking) error {
			got <- fmt.Sprint(core.AllMeta(ctx), core.RequestFrom(ctx).Header["traceparent"])
			return nil
		})
		_, addErr := r.host.Add("topic:book", func(ctx context.Context, _ *core.Request) (any, error) {
			return nil, r.InTx(ctx, func(tx *sql.Tx) error {
				err := outbox.Publish(ctx, r.Box, tx, Booked, Booking{})
				var stored string
				assert.NoError(t, tx.QueryRow(`SELECT context FROM patchbay_outbox ORDER BY seq DESC`).Scan(&stored))
				assert.NotContains(t, stored, "secret")
				return err
			})
		})
		return errors.Join(err, addErr)
	})
	ctx := core.WithAllMeta(t.Context(), map[string]string{"tenant": "a&b", core.MetaAuthorization: "secret"})
	require.NoError(t, r.host.Act(ctx, "topic:book", nil, nil, core.Header("traceparent", parent), core.Timeout(patience)))
	require.NoError(t, r.book(propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": parent}), Booking{}))
	w.await("patchbay_inbox", 2)
	for range 2 {
		assert.Equal(t, "map[tenant:a&b] ["+parent+"]", <-got)
	}
}

func TestTablesAreMadeOrMigratedAndPruned(t *testing.T) {
	onBoth(t, func(w *world) {
		w.cfg.Prefix, w.cfg.Migrated, w.cfg.Remember = "app_", true, time.Millisecond
		start := func(cfg outbox.Config) error {
			h, err := core.New(core.Config{Name: "tickets", Conn: w.server.Connect(w), Logger: patchbaytest.Logger(w)})
			assert.NoError(w, err)
			_, err = newReplica(h, cfg)
			return errors.Join(err, h.Start(w.Context()), h.Stop(w.Context()))
		}
		require.ErrorContains(w, start(w.cfg), "outbox schema")
		schema, err := w.cfg.Schema()
		require.NoError(w, err)
		w.exec(schema)
		require.NoError(w, w.replica(handling).book(w.Context(), Booking{}))
		w.await("effects", 1)
		w.await("app_inbox", 0)
		w.await("app_outbox", 0)

		var together sync.WaitGroup
		for range 3 {
			together.Go(func() { assert.NoError(w, start(outbox.Config{DB: w.db, Dialect: w.cfg.Dialect})) })
		}
		together.Wait()
		assert.Zero(w, w.count("patchbay_outbox"), "a borrowed database stays open")
	})
}

func TestRefusals(t *testing.T) {
	w := newWorld(t, outbox.SQLite)
	r, ctx := w.replica(), t.Context()
	require.NoError(t, r.InTx(ctx, func(tx *sql.Tx) error {
		for _, subject := range []string{"", "a.*", "a b", "$SYS.a", "natss.a"} {
			assert.ErrorIs(t, outbox.Publish(ctx, r.Box, tx, streaming.Define[int](subject), 1), core.ErrInvalid, subject)
		}
		assert.ErrorIs(t, outbox.Publish(ctx, r.Box, tx, streaming.Define[core.Raw]("a"), make(core.Raw, 1<<20)), core.ErrTooLarge)
		assert.ErrorIs(t, outbox.Publish(ctx, r.Box, tx, Booked, Booking{}, outbox.Key(string(make([]byte, 256)))), core.ErrInvalid)
		return nil
	}))
	for _, tx := range []outbox.Tx{nil, w.db, (*sql.Tx)(nil)} {
		assert.ErrorContains(t, outbox.Publish(ctx, r.Box, tx, Booked, Booking{}), "not a transaction")
	}
	assert.Zero(t, w.count("patchbay_outbox"))

	h, err := core.New(core.Config{})
	require.NoError(t, err)
	for want, cfg := range map[string]outbox.Config{
		"dialect must": {DB: w.db}, "prefix must": {Prefix: "a;"}, "either DB": {}, "links no": {Driver: "oracle"}, `"streaming"`: w.cfg,
	} {
		_, err = outbox.New(h, cfg)
		assert.ErrorContains(t, err, want)
	}
}
