// Tickets is a ticket backend for several tenants, on SQLite and the embedded server.
//
//	go -C examples/tickets run . run --config tickets.yaml
package main

import (
	"context"
	"database/sql"
	"errors"
	"time"
	_ "time/tzdata"

	_ "modernc.org/sqlite"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/auth"
	"github.com/patchbay-go/patchbay/plugins/cache"
	"github.com/patchbay-go/patchbay/plugins/cron"
	"github.com/patchbay-go/patchbay/plugins/embedded"
	"github.com/patchbay-go/patchbay/plugins/gateway"
	"github.com/patchbay-go/patchbay/plugins/idempotency"
	"github.com/patchbay-go/patchbay/plugins/outbox"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/plugins/validate"
)

func main() {
	app.Main(app.Plugins(
		embedded.Plugin, auth.Plugin, validate.Plugin, requestmany.Plugin, streaming.Plugin,
		outbox.Plugin, idempotency.Plugin, cache.Plugin, cron.Plugin, plugin, gateway.Plugin,
	))
}

// The service is a plugin, so that it has a section in the config file.
var plugin = core.Plugin[config, *office]{
	ID: "tickets", Summary: "Sells seats", Requires: []string{"requestmany", "outbox", "cron"}, New: newOffice,
}

type config struct {
	Hold        time.Duration `json:"hold" doc:"How long a seat is held before it must be confirmed."`
	Posters     core.Path     `json:"posters" doc:"Directory for the shows' posters."`
	Report      string        `json:"report" doc:"Schedule of the sales report."`
	PriceWeight int           `json:"price_weight" doc:"This replica's share of the price lookups. Give a canary a small one."`
}

type office struct {
	config
	host *core.Host
	box  *outbox.Box
}

func newOffice(host *core.Host, cfg config) (*office, error) {
	box, _ := outbox.From(host)
	o := &office{cfg, host, box}
	return o, errors.Join(host.Hook(core.Hook{Name: "tickets", Start: o.migrate}), o.addPrices(), o.addSeats(), o.addPosters(), o.addReport())
}

func (o *office) migrate(ctx context.Context) error {
	return o.box.InTx(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `
			CREATE TABLE IF NOT EXISTS shows (tenant TEXT, show TEXT, cents INTEGER, PRIMARY KEY (tenant, show));
			CREATE TABLE IF NOT EXISTS tickets (id TEXT PRIMARY KEY, tenant TEXT, user TEXT, show TEXT, seat INTEGER, cents INTEGER, state TEXT);
			CREATE UNIQUE INDEX IF NOT EXISTS taken_seats ON tickets (tenant, show, seat) WHERE state <> 'expired';
			CREATE TABLE IF NOT EXISTS history (n INTEGER PRIMARY KEY, ticket TEXT, state TEXT);
			CREATE INDEX IF NOT EXISTS history_of_ticket ON history (ticket);`)
		return err
	})
}
