// Package api is what the shop's services know of each other: patterns, types and errors.
package api

import (
	"net/http"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/schema"
)

// Orders.
var (
	PlaceOrder = core.Define[Cart, Order]("topic:orders,cmd:place",
		core.Doc("Reserves the goods, charges the card and records the order."), schema.Errors(ErrNoStock, ErrDeclined))
	Availability = core.Define[Item, Stock]("topic:orders,cmd:availability")
	ExportOrders = requestmany.DefineStream[Filter, Order]("topic:orders,cmd:export")
	// OrderPlaced is stored, so it waits for a subscriber that is down.
	OrderPlaced = streaming.Define[Order]("shop.orders.placed")
)

// CountStock is for a gather: each inventory process answers for its own warehouses.
var CountStock = core.Define[Item, Stock]("topic:inventory,cmd:count")

// Reserve holds goods in one warehouse, and returns their net price in cents.
func Reserve(warehouse string) *core.Action[Reservation, int] {
	return core.Define[Reservation, int]("topic:inventory." + warehouse + ",cmd:reserve")
}

// Release undoes a reservation. It does nothing if there is none.
func Release(warehouse string) *core.Action[Reservation, struct{}] {
	return core.Define[Reservation, struct{}]("topic:inventory." + warehouse + ",cmd:release")
}

// Charge takes a payment, and returns its reference.
var Charge = core.Define[Payment, string]("topic:payments,cmd:charge")

// Tax rates, in percent. Callers use only TaxRate: the most specific pattern wins, in whichever process.
var (
	TaxRate       = core.Define[Sale, int]("topic:tax,cmd:rate")
	GermanTaxRate = core.Define[Sale, int]("topic:tax,cmd:rate,country:DE")
)

// These keep their identity between processes, and the gateway makes their code the HTTP status.
var (
	ErrNoStock  = core.NewError(http.StatusConflict, "NoStock", "no warehouse has enough")
	ErrDeclined = core.NewError(http.StatusPaymentRequired, "Declined", "the card was declined")
)

// Cart is what a customer asks for. The validate plugin enforces the jsonschema tags.
type Cart struct {
	SKU      string `json:"sku"`
	Quantity int    `json:"quantity" jsonschema:"minimum=1,maximum=1000"`
	Country  string `json:"country" jsonschema:"pattern=^[A-Z]{2}$"`
	Email    string `json:"email" jsonschema:"format=email"`
	Card     string `json:"card" jsonschema:"minLength=1" doc:"A payment provider's token."`
}

// Order is a cart that is paid for. Amounts are in cents.
type Order struct {
	ID        string `json:"id" jsonschema:"pattern=^[A-Z0-9]+$"`
	SKU       string `json:"sku"`
	Quantity  int    `json:"quantity"`
	Email     string `json:"email"`
	Warehouse string `json:"warehouse"`
	Net       int    `json:"net"`
	Tax       int    `json:"tax"`
	Total     int    `json:"total"`
	Payment   string `json:"payment"`
}

// Filter chooses the orders to export.
type Filter struct {
	MinTotal int `json:"min_total,omitempty"`
}

// Item names a product.
type Item struct {
	SKU string `json:"sku"`
}

// Stock is the quantity of one product in each warehouse.
type Stock map[string]int

// Reservation is the goods of one order.
type Reservation struct {
	Order    string `json:"order"`
	SKU      string `json:"sku"`
	Quantity int    `json:"quantity" jsonschema:"minimum=1"`
}

// Payment is the money of one order.
type Payment struct {
	Order string `json:"order"`
	Card  string `json:"card"`
	Cents int    `json:"cents"`
}

// Sale is what decides a tax rate.
type Sale struct {
	Country string `json:"country"`
}
