package outbox_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/outbox"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func TestMain(m *testing.M) {
	if step := os.Getenv(stepVariable); step != "" {
		runUntil(step)
	}
	leaktest.Main(m)
}

const patience = 60 * time.Second

// world is an empty database and a server.
type world struct {
	*testing.T
	cfg    outbox.Config
	db     *sql.DB
	server *patchbaytest.Server
}

func onBoth(t *testing.T, test func(*world)) {
	t.Parallel()
	for _, dialect := range []outbox.Dialect{outbox.SQLite, outbox.Postgres} {
		t.Run(string(dialect), func(t *testing.T) { test(newWorld(t, dialect)) })
	}
}

func newWorld(t *testing.T, dialect outbox.Dialect) *world {
	t.Parallel()
	w := &world{T: t, cfg: outbox.Config{Dialect: dialect, Driver: "pgx"}}
	serial := "bigserial"
	if dialect == outbox.Postgres {
		w.cfg.DSN = newSchema(t)
	} else {
		file := filepath.Join(t.TempDir(), "test.db")
		w.cfg.Driver, serial = "sqlite", "INTEGER"
		w.cfg.DSN = core.Secret(file + "?_txlock=immediate&_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)")
	}
	w.db, w.server = open(t, w.cfg.Driver, string(w.cfg.DSN)), patchbaytest.NewServer(t)
	w.exec(`CREATE TABLE bookings (show text, seat integer)`)
	w.exec(`CREATE TABLE effects (n ` + serial + ` PRIMARY KEY, show text, seat integer)`)
	return w
}

// newSchema returns the address of a PostgreSQL schema that only this test uses.
func newSchema(t *testing.T) core.Secret {
	address := os.Getenv("PATCHBAY_POSTGRES")
	if address == "" {
		require.Empty(t, os.Getenv("PATCHBAY_REQUIRE_TOOLS"), "PATCHBAY_POSTGRES is not set; run the test under .ci/postgres")
		t.Skip("PATCHBAY_POSTGRES is not set")
	}
	admin, schema := open(t, "pgx", address), "test_"+strings.ToLower(rand.Text())
	_, err := admin.Exec("CREATE SCHEMA " + schema)
	require.NoError(t, err)
	t.Cleanup(func() {
		_, err := admin.Exec("DROP SCHEMA " + schema + " CASCADE")
		assert.NoError(t, err)
	})
	u, err := url.Parse(address)
	require.NoError(t, err)
	query := u.Query()
	query.Set("search_path", schema)
	u.RawQuery = query.Encode()
	return core.Secret(u.String())
}

func open(t *testing.T, driver, dsn string) *sql.DB {
	db, err := sql.Open(driver, dsn)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db
}

func (w *world) exec(query string) {
	_, err := w.db.Exec(query)
	require.NoError(w, err)
}

func (w *world) count(table string) (n int) {
	assert.NoError(w, w.db.QueryRow("SELECT count(*) FROM "+table).Scan(&n))
	return n
}

func (w *world) await(table string, rows int) {
	w.Helper()
	require.Eventually(w, func() bool { return w.count(table) == rows }, patience, 5*time.Millisecond, "%s never had %d rows", table, rows)
}

// seats returns each show's seats, in the order in which they took effect.
func (w *world) seats() map[string][]int {
	rows, err := w.db.Query(`SELECT show, seat FROM effects ORDER BY n`)
	require.NoError(w, err)
	defer rows.Close()
	seats := map[string][]int{}
	for rows.Next() {
		var b Booking
		require.NoError(w, rows.Scan(&b.Show, &b.Seat))
		seats[b.Show] = append(seats[b.Show], b.Seat)
	}
	require.NoError(w, rows.Err())
	return seats
}

type replica struct {
	*outbox.Box
	host *core.Host
}

// replica starts a host with an outbox, after setup has had both.
func (w *world) replica(setup ...func(replica) error) (r replica) {
	w.server.Host(w.T, "tickets", func(h *core.Host) (err error) {
		r, err = newReplica(h, w.cfg)
		for _, do := range setup {
			err = errors.Join(err, do(r))
		}
		return err
	})
	return r
}

func newReplica(h *core.Host, cfg outbox.Config) (replica, error) {
	_, streamingErr := streaming.New(h, streaming.Config{})
	box, err := outbox.New(h, cfg)
	return replica{box, h}, errors.Join(streamingErr, err)
}

func takeEffect(ctx context.Context, tx *sql.Tx, b Booking) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO effects (show, seat) VALUES ($1, $2)`, b.Show, b.Seat)
	return err
}

func handling(r replica) error {
	_, err := outbox.On(r.Box, Booked, takeEffect)
	return err
}

func (r replica) book(ctx context.Context, b Booking, opts ...outbox.PublishOption) error {
	return r.InTx(ctx, func(tx *sql.Tx) error { return outbox.Publish(ctx, r.Box, tx, Booked, b, opts...) })
}

func (r replica) health() error {
	for _, c := range r.host.Health(context.Background()) {
		if c.Name == "outbox" {
			return c.Err
		}
	}
	return errors.New("there is no check")
}

func upTo(n int) (seats []int) {
	for i := range n {
		seats = append(seats, i)
	}
	return seats
}
