// Command directory measures what the shared routing table costs: joining it,
// keeping it, and calling a great many topics.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/core"
)

const hosts, routesEach = 200, 25

var topics = flag.Int("topics", 1_000_000, "different topics that one caller acts on")

func main() {
	child.Main(nil)
	flag.Parse()
	server, err := child.Start("server")
	if err != nil {
		log.Fatal(err)
	}
	url := server.Ready
	err = errors.Join(
		system(url, "each host on 5 of 100 topics", func(host, route int) int { return (host + route%5*20) % 100 }),
		system(url, "all on one topic", func(int, int) int { return 0 }),
		manyTopics(url))
	server.Stop()
	if err != nil {
		log.Fatal(err)
	}
}

func start(url, name string, patterns ...string) (*core.Host, error) {
	nc, err := nats.Connect(url)
	if err != nil {
		return nil, err
	}
	host, err := core.New(core.Config{Name: name, Conn: nc})
	for i := 0; err == nil && i < len(patterns); i++ {
		_, err = host.Add(patterns[i], func(context.Context, *core.Request) (any, error) { return name, nil })
	}
	if err != nil {
		return nil, err
	}
	return host, host.Start(context.Background())
}

func stop(host *core.Host) {
	if err := host.Stop(context.Background()); err != nil {
		log.Print(err)
	}
	host.Conn().Close()
}

func system(url, layout string, topicOf func(host, route int) int) error {
	var all []*core.Host
	var joins []time.Duration
	before := heap()
	for h := range hosts {
		var patterns []string
		for r := range routesEach {
			patterns = append(patterns, fmt.Sprintf("topic:t%d,cmd:h%dr%d", topicOf(h, r), h, r))
		}
		began := time.Now()
		host, err := start(url, fmt.Sprint("s", h), patterns...)
		if err != nil {
			return err
		}
		defer host.Conn().Close()
		all, joins = append(all, host), append(joins, time.Since(began))
	}
	const settle, window = 5 * time.Second, 6 * time.Second
	traffic := func() (msgs, bytes float64) {
		for _, host := range all {
			s := host.Conn().Stats()
			msgs, bytes = msgs+float64(s.InMsgs), bytes+float64(s.InBytes)
		}
		return msgs / hosts / window.Seconds(), bytes / hosts / window.Seconds()
	}
	time.Sleep(settle)
	msgs0, bytes0 := traffic()
	time.Sleep(window)
	msgs, bytes := traffic()
	fmt.Printf("%d hosts, %d routes, %s: the last 20 joined in %v (median); idle, a host receives %.1f messages and %.1f KB a second and holds %.2f MB\n",
		hosts, hosts*routesEach, layout, slices.Sorted(slices.Values(joins[hosts-20:]))[10].Round(100*time.Microsecond),
		msgs-msgs0, (bytes-bytes0)/1e3, (heap()-before)/hosts)
	for _, host := range all {
		host.Conn().Close() // spares 200 goodbyes
	}
	for _, host := range all {
		stop(host)
	}
	return nil
}

func manyTopics(url string) error {
	service, err := start(url, "users", "topic:user.*")
	if err != nil {
		return err
	}
	defer stop(service)
	caller, err := start(url, "caller")
	if err != nil {
		return err
	}
	defer stop(caller)
	var next atomic.Int64
	for _, until := range []int{*topics / 10, *topics} {
		var calls errgroup.Group
		for range 64 {
			calls.Go(func() (err error) {
				for n := next.Add(1); err == nil && n <= int64(until); n = next.Add(1) {
					err = caller.Act(context.Background(), fmt.Sprint("topic:user.", n), nil, nil)
				}
				return err
			})
		}
		if err := calls.Wait(); err != nil {
			return err
		}
		fmt.Printf("after %d different topics, caller and service hold %.1f MB\n", until, heap())
	}
	return nil
}

func heap() float64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc) / 1e6
}
