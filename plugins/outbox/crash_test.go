package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"os/exec"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/outbox"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

const stepVariable = "PATCHBAY_TEST_KILL_AT"

var steps = []string{"written", "committed", "read", "stored", "handled", "recorded"}

var inOrder = streaming.Subscription{Strict: true, AckWait: 200 * time.Millisecond, Backoff: time.Millisecond, MaxAttempts: -1}

// runUntil is a process that books seats, and gets kill -9 the second time that it comes to a step.
func runUntil(last string) {
	var times atomic.Int64
	reach := func(step string) {
		if step == last && times.Add(1) == 2 {
			self, _ := os.FindProcess(os.Getpid())
			check(self.Kill())
			select {}
		}
	}
	around := func(before, after string) core.Middleware {
		return func(next core.Handler) core.Handler {
			return func(ctx context.Context, req *core.Request) (any, error) {
				reach(before)
				defer reach(after)
				return next(ctx, req)
			}
		}
	}
	ctx := context.Background()
	nc, err := nats.Connect(os.Args[1], nats.Timeout(patience))
	check(err)
	host, err := core.New(core.Config{Name: "tickets", Conn: nc})
	check(err)
	r, err := newReplica(host, outbox.Config{Dialect: outbox.Dialect(os.Args[2]), Driver: os.Args[3], DSN: core.Secret(os.Getenv("DSN"))})
	check(err)
	_, err = outbox.Subscribe(ctx, r.Box, Booked, inOrder, func(ctx context.Context, tx *sql.Tx, b Booking) error {
		defer reach("handled")
		return takeEffect(ctx, tx, b)
	})
	check(errors.Join(err, host.UseCaller(around("read", "stored")), host.Use(around("", "recorded")), host.Start(ctx)))
	for range 3 {
		check(r.InTx(ctx, func(tx *sql.Tx) error {
			b := Booking{Show: "hamlet"}
			check(tx.QueryRow(`SELECT count(*) FROM bookings`).Scan(&b.Seat))
			_, err := tx.Exec(`INSERT INTO bookings VALUES ($1, $2)`, b.Show, b.Seat)
			defer reach("written")
			return errors.Join(err, outbox.Publish(ctx, r.Box, tx, Booked, b))
		}))
		reach("committed")
	}
	time.Sleep(patience)
	os.Exit(1)
}

func TestKillAtEveryStep(t *testing.T) {
	onBoth(t, func(w *world) {
		for _, step := range steps {
			cmd := exec.CommandContext(w.Context(), os.Args[0], w.server.URL(), string(w.cfg.Dialect), w.cfg.Driver)
			cmd.Env = append(os.Environ(), stepVariable+"="+step, "DSN="+string(w.cfg.DSN))
			out, err := cmd.CombinedOutput()
			require.ErrorContains(w, err, "killed", "%s: %s", step, out)
		}
		r := w.replica(func(r replica) error {
			_, err := outbox.Subscribe(w.Context(), r.Box, Booked, inOrder, takeEffect)
			return err
		})
		require.NoError(w, r.book(w.Context(), Booking{Show: "last"}))
		w.await("effects WHERE show = 'last'", 1)
		w.await("patchbay_outbox", 0)
		assert.GreaterOrEqual(w, w.count("bookings"), len(steps))
		assert.Equal(w, upTo(w.count("bookings")), w.seats()["hamlet"])
	})
}
