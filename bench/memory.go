package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/bench/internal/orders"
	"github.com/patchbay-go/patchbay/core"
)

const idleRoutes = 100

func printMemory(url string) error {
	p, err := child.Start("memory", url)
	if err != nil {
		return err
	}
	defer p.Stop()
	fmt.Printf("\nmemory: an idle host with %d routes, each on a topic of its own, adds %s to a bare connection\n", idleRoutes, p.Ready)
	return nil
}

func idleMemory(args []string) (string, error) {
	nc, err := nats.Connect(args[0])
	if err != nil {
		return "", err
	}
	before := held()
	host, err := startHost("idle", nc, func(host *core.Host) (err error) {
		for i := 0; i < idleRoutes && err == nil; i++ {
			_, err = core.Define[orders.Order, orders.Total](fmt.Sprintf("topic:idle.%d,cmd:add", i)).Add(host, handleOrder)
		}
		return err
	})
	defer runtime.KeepAlive(host)
	return fmt.Sprintf("%.1f MB", (held()-before)/1e6), err
}

// held is the memory that the Go runtime has from the system and has not given back.
func held() float64 {
	debug.FreeOSMemory()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.Sys - m.HeapReleased)
}
