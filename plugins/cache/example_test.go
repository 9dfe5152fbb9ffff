package cache_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/cache"
)

type Item struct {
	SKU string `json:"sku,omitempty"`
}

var (
	Price   = core.Define[Item, int]("topic:price,cmd:get")
	Changed = core.DefineEvent[Item]("topic:price.changed")
)

func price(_ context.Context, item Item) (int, error) {
	fmt.Println("looking up", item.SKU)
	return 950, nil
}

func Example() {
	ctx := context.Background()
	host, err := core.New(core.Config{Name: "prices"})
	if err != nil {
		log.Fatal(err)
	}
	_, err = cache.New(host, cache.Config{})
	if err != nil {
		log.Fatal(err)
	}
	_, err = Price.Add(host, price, cache.For(time.Minute), cache.DropOn("topic:price.changed", "sku"))
	if err := errors.Join(err, host.Start(ctx)); err != nil {
		log.Fatal(err)
	}
	defer host.Stop(ctx) //nolint:errcheck // an example

	fmt.Println(Price.Act(ctx, host, Item{SKU: "A1"}))
	fmt.Println(Price.Act(ctx, host, Item{SKU: "A1"}))
	// Output:
	// looking up A1
	// 950 <nil>
	// 950 <nil>
}
