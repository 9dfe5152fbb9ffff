// Seats books seats in SQLite, and announces each booking with a durable event.
package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"go.uber.org/fx"
	_ "modernc.org/sqlite"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/embedded"
	"github.com/patchbay-go/patchbay/plugins/outbox"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

type booking struct {
	Seat int `json:"seat"`
}

var (
	book   = core.Define[booking, string]("topic:seats,cmd:book")
	booked = streaming.Define[booking]("seats.booked")

	errTaken = core.NewError(409, "Taken", "the seat is taken")
)

func main() {
	// Open connects to nothing yet. The pool is made here so that it survives a reload.
	db, err := sql.Open("sqlite", "seats.db?_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)")
	if err != nil {
		log.Fatal(err)
	}
	app.Main(
		app.Name("seats"),
		app.Plugins(embedded.Plugin, streaming.Plugin, outbox.Plugin.With(outbox.Config{DB: db, Dialect: outbox.SQLite})),
		app.Fx(fx.Supply(db)),
		app.Routes(prepare, routes),
	)
}

func prepare(host *core.Host, db *sql.DB) error {
	host.AddCheck("database", db.PingContext)
	return host.Hook(core.Hook{Name: "tables", Start: func(ctx context.Context) error {
		_, err := db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS bookings (seat INTEGER PRIMARY KEY)`)
		return err
	}})
}

func routes(host *core.Host, box *outbox.Box) error {
	if _, err := booked.On(host, printTicket); err != nil {
		return err
	}
	return host.AddAll(book.Handle(func(ctx context.Context, b booking) (string, error) {
		return "booked", box.InTx(ctx, func(tx *sql.Tx) error {
			result, err := tx.ExecContext(ctx, `INSERT INTO bookings VALUES ($1) ON CONFLICT DO NOTHING`, b.Seat)
			if err != nil {
				return err
			}
			if added, _ := result.RowsAffected(); added == 0 {
				return errTaken
			}
			return outbox.Publish(ctx, box, tx, booked, b)
		})
	}))
}

func printTicket(_ context.Context, b booking) error {
	fmt.Println("printing a ticket for seat", b.Seat)
	return nil
}
