package app_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"go.uber.org/fx"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/examples/monolith/shop"
	"github.com/patchbay-go/patchbay/examples/plugin/tally"
)

func ExampleMain() {
	app.Main(
		app.Plugins(tally.Plugin),
		app.Fx(fx.Provide(shop.NewCatalog)),
		app.Routes(shop.Routes),
	)
}

func ExampleModule() {
	var host *core.Host
	program := fx.New(
		fx.Provide(shop.NewCatalog),
		app.Module(
			app.Name("shop"),
			app.Plugins(tally.Plugin.With(tally.Config{Slow: time.Minute})),
			app.Routes(shop.Routes),
		),
		fx.Populate(&host),
		fx.NopLogger,
	)
	ctx := context.Background()
	if err := program.Start(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println(shop.Price.Act(ctx, host, shop.Query{Product: "cable"}))
	fmt.Println(program.Stop(ctx))
	// Output:
	// {450} <nil>
	// <nil>
}
