package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"log"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/outbox"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

type Booking struct {
	Show string `json:"show"`
	Seat int    `json:"seat"`
}

var Booked = streaming.Define[Booking]("bookings.made")

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	db, dbErr := sql.Open("pgx", "postgres:///tickets")
	nc, natsErr := nats.Connect(nats.DefaultURL)
	host, err := core.New(core.Config{Name: "tickets", Conn: nc})
	check(errors.Join(dbErr, natsErr, err))

	_, err = streaming.New(host, streaming.Config{})
	check(err)
	box, err := outbox.New(host, outbox.Config{DB: db, Dialect: outbox.Postgres})
	check(err)

	_, err = outbox.On(box, Booked, func(ctx context.Context, tx *sql.Tx, b Booking) error {
		_, err := tx.ExecContext(ctx, `UPDATE shows SET sold = sold + 1 WHERE name = $1`, b.Show)
		return err
	})
	check(errors.Join(err, host.Start(ctx)))
	defer host.Stop(ctx) //nolint:errcheck // an example

	booking := Booking{Show: "hamlet", Seat: 12}
	err = box.InTx(ctx, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, `INSERT INTO bookings VALUES ($1, $2)`, booking.Show, booking.Seat); err != nil {
			return err
		}
		return outbox.Publish(ctx, box, tx, Booked, booking, outbox.Key(booking.Show))
	})
	check(err)
}
