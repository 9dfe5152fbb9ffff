package api

import (
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

// Order is a sale to a customer. The service fills in Total.
type Order struct {
	ID    string `json:"id"`
	Email string `json:"email"`
	Sale  Sale   `json:"sale"`
	Total int    `json:"total"`
}

// PlaceOrder is an action, and OrderPlaced is the durable event that follows it.
var (
	PlaceOrder  = core.Define[Order, Order]("topic:orders,cmd:place")
	OrderPlaced = streaming.Define[Order]("orders.placed")
)
