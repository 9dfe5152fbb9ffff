package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/idempotency"
)

type Seat struct {
	Row int `json:"row"`
}

var Book = core.Define[Seat, int]("topic:seats,cmd:book")

func book(context.Context, Seat) (bookingID int, err error) { return 7, nil }

func Example() {
	ctx := context.Background()
	nc, err := nats.Connect(nats.DefaultURL)
	if err != nil {
		log.Fatal(err)
	}
	host, err := core.New(core.Config{Name: "seats", Conn: nc})
	if err != nil {
		log.Fatal(err)
	}
	_, err = idempotency.New(host, idempotency.Config{})
	if err != nil {
		log.Fatal(err)
	}
	_, err = Book.Add(host, book, idempotency.Keep(24*time.Hour))
	if err := errors.Join(err, host.Start(ctx)); err != nil {
		log.Fatal(err)
	}
	defer host.Stop(ctx) //nolint:errcheck // an example

	booking, err := Book.Act(ctx, host, Seat{Row: 12}, idempotency.Key("b81c2f0e"))
	fmt.Println(booking, err)
}
