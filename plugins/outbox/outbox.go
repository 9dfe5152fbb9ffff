// Package outbox makes a database write and its durable event happen together,
// and lets a handler's writes for an event take effect once. It links no driver.
package outbox

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"strings"
	"sync"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

const pluginID = "outbox"

// Plugin enables the package under the ID "outbox".
var Plugin = core.Plugin[Config, *Box]{
	ID: pluginID, Summary: "Publishes and handles durable events within database transactions", Requires: []string{"streaming"}, New: New,
	Commands: []core.Command{{Name: pluginID, Summary: "The transactional outbox", Sub: []core.Command{{
		Name: "schema", Summary: "Print the SQL that makes the outbox's tables",
		Setup: func(*flag.FlagSet) func(context.Context, core.Console) error { return printSchema },
	}}}},
}

func printSchema(_ context.Context, console core.Console) error {
	cfg, _ := console.Config().(*Config)
	schema, err := cfg.Schema()
	if err == nil {
		_, err = fmt.Fprint(console.Out(), schema)
	}
	return err
}

// Box is one host's outbox. It is safe for concurrent use.
type Box struct {
	host    *core.Host
	streams *streaming.Streams
	cfg     Config
	sql     queries
	db      func() (*sql.DB, error)
	relay   *relay

	endWork context.CancelFunc
	working sync.WaitGroup
}

// New adds the plugin to a host that has the plugin streaming, and has not started.
// The host makes the tables when it starts, and relays events until it stops.
func New(host *core.Host, cfg Config) (*Box, error) {
	cfg, cfgErr := cfg.withDefaults()
	q, err := cfg.queries()
	streams, ok := streaming.From(host)
	if err = errors.Join(err, cfgErr); !ok {
		err = errors.Join(err, errors.New(`the host needs the plugin "streaming" first`))
	}
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	b := &Box{host: host, streams: streams, cfg: cfg, sql: q, endWork: func() {}}
	// A host that only checks its settings never stops, so it must not open a pool.
	b.db = sync.OnceValues(func() (*sql.DB, error) {
		if cfg.DB != nil {
			return cfg.DB, nil
		}
		return sql.Open(cfg.Driver, string(cfg.DSN))
	})
	b.relay = newRelay(b)
	if err := core.Decorate(host, b); err != nil {
		return nil, err
	}
	host.AddCheck(pluginID, b.relay.health)
	return b, host.Hook(core.Hook{Name: pluginID, Start: b.start, Open: b.open, Stop: b.stop})
}

// From returns the host's plugin, if it has one.
func From(host *core.Host) (*Box, bool) { return core.Decoration[*Box](host) }

// DB returns the database. One that the plugin has opened is closed when the host stops.
// It is nil if the driver refuses the DSN, and the host then does not start.
func (b *Box) DB() *sql.DB {
	db, _ := b.db()
	return db
}

// InTx runs do in a transaction, which it commits unless do fails or panics.
func (b *Box) InTx(ctx context.Context, do func(*sql.Tx) error) error {
	return b.inTx(ctx, nil, do)
}

func (b *Box) inTx(ctx context.Context, opts *sql.TxOptions, do func(*sql.Tx) error) error {
	tx, err := b.DB().BeginTx(ctx, opts)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit
	if err := do(tx); err != nil {
		return err
	}
	return tx.Commit()
}

func (b *Box) start(ctx context.Context) error {
	if _, err := b.db(); err != nil {
		return fmt.Errorf("the driver %s refuses the dsn", b.cfg.Driver) // its error may quote a password
	}
	if err := b.makeTables(ctx); err != nil {
		return errors.Join(err, b.closeDB())
	}
	return nil
}

func (b *Box) makeTables(ctx context.Context) error {
	// Asking first needs no right to make tables, and takes no lock that waits for other replicas.
	_, err := b.DB().ExecContext(ctx, b.sql.exists)
	if err == nil {
		return nil
	}
	if b.cfg.Migrated {
		return fmt.Errorf(`reading its tables, which the command "outbox schema" prints: %w`, err)
	}
	statements := strings.Split(strings.TrimSuffix(b.sql.schema, ";\n"), ";\n")
	if b.sql.lockSchema != "" {
		statements = append([]string{b.sql.lockSchema}, statements...)
	}
	return b.InTx(ctx, func(tx *sql.Tx) error {
		for _, statement := range statements {
			if _, err := tx.ExecContext(ctx, statement); err != nil {
				return fmt.Errorf("making its tables: %w", err)
			}
		}
		return nil
	})
}

func (b *Box) open(context.Context) error {
	var ctx context.Context
	ctx, b.endWork = context.WithCancel(context.Background())
	b.working.Go(func() { b.relay.run(ctx) })
	b.working.Go(func() { b.prune(ctx) })
	return nil
}

// stop comes after the host's last handler, so that their events need not wait for the next start.
func (b *Box) stop(ctx context.Context) error {
	b.endWork()
	b.working.Wait()
	b.relay.flush(ctx)
	return b.closeDB()
}

func (b *Box) closeDB() error {
	if b.cfg.DB != nil {
		return nil
	}
	return b.DB().Close()
}
