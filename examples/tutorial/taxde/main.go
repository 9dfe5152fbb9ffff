// Taxde is the service that knows the German tax rate.
package main

import (
	"context"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/examples/tutorial/api"
)

var germanTax = core.Define[api.Sale, int]("topic:tax,cmd:calculate,country:DE")

func main() {
	app.Main(app.Name("taxde"), app.Routes(germanTax.Handle(calculate)))
}

func calculate(_ context.Context, sale api.Sale) (int, error) {
	return sale.Net * 19 / 100, nil
}
