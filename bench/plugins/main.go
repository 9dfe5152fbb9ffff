// Command plugins measures the cache, idempotency keys and the outbox. The outbox
// needs a PostgreSQL: ../.ci/postgres go run ./plugins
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
	"github.com/patchbay-go/patchbay/core"
)

var (
	rounds = flag.Int("rounds", 3, "turns for each contender")
	period = flag.Duration("time", 400*time.Millisecond, "length of a turn of calls")
	events = flag.Int("events", 4000, "events in a turn of the outbox")
	parts  = flag.String("run", "cache,idempotency,outbox", "parts to run, of cache, idempotency, outbox and outbox-sync")

	ctx   = context.Background()
	quiet = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
)

func main() {
	child.Main(nil)
	flag.Parse()
	dir := must(os.MkdirTemp("", "patchbay-bench"))
	defer os.RemoveAll(dir)
	server := must(child.Start("server", dir+"/server"))
	defer server.Stop()
	connect := func() *nats.Conn { return must(nats.Connect(server.Ready)) }
	run := map[string]func(){
		"cache":       caching,
		"idempotency": func() { keys(connect) },
		"outbox":      func() { relaying("a server that does not sync", connect); latency(connect) },
		"outbox-sync": func() { relayingToEmbedded(dir + "/embedded") },
	}
	for part := range strings.SplitSeq(*parts, ",") {
		if run[part] == nil {
			check(fmt.Errorf("there is no part %q", part))
		}
		run[part]()
	}
}

func newHost(nc *nats.Conn) *core.Host {
	return must(core.New(core.Config{Name: "bench", Conn: nc, Logger: quiet}))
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
