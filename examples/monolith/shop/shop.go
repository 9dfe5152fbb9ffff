// Package shop is the application that both monoliths run. It knows nothing of fx.
package shop

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/patchbay-go/patchbay/core"
)

// Query names a product.
type Query struct {
	Product string `json:"product"`
}

// Quote is a product's price.
type Quote struct {
	Cents int `json:"cents"`
}

// Price looks a product up. It can move to another process with no change to its callers.
var Price = core.Define[Query, Quote]("topic:shop,cmd:price")

// ErrUnknownProduct keeps its identity across the wire.
var ErrUnknownProduct = core.NewError(http.StatusNotFound, "UnknownProduct", "unknown product")

// Catalog holds prices in cents.
type Catalog map[string]int

// NewCatalog stands in for a database.
func NewCatalog() Catalog { return Catalog{"cable": 450, "jack": 120} }

// Routes adds the shop's actions.
func Routes(host *core.Host, catalog Catalog) error {
	return host.AddAll(Price.Handle(func(_ context.Context, q Query) (Quote, error) {
		cents, ok := catalog[q.Product]
		if !ok {
			return Quote{}, ErrUnknownProduct
		}
		return Quote{cents}, nil
	}))
}

// Handler serves GET /price/{product}.
func Handler(host *core.Host) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /price/{product}", func(w http.ResponseWriter, r *http.Request) {
		quote, err := Price.Act(r.Context(), host, Query{r.PathValue("product")})
		if err != nil {
			http.Error(w, err.Error(), core.AsError(err).Code)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(quote) // the client has gone
	})
	return mux
}
