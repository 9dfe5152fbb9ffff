// Quickstart adds two patterns to a host and calls them. It needs no server.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/patchbay-go/patchbay/core"
)

type order struct {
	Country string  `json:"country"`
	Net     float64 `json:"net"`
}

var (
	tax       = core.Define[order, float64]("topic:tax,cmd:calculate")
	germanTax = core.Define[order, float64]("topic:tax,cmd:calculate,country:DE")
)

func main() {
	ctx := context.Background()
	host, err := core.New(core.Config{})
	check(err)
	check(host.AddAll(
		tax.Handle(func(_ context.Context, o order) (float64, error) { return o.Net * 0.10, nil }),
		germanTax.Handle(func(_ context.Context, o order) (float64, error) { return o.Net * 0.19, nil }),
	))
	check(host.Start(ctx))

	for _, country := range []string{"US", "DE"} {
		due, err := tax.Act(ctx, host, order{Country: country, Net: 100})
		check(err)
		fmt.Printf("tax on 100 in %s: %.2f\n", country, due)
	}
	check(host.Stop(ctx))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
