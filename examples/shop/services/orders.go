// Package services holds the shop's services. Each is a plugin that reaches the others
// only through package api, so it works the same beside them or in a process of its own.
package services

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/examples/shop/api"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

// Orders is the key plugins.orders of a config file.
var Orders = core.Plugin[struct{}, *orders]{
	ID: "orders", Summary: "Place and export orders.", New: newOrders,
	Requires: []string{requestmany.Plugin.ID, streaming.Plugin.ID},
}

type orders struct {
	host *core.Host
	many *requestmany.Many

	mu     sync.Mutex
	placed []api.Order // stands in for a database
}

func newOrders(host *core.Host, _ struct{}) (*orders, error) {
	many, _ := requestmany.From(host) // Requires has seen to it
	o := &orders{host: host, many: many}
	_, place := api.PlaceOrder.Add(host, o.place)
	_, availability := api.Availability.Add(host, o.availability)
	_, export := api.ExportOrders.Add(many, o.export)
	return o, errors.Join(place, availability, export)
}

func (o *orders) place(ctx context.Context, cart api.Cart) (api.Order, error) {
	rate, err := api.TaxRate.Act(ctx, o.host, api.Sale{Country: cart.Country})
	if err != nil {
		return api.Order{}, err
	}
	goods := api.Reservation{Order: rand.Text(), SKU: cart.SKU, Quantity: cart.Quantity}
	warehouse, net, err := o.reserve(ctx, goods)
	if err != nil {
		return api.Order{}, err
	}
	tax := (net*rate + 50) / 100

	// From here on, a customer who hangs up must not leave the order half done.
	ctx = context.WithoutCancel(ctx)
	payment, err := api.Charge.Act(ctx, o.host, api.Payment{Order: goods.Order, Card: cart.Card, Cents: net + tax})
	if err != nil {
		if errors.Is(err, api.ErrDeclined) || core.NotRun(err) {
			o.release(ctx, warehouse, goods)
		} else { // as after a timeout: the card may have been charged
			o.host.Logger().Error("the payment's outcome is unknown", "order", goods.Order, "error", err)
		}
		return api.Order{}, err
	}

	order := api.Order{
		ID: goods.Order, SKU: cart.SKU, Quantity: cart.Quantity, Email: cart.Email,
		Warehouse: warehouse, Net: net, Tax: tax, Total: net + tax, Payment: payment,
	}
	o.mu.Lock()
	o.placed = append(o.placed, order)
	o.mu.Unlock()
	if _, err := api.OrderPlaced.Publish(ctx, o.host, order, streaming.ID(order.ID)); err != nil {
		// The order stands. An error would make the customer pay again.
		o.host.Logger().Error("the order may get no receipt", "order", order.ID, "error", err)
	}
	return order, nil
}

// reserve takes the goods from the first warehouse that has them all.
func (o *orders) reserve(ctx context.Context, goods api.Reservation) (warehouse string, net int, err error) {
	stock, err := o.availability(ctx, api.Item{SKU: goods.SKU})
	if err != nil {
		return "", 0, err
	}
	for _, warehouse := range slices.Sorted(maps.Keys(stock)) {
		if stock[warehouse] < goods.Quantity {
			continue
		}
		net, err := api.Reserve(warehouse).Act(ctx, o.host, goods)
		if errors.Is(err, api.ErrNoStock) {
			continue // another order came first
		}
		if err != nil && !core.NotRun(err) {
			o.release(ctx, warehouse, goods)
		}
		return warehouse, net, err
	}
	return "", 0, api.ErrNoStock
}

func (o *orders) release(ctx context.Context, warehouse string, goods api.Reservation) {
	if _, err := api.Release(warehouse).Act(context.WithoutCancel(ctx), o.host, goods); err != nil {
		o.host.Logger().Error("goods stay reserved", "order", goods.Order, "error", err)
	}
}

// availability asks every inventory process that is running.
func (o *orders) availability(ctx context.Context, item api.Item) (api.Stock, error) {
	stock := api.Stock{}
	for answer, err := range requestmany.Gather(ctx, o.many, api.CountStock, item) {
		if err != nil {
			return nil, err
		}
		maps.Copy(stock, answer.Value)
	}
	return stock, nil
}

func (o *orders) export(_ context.Context, filter api.Filter, send func(api.Order) error) error {
	o.mu.Lock()
	placed := o.placed // only ever appended to, so a slow reader needs no lock
	o.mu.Unlock()
	for _, order := range placed {
		if order.Total < filter.MinTotal {
			continue
		}
		if err := send(order); err != nil {
			return err
		}
	}
	return nil
}
