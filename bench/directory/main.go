// Command directory measures what the shared routing table costs: joining it,
// keeping it, and calling a great many topics.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"regexp"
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

var (
	run       = flag.String("run", "", "a regular expression that selects rows: spread, one-topic, topics, third-replica, together, large-table, regexps")
	jetStream = flag.Bool("jetstream", false, "gives the server JetStream, so that reservations are stored")
	topics    = flag.Int("topics", 1_000_000, "different topics that one caller acts on")
)

var rows = []struct {
	name    string
	measure func(url string) error
}{
	{"spread", func(url string) error {
		return system(url, "each host on 5 of 100 topics", func(host, route int) int { return (host + route%5*20) % 100 })
	}},
	{"one-topic", func(url string) error { return system(url, "all on one topic", func(int, int) int { return 0 }) }},
	{"topics", manyTopics},
	{"third-replica", thirdReplica},
	{"together", together},
	{"large-table", largeTable},
	{"regexps", regexps},
}

func main() {
	child.Main(nil)
	flag.Parse()
	selected, err := regexp.Compile(*run)
	if err != nil {
		log.Fatal(err)
	}
	for _, row := range rows {
		if selected.MatchString(row.name) {
			if err := onNewServer(row.measure); err != nil {
				log.Fatalf("%s: %v", row.name, err)
			}
		}
	}
}

func onNewServer(measure func(url string) error) error {
	var args []string
	if *jetStream {
		store, err := os.MkdirTemp("", "directory")
		if err != nil {
			return err
		}
		defer os.RemoveAll(store)
		args = append(args, store)
	}
	server, err := child.Start("server", args...)
	if err != nil {
		return err
	}
	defer server.Stop()
	err = measure(server.Ready)
	if count := warnings.Swap(0); count > 0 {
		fmt.Printf("  the hosts logged %d warnings\n", count)
	}
	return err
}

// Hundreds of hosts in trouble would flood the output, so their warnings are only counted.
var (
	warnings lineCounter
	logger   = slog.New(slog.NewTextHandler(&warnings, &slog.HandlerOptions{Level: slog.LevelWarn}))
)

type lineCounter struct{ atomic.Int64 }

func (c *lineCounter) Write(line []byte) (int, error) {
	c.Add(1)
	return len(line), nil
}

func start(url, name string, patterns ...string) (*core.Host, error) {
	nc, err := nats.Connect(url)
	if err != nil {
		return nil, err
	}
	host, err := core.New(core.Config{Name: name, Conn: nc, Logger: logger})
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

// discard ends hosts without the goodbyes that each would send to all.
func discard(hosts []*core.Host) {
	for _, host := range hosts {
		host.Conn().Close()
	}
	for _, host := range hosts {
		stop(host)
	}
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
	discard(all)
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
