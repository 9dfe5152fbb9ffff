// Shop is one binary that runs as a monolith or as separate services. Each service
// is a plugin, so the config file decides which of them a process runs.
//
//	go run ./examples/shop run --config examples/shop/monolith.yaml
package main

import (
	"net/http"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/examples/shop/api"
	"github.com/patchbay-go/patchbay/examples/shop/services"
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
	app.Main(
		// Telemetry is first, so that it also counts the calls that validate refuses.
		app.Available(embedded.Plugin, telemetry.Plugin, validate.Plugin, requestmany.Plugin, streaming.Plugin),
		app.Available(services.Orders, services.Inventory, services.Payments, services.Tax, services.GermanTax, services.Mailer),
		app.Available(gateway.Plugin.With(gateway.Config{Routes: public})),
	)
}
