// Shop is one binary that runs as a monolith or as separate services. Each service
// is a plugin, so the config file decides which of them a process runs.
//
// Without arguments it is a demo, with made-up customers and the console.
//
//	go run ./examples/shop
//	go run ./examples/shop run --config examples/shop/monolith.yaml
package main

import (
	"context"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/examples/shop/api"
	"github.com/patchbay-go/patchbay/examples/shop/services"
	"github.com/patchbay-go/patchbay/plugins/console"
	"github.com/patchbay-go/patchbay/plugins/embedded"
	"github.com/patchbay-go/patchbay/plugins/gateway"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/plugins/telemetry"
	"github.com/patchbay-go/patchbay/plugins/validate"
)

// public is all that HTTP clients can reach.
var public = []gateway.Route{
	{Method: http.MethodPost, Path: "/orders", Pattern: api.PlaceOrder.Pattern(), Status: http.StatusCreated},
	{Method: http.MethodGet, Path: "/orders", Pattern: api.ExportOrders.Pattern()},
	{Method: http.MethodGet, Path: "/stock/{sku}", Pattern: api.Availability.Pattern()},
}

func main() {
	if len(os.Args) == 1 {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		context.AfterFunc(ctx, stop) // a second signal ends the process at once
		if err := demo(ctx, os.Stdout); err != nil {
			log.Fatal(err)
		}
		return
	}
	app.Main(
		// Telemetry is first, so that it also counts the calls that validate refuses.
		app.Available(embedded.Plugin, telemetry.Plugin, validate.Plugin, requestmany.Plugin, streaming.Plugin, console.Plugin),
		app.Available(services.Orders, services.Inventory, services.Payments, services.Tax, services.GermanTax, services.Mailer),
		app.Available(gateway.Plugin.With(gateway.Config{Routes: public})),
	)
}
