// Command stack measures a host with a production stack as a share of a bare host's rate:
// telemetry, auth with a token, validate, resilience and a context deadline. The server, each
// service and the callers are separate processes, and both sides have the plugins.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"regexp"
	"time"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/bench/internal/orders"
)

var (
	rounds   = flag.Int("rounds", 7, "times that each mode runs")
	duration = flag.Duration("time", 300*time.Millisecond, "length of one run")
	only     = flag.String("only", "", "run the rows whose title matches this expression")
	wanted   = flag.String("modes", "production|validate", "run, beside the bare host, the modes that match this expression; . for all")
)

var rows = []struct {
	title         string
	callers, size int
}{{"64 callers, 25 B", 64, 25}, {"64 callers, 1 KB", 64, 1000}, {"16 callers, 69 KB", 16, 69000}}

func main() {
	child.Main(map[string]child.Role{"service": serve})
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	titles, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	names, err := regexp.Compile("^bare$|" + *wanted)
	if err != nil {
		return err
	}
	server, err := child.Start("server")
	if err != nil {
		return err
	}
	defer server.Stop()
	var callers []*caller
	for _, m := range modes {
		if !names.MatchString(m.name) {
			continue
		}
		service, err := child.Start("service", m.name, server.Ready)
		if err != nil {
			return err
		}
		defer service.Stop()
		c, err := newCaller(m, server.Ready)
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		defer c.host.Stop(context.Background()) //nolint:errcheck // the figures are in
		callers = append(callers, c)
	}
	for _, row := range rows {
		if titles.MatchString(row.title) {
			results, err := compare(callers, row.callers, orders.Of(row.size))
			if err != nil {
				return fmt.Errorf("%s: %w", row.title, err)
			}
			measure.Print(row.title, results)
		}
	}
	return nil
}

func compare(callers []*caller, concurrent int, in orders.Order) ([]measure.Result, error) {
	var contenders []measure.Contender
	for _, c := range callers {
		work := func(int) error { return c.call(in) }
		if _, err := measure.Load(concurrent, *duration/2, work); err != nil {
			return nil, fmt.Errorf("%s: %w", c.name, err)
		}
		contenders = append(contenders, measure.Contender{Name: c.name, Run: func() (measure.Sample, error) {
			return measure.Load(concurrent, *duration, work)
		}})
	}
	return measure.Compare(*rounds, contenders...)
}
