// Quickstart runs a NATS server in its own process, adds two patterns and acts on them.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"go.uber.org/fx"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/embedded"
)

type order struct {
	Country string  `json:"country"`
	Net     float64 `json:"net"`
}

var (
	tax       = core.Define[order, float64]("topic:tax,cmd:calculate")
	germanTax = core.Define[order, float64]("topic:tax,cmd:calculate,country:DE")
)

func routes(host *core.Host) error {
	_, general := tax.Add(host, func(_ context.Context, o order) (float64, error) { return o.Net * 0.10, nil })
	_, special := germanTax.Add(host, func(_ context.Context, o order) (float64, error) { return o.Net * 0.19, nil })
	return errors.Join(general, special)
}

func main() {
	ctx := context.Background()
	var host *core.Host
	program := fx.New(app.Module(app.Plugins(embedded.Plugin), app.Routes(routes)), fx.Populate(&host), fx.NopLogger)
	check(program.Start(ctx))

	// The caller knows only the general pattern. The most specific one that fits answers.
	for _, country := range []string{"US", "DE"} {
		due, err := tax.Act(ctx, host, order{Country: country, Net: 100})
		check(err)
		fmt.Printf("tax on 100 in %s: %.2f\n", country, due)
	}
	check(program.Stop(ctx))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
