package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/gateway"
	"github.com/patchbay-go/patchbay/plugins/idempotency"
	"github.com/patchbay-go/patchbay/plugins/outbox"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/schema"
)

// Wish asks for a seat.
type Wish struct {
	Show
	User string `json:"user"`
	Seat int    `json:"seat" jsonschema:"minimum=1"`
}

// Mine names one of the caller's tickets.
type Mine struct {
	Tenant string `json:"tenant"`
	User   string `json:"user"`
	ID     string `json:"id"`
}

// Ticket is a seat that is held, and then sold or expired.
type Ticket struct {
	Price
	ID      string   `json:"id"`
	Seat    int      `json:"seat"`
	State   string   `json:"state"`
	History []string `json:"history,omitempty"`
}

const held, sold, expired = "held", "sold", "expired"

var (
	errTaken    = core.NewError(409, "Taken", "the seat is taken")
	errNoTicket = core.NewError(404, "NoTicket", "you have no such ticket")
	errExpired  = core.NewError(410, "Expired", "the hold has expired")
)

var (
	hold      = core.Define[Wish, Ticket]("topic:seats,cmd:hold", core.Sticky("user"), schema.Errors(errNoShow, errTaken), core.Doc("Holds a seat until it is confirmed or expires."))
	confirm   = core.Define[Mine, Ticket]("topic:seats,cmd:confirm", schema.Errors(errNoTicket, errExpired), core.Doc("Buys a held seat."))
	getTicket = core.Define[Mine, Ticket]("topic:seats,cmd:get", schema.Errors(errNoTicket), core.Doc("Shows a ticket and what has happened to it."))

	changed = streaming.Define[Ticket]("tickets.changed")
	timeUp  = streaming.Define[Ticket]("tickets.time-up")
)

func (o *office) addSeats() error {
	_, holdErr := hold.Add(o.host, o.hold, idempotency.Keep(24*time.Hour))
	_, confirmErr := confirm.Add(o.host, o.confirm)
	_, getErr := getTicket.Add(o.host, o.ticket)
	_, changedErr := outbox.On(o.box, changed, o.follow, streaming.Group("history"))
	_, timeUpErr := outbox.Subscribe(context.Background(), o.box, timeUp, streaming.Subscription{Group: "expiry", OrderBy: "field:id"}, o.expire)
	return errors.Join(holdErr, confirmErr, getErr, changedErr, timeUpErr)
}

func (o *office) hold(ctx context.Context, in Wish) (Ticket, error) {
	price, err := getPrice.Act(ctx, o.host, in.Show)
	if err != nil {
		return Ticket{}, err
	}
	t := Ticket{Price: price, ID: rand.Text(), Seat: in.Seat, State: held}
	gateway.SetHeader(ctx, "Location", "/tickets/"+t.ID)
	return t, o.box.InTx(ctx, func(tx *sql.Tx) error {
		err := tx.QueryRowContext(ctx, `INSERT INTO tickets VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING id`,
			t.ID, in.Tenant, in.User, in.Show.Show, t.Seat, t.Cents, t.State).Scan(&t.ID)
		if errors.Is(err, sql.ErrNoRows) {
			return errTaken
		} else if err != nil {
			return err
		}
		return outbox.Publish(ctx, o.box, tx, changed, t, outbox.Key(t.ID))
	})
}

func (o *office) confirm(ctx context.Context, in Mine) (Ticket, error) {
	t, err := o.ticket(ctx, in)
	if err == nil {
		err = o.box.InTx(ctx, func(tx *sql.Tx) error { return o.endHold(ctx, tx, t, sold) })
	}
	if err != nil {
		return t, err
	}
	if t, err = o.ticket(ctx, in); t.State == expired {
		return t, errExpired
	}
	return t, err
}

func (o *office) expire(ctx context.Context, tx *sql.Tx, t Ticket) error {
	return o.endHold(ctx, tx, t, expired)
}

// endHold moves a ticket on, unless its confirmation or its timer has been first.
func (o *office) endHold(ctx context.Context, tx *sql.Tx, t Ticket, state string) error {
	err := tx.QueryRowContext(ctx, `UPDATE tickets SET state = ? WHERE id = ? AND state = ? RETURNING state`, state, t.ID, held).Scan(&t.State)
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	t.History = nil
	return outbox.Publish(ctx, o.box, tx, changed, t, outbox.Key(t.ID))
}

// follow gets each ticket's changes in order, so a timer is never cancelled before it is set.
func (o *office) follow(ctx context.Context, tx *sql.Tx, t Ticket) (err error) {
	switch t.State {
	case held:
		_, err = timeUp.Publish(ctx, o.host, t, streaming.At(streaming.DeliveryFrom(ctx).Time.Add(o.Hold)), streaming.ID(t.ID))
	case sold:
		err = timeUp.Cancel(ctx, o.host, t.ID)
	}
	if err == nil {
		_, err = tx.ExecContext(ctx, `INSERT INTO history (ticket, state) VALUES (?, ?)`, t.ID, t.State)
	}
	return err
}

func (o *office) ticket(ctx context.Context, in Mine) (t Ticket, _ error) {
	var history sql.NullString
	err := o.box.DB().QueryRowContext(ctx, `
		SELECT id, tenant, show, seat, cents, state, (SELECT group_concat(state, ' ' ORDER BY n) FROM history WHERE ticket = id)
		FROM tickets WHERE id = ? AND tenant = ? AND user = ?`, in.ID, in.Tenant, in.User,
	).Scan(&t.ID, &t.Tenant, &t.Show.Show, &t.Seat, &t.Cents, &t.State, &history)
	if errors.Is(err, sql.ErrNoRows) {
		return t, errNoTicket
	}
	t.History = strings.Fields(history.String)
	return t, err
}
