package cron_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/cron"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	nc, natsErr := nats.Connect(nats.DefaultURL)
	host, err := core.New(core.Config{Name: "reports", Conn: nc})
	check(errors.Join(natsErr, err))

	_, err = streaming.New(host, streaming.Config{})
	check(err)
	_, err = cron.New(host, cron.Config{})
	check(err)
	err = cron.Add(host, "nightly-report", "0 3 * * *", func(ctx context.Context, due time.Time) error {
		fmt.Println("the report for", due.AddDate(0, 0, -1).Format(time.DateOnly))
		return nil
	}, cron.Zone("Europe/Berlin"))

	check(errors.Join(err, host.Start(ctx)))
	defer host.Stop(ctx) //nolint:errcheck // an example
}
