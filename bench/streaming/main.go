// Command streaming measures durable publishing and handling beside plain
// jetstream and watermill-nats.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

var (
	rounds  = flag.Int("rounds", 3, "turns for each contender")
	period  = flag.Duration("time", 400*time.Millisecond, "length of a turn")
	parts   = flag.String("run", "sync,nosync,handle", "parts to run, of sync, nosync, handle, order, timers and backlog")
	backlog = flag.Int("backlog", 1_000_000, "messages in the backlog, or pending timers")
	profile = flag.String("profile", "", "prefix of the file for a CPU profile")

	ctx   = context.Background()
	quiet = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
)

func main() {
	child.Main(nil)
	flag.Parse()
	defer must(measure.Profile(*profile, "streaming"))()
	run := map[string]func(dir string){
		"sync":    func(dir string) { publishing(dir, 0) },
		"nosync":  func(dir string) { publishing(dir, 2*time.Minute) },
		"handle":  handling,
		"order":   ordering,
		"timers":  timing,
		"backlog": draining,
	}
	for part := range strings.SplitSeq(*parts, ",") {
		if run[part] == nil {
			check(fmt.Errorf("there is no part %q", part))
		}
		dir := must(os.MkdirTemp("", "patchbay-bench"))
		run[part](dir)
		check(os.RemoveAll(dir))
	}
}

type item struct {
	SKU      string  `json:"sku"`
	Quantity int     `json:"quantity"`
	Price    float64 `json:"price"`
}

type order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	Items    []item `json:"items"`
}

// orderOf returns an order whose JSON has about size bytes.
func orderOf(size int) order {
	o := order{ID: "order-000000000001", Customer: "customer-00001"}
	for i := range (size - 60) / 46 {
		o.Items = append(o.Items, item{fmt.Sprintf("sku-%05d", i), 1 + i%9, 19.95})
	}
	return o
}

func newHost(nc *nats.Conn) (*core.Host, *streaming.Streams) {
	host := must(core.New(core.Config{Name: "bench", Conn: nc, Logger: quiet}))
	streams := must(streaming.New(host, streaming.Config{}))
	check(host.Start(ctx))
	return host, streams
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
