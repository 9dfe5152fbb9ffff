// Stock counts the goods on a shelf. Its config file decides which plugins run.
package main

import (
	"context"
	"errors"
	"sync"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/standard"
)

type product struct {
	SKU string `json:"sku"`
}

type item struct {
	SKU      string `json:"sku"`
	Quantity int    `json:"quantity"`
}

func (i item) Validate() error {
	if i.Quantity < 0 {
		return errors.New("quantity cannot be negative")
	}
	return nil
}

var (
	count = core.Define[product, item]("topic:stock,cmd:count")
	take  = core.Define[item, item]("topic:stock,cmd:take")

	errNoStock = core.NewError(409, "NoStock", "not enough in stock")
)

// shelf stands in for a database.
type shelf struct {
	mu   sync.Mutex
	left map[string]int
}

func (s *shelf) count(_ context.Context, in product) (item, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return item{in.SKU, s.left[in.SKU]}, nil
}

func (s *shelf) take(_ context.Context, in item) (item, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.left[in.SKU] < in.Quantity {
		return item{}, errNoStock.WithDetails(map[string]int{"left": s.left[in.SKU]})
	}
	s.left[in.SKU] -= in.Quantity
	return item{in.SKU, s.left[in.SKU]}, nil
}

func main() {
	s := &shelf{left: map[string]int{"pen": 10}}
	app.Main(app.Name("stock"), standard.Plugins(), app.Routes(count.Handle(s.count), take.Handle(s.take)))
}
