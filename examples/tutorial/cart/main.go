// Cart is the service that works out what a customer pays.
package main

import (
	"context"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/examples/tutorial/api"
)

func main() {
	app.Main(app.Name("cart"), app.Routes(routes))
}

func routes(host *core.Host) error {
	return host.AddAll(api.Total.Handle(func(ctx context.Context, sale api.Sale) (int, error) {
		tax, err := api.Tax.Act(ctx, host, sale)
		if err != nil {
			return 0, err
		}
		return sale.Net + tax, nil
	}))
}
