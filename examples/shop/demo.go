package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/examples/shop/api"
	"github.com/patchbay-go/patchbay/examples/shop/services"
	"github.com/patchbay-go/patchbay/plugins/console"
	"github.com/patchbay-go/patchbay/plugins/cron"
	"github.com/patchbay-go/patchbay/plugins/embedded"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/plugins/validate"
	"github.com/patchbay-go/patchbay/schema"
)

// demo runs each service as a host of its own in this process, with made-up customers
// and the console, until ctx ends. It leaves no data behind.
func demo(ctx context.Context, out io.Writer) (err error) {
	dir, err := os.MkdirTemp("", "shop")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
	server, err := embedded.Start(ctx, "shop", embedded.Config{Listen: "0", StoreDir: core.Path(dir), SyncInterval: time.Minute}, log)
	if err != nil {
		return err
	}
	var hosts []*core.Host
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
		defer cancel()
		for _, host := range slices.Backward(hosts) {
			err = errors.Join(err, host.Stop(ctx))
		}
		err = errors.Join(err, server.Stop(ctx))
	}()

	shelves := map[string]services.Shelf{"cable": {Quantity: 1_000_000, Cents: 450}, "jack": {Quantity: 1_000_000, Cents: 120}}
	for _, service := range []struct {
		name   string
		plugin core.AnyPlugin
	}{
		{"tax", services.Tax},
		{"tax", services.Tax},
		{"tax-de", services.GermanTax},
		{"payments", services.Payments},
		{"inventory", services.Inventory.With(services.InventoryConfig{Warehouses: map[string]map[string]services.Shelf{"berlin": shelves}})},
		{"mailer", services.Mailer.With(services.MailerConfig{Dir: core.Path(filepath.Join(dir, "receipts"))})},
		{"orders", services.Orders},
		{"storefront", console.Plugin.With(console.Config{Listen: "127.0.0.1:0"})},
	} {
		host, err := server.NewHost(ctx, core.Config{Name: service.name, Version: "1.0.0"})
		if err == nil {
			err = start(ctx, host, validate.Plugin, requestmany.Plugin, streaming.Plugin, cron.Plugin, service.plugin)
		}
		if err != nil {
			return fmt.Errorf("starting %s: %w", service.name, err)
		}
		hosts = append(hosts, host)
	}

	storefront := hosts[len(hosts)-1]
	if err := cron.Add(storefront, "stocktaking", "@every 1m", func(ctx context.Context, _ time.Time) error {
		_, err := api.Availability.Act(ctx, storefront, api.Item{SKU: "cable"})
		return err
	}); err != nil {
		return err
	}
	page, _ := console.From(storefront)
	fmt.Fprintf(out, "The shop is open, with made-up customers. Press Ctrl-C to close it.\n\n  Console: %s\n  NATS:    %s\n", page.URL(), server.URL())
	for visit := 0; ; visit++ {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(rand.N(300 * time.Millisecond)):
			sendCustomer(ctx, storefront, visit)
		}
	}
}

func start(ctx context.Context, host *core.Host, plugins ...core.AnyPlugin) error {
	for _, plugin := range plugins {
		info := plugin.Describe()
		if _, err := info.New(host, info.NewConfig()); err != nil {
			return err
		}
	}
	if err := schema.Publish(host); err != nil {
		return err
	}
	return host.Start(ctx)
}

// sendCustomer ignores failures, which are there to be seen in the console.
func sendCustomer(ctx context.Context, host *core.Host, visit int) {
	cart := api.Cart{SKU: "cable", Quantity: 1 + visit%4, Country: []string{"DE", "FR", "NL"}[visit%3], Email: "customer@example.com", Card: "ok"}
	switch {
	case visit%400 == 1:
		cart.Email = "nobody@example.invalid" // its receipt becomes a dead letter
	case visit%12 == 5:
		cart.Card = "declined"
	}
	for range rand.N(4) {
		_, _ = api.Availability.Act(ctx, host, api.Item{SKU: cart.SKU})
	}
	_, _ = api.PlaceOrder.Act(ctx, host, cart)
}
