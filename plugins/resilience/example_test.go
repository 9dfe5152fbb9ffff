package resilience_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/resilience"
)

type Item struct {
	SKU string `json:"sku"`
}

var Stock = core.Define[Item, int]("topic:stock,cmd:count", resilience.Idempotent())

func Example() {
	ctx := context.Background()
	host, err := core.New(core.Config{Name: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	_, err = resilience.New(host, resilience.Config{Policies: []resilience.Policy{
		{Pattern: "topic:stock", Retry: resilience.Retry{AttemptTimeout: time.Second}},
		{Pattern: "topic:mail,cmd:send", Rate: resilience.Rate{PerSecond: 10, Wait: time.Second}},
	}})
	if err != nil {
		log.Fatal(err)
	}
	tries := 0
	_, err = Stock.Add(host, func(context.Context, Item) (int, error) {
		if tries++; tries == 1 {
			return 0, errors.New("the database is restarting")
		}
		return 7, nil
	})
	if err := errors.Join(err, host.Start(ctx)); err != nil {
		log.Fatal(err)
	}
	defer host.Stop(ctx) //nolint:errcheck // an example

	fmt.Println(Stock.Act(ctx, host, Item{SKU: "pen"}))
	// Output: 7 <nil>
}
