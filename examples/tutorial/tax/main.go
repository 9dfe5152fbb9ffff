// Tax is the service that knows the general tax rate.
package main

import (
	"context"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/examples/tutorial/api"
)

func main() {
	app.Main(app.Name("tax"), app.Routes(api.Tax.Handle(calculate)))
}

func calculate(_ context.Context, sale api.Sale) (int, error) {
	return sale.Net * 10 / 100, nil
}
