package main

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/cache"
	"github.com/patchbay-go/patchbay/plugins/idempotency"
)

type item struct {
	SKU   string `json:"sku"`
	Cents int    `json:"cents"`
}

var (
	plain = core.Define[item, item]("topic:price,cmd:plain")
	kept  = core.Define[item, item]("topic:price,cmd:kept")
)

func price(_ context.Context, in item) (item, error) { return item{in.SKU, 950}, nil }

func calls(name string, callers int, call func() (item, error)) measure.Contender {
	return measure.Contender{Name: name, Run: func() (measure.Sample, error) {
		return measure.Load(callers, *period, func(int) error { _, err := call(); return err })
	}}
}

// caching shows what the cache adds to a handler that costs nothing.
func caching() {
	host := newHost(nil)
	must(cache.New(host, cache.Config{}))
	must(plain.Add(host, price))
	must(kept.Add(host, price, cache.For(time.Minute), cache.DropOn("topic:price.changed", "sku")))
	check(host.Start(ctx))
	var n atomic.Int64
	measure.Print("Cache, 16 callers in one process, an empty handler", must(measure.Compare(*rounds,
		calls("not cached", 16, func() (item, error) { return plain.Act(ctx, host, item{SKU: "A1"}) }),
		calls("hit", 16, func() (item, error) { return kept.Act(ctx, host, item{SKU: "A1"}) }),
		calls("miss", 16, func() (item, error) { return kept.Act(ctx, host, item{SKU: strconv.FormatInt(n.Add(1), 10)}) }),
	)))
	check(host.Stop(ctx))
}

func keys(connect func() *nats.Conn) {
	service, caller := newHost(connect()), newHost(connect())
	must(idempotency.New(service, idempotency.Config{}))
	must(kept.Add(service, price, idempotency.Keep(time.Hour)))
	check(service.Start(ctx))
	check(caller.Start(ctx))
	for _, callers := range []int{1, 64} {
		with := func(name string, key func() string) measure.Contender {
			return calls(name, callers, func() (item, error) { return kept.Act(ctx, caller, item{SKU: "A1"}, idempotency.Key(key())) })
		}
		measure.Print("Idempotency, "+strconv.Itoa(callers)+" callers over NATS, a server that does not sync", must(measure.Compare(*rounds,
			with("no key", func() string { return "" }), with("new key", nuid.Next), with("retry", func() string { return "same" }),
		)))
	}
	check(caller.Stop(ctx))
	check(service.Stop(ctx))
}
