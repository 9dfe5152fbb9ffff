// Mailer is the service that sends a receipt for each order.
package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/examples/tutorial/api"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func main() {
	app.Main(app.Name("mailer"), app.Plugins(streaming.Plugin), app.Routes(routes))
}

func routes(host *core.Host) error {
	_, err := api.OrderPlaced.On(host, sendReceipt)
	return err
}

func sendReceipt(_ context.Context, order api.Order) error {
	if !strings.Contains(order.Email, "@") {
		fmt.Printf("no receipt for order %s\n", order.ID)
		return streaming.Permanent(fmt.Errorf("order %s has no valid address", order.ID))
	}
	fmt.Printf("receipt to %s: order %s, %d cents\n", order.Email, order.ID, order.Total)
	return nil
}
