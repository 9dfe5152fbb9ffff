package main

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/auth"
	"github.com/patchbay-go/patchbay/plugins/cache"
	"github.com/patchbay-go/patchbay/schema"
)

// Show names a tenant's show. In every message, the gateway takes Tenant from the caller's token.
type Show struct {
	Tenant string `json:"tenant"`
	Show   string `json:"show"`
}

// Price is what a seat costs.
type Price struct {
	Show
	Cents int `json:"cents" jsonschema:"minimum=0"`
}

var errNoShow = core.NewError(404, "NoShow", "there is no such show")

var (
	setPrice = core.Define[Price, Price]("topic:prices,cmd:set", auth.Scopes("admin"), core.Doc("Puts a show on sale, or changes its price."))
	// A show's lookups all reach one replica, so only that one keeps its price.
	getPrice = core.Define[Show, Price]("topic:prices,cmd:get", core.Sticky("show"), schema.Errors(errNoShow), core.Doc("Tells what a seat costs."))
	// One tenant has a rule of its own. It could as well be served by another program.
	acmePrice = core.Define[Show, Price]("topic:prices,cmd:get,tenant:acme", core.Doc("Takes 10% off the general price."))

	priceChanged = core.DefineEvent[Show]("topic:price.changed")
)

func (o *office) addPrices() error {
	_, setErr := setPrice.Add(o.host, o.setPrice)
	// The tenant is part of the message, so all of a tenant's users can share a result.
	_, getErr := getPrice.Add(o.host, o.price, core.Weight(o.PriceWeight),
		cache.For(time.Minute), cache.Shared(), cache.DropOn(priceChanged.Pattern(), "tenant", "show"))
	_, acmeErr := acmePrice.Add(o.host, func(ctx context.Context, in Show) (Price, error) {
		general, err := acmePrice.Prior(ctx, o.host, in)
		general.Cents -= general.Cents / 10
		return general, err
	})
	return errors.Join(setErr, getErr, acmeErr)
}

func (o *office) setPrice(ctx context.Context, in Price) (Price, error) {
	if _, err := o.box.DB().ExecContext(ctx, `INSERT OR REPLACE INTO shows VALUES (?, ?, ?)`, in.Tenant, in.Show.Show, in.Cents); err != nil {
		return in, err
	}
	return in, priceChanged.Publish(ctx, o.host, in.Show)
}

func (o *office) price(ctx context.Context, in Show) (Price, error) {
	p := Price{Show: in}
	err := o.box.DB().QueryRowContext(ctx, `SELECT cents FROM shows WHERE tenant = ? AND show = ?`, in.Tenant, in.Show).Scan(&p.Cents)
	if errors.Is(err, sql.ErrNoRows) {
		return p, errNoShow
	}
	return p, err
}
