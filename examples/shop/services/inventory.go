package services

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/examples/shop/api"
)

// Inventory is the key plugins.inventory of a config file.
var Inventory = core.Plugin[InventoryConfig, *inventory]{ID: "inventory", Summary: "Count and reserve stock.", New: newInventory}

// InventoryConfig stands in for a database.
type InventoryConfig struct {
	Warehouses map[string]map[string]Shelf `json:"warehouses" doc:"This process's warehouses, each with its shelves by SKU."`
}

// Shelf is one product in one warehouse.
type Shelf struct {
	Quantity int `json:"quantity" doc:"Units at the start."`
	Cents    int `json:"cents" doc:"Net price of one."`
}

type inventory struct{ warehouses map[string]*warehouse }

func newInventory(host *core.Host, cfg InventoryConfig) (*inventory, error) {
	inv := &inventory{warehouses: map[string]*warehouse{}}
	for name, shelves := range cfg.Warehouses {
		w := &warehouse{shelves: shelves, taken: map[string]int{}, orders: map[string]api.Reservation{}}
		inv.warehouses[name] = w
		_, reserve := api.Reserve(name).Add(host, w.reserve)
		_, release := api.Release(name).Add(host, w.release)
		if err := errors.Join(reserve, release); err != nil {
			return nil, fmt.Errorf("warehouse %q: %w", name, err)
		}
	}
	_, err := api.CountStock.Add(host, inv.count)
	return inv, err
}

func (inv *inventory) count(_ context.Context, item api.Item) (api.Stock, error) {
	stock := api.Stock{}
	for name, w := range inv.warehouses {
		w.mu.Lock()
		stock[name] = w.left(item.SKU)
		w.mu.Unlock()
	}
	return stock, nil
}

type warehouse struct {
	shelves map[string]Shelf

	mu     sync.Mutex
	taken  map[string]int // by SKU
	orders map[string]api.Reservation
}

func (w *warehouse) left(sku string) int { return w.shelves[sku].Quantity - w.taken[sku] }

func (w *warehouse) reserve(_ context.Context, goods api.Reservation) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.left(goods.SKU) < goods.Quantity {
		return 0, api.ErrNoStock
	}
	w.taken[goods.SKU] += goods.Quantity
	w.orders[goods.Order] = goods
	return goods.Quantity * w.shelves[goods.SKU].Cents, nil
}

func (w *warehouse) release(_ context.Context, goods api.Reservation) (struct{}, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if held, ok := w.orders[goods.Order]; ok {
		w.taken[held.SKU] -= held.Quantity
		delete(w.orders, goods.Order)
	}
	return struct{}{}, nil
}
