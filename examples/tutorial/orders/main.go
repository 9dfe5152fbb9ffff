// Orders is the service that takes orders and announces them.
package main

import (
	"context"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/examples/tutorial/api"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func main() {
	app.Main(app.Name("orders"), app.Plugins(streaming.Plugin), app.Routes(routes))
}

func routes(host *core.Host) error {
	return host.AddAll(api.PlaceOrder.Handle(func(ctx context.Context, order api.Order) (api.Order, error) {
		total, err := api.Total.Act(ctx, host, order.Sale)
		if err != nil {
			return order, err
		}
		order.Total = total
		_, err = api.OrderPlaced.Publish(ctx, host, order, streaming.ID(order.ID))
		return order, err
	}))
}
