// Command stack measures a host with a production stack as a share of a bare host's rate:
// telemetry, auth with a token, validate, resilience and a context deadline. The server, each
// service and the callers are separate processes, and both sides have the plugins.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"slices"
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
	kinds    = flag.String("works", "^act$", "run the works that match this expression: act, tapped, cached, idempotent, stream, upload, durable, feed")
	profile  = flag.String("profile", "", "start of the names of CPU profiles, one for the callers and one for each service")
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
	titles, titlesErr := regexp.Compile(*only)
	modeNames, modesErr := regexp.Compile("^bare$|" + *wanted)
	workNames, worksErr := regexp.Compile(*kinds)
	stop, profileErr := measure.Profile(*profile, "callers")
	if err := errors.Join(titlesErr, modesErr, worksErr, profileErr); err != nil {
		return err
	}
	defer stop()
	chosen := slices.DeleteFunc(slices.Clone(modes), func(m mode) bool { return !modeNames.MatchString(m.name) })
	for _, w := range works {
		if workNames.MatchString(w.name) {
			if err := runWork(w, chosen, titles); err != nil {
				return fmt.Errorf("%s: %w", w.name, err)
			}
		}
	}
	return nil
}

// runWork gives each mode a server and a service of its own.
func runWork(w work, chosen []mode, titles *regexp.Regexp) error {
	dir, err := os.MkdirTemp("", "patchbay-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	var callers []*caller
	for _, m := range chosen {
		server, err := child.Start("server", filepath.Join(dir, m.name))
		if err != nil {
			return err
		}
		defer server.Stop()
		service, err := child.Start("service", m.name, w.name, server.Ready, *profile)
		if err != nil {
			return err
		}
		defer service.Stop()
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		c, err := newCaller(ctx, m, w, server.Ready)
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
			measure.Print(w.name+", "+row.title, results)
		}
	}
	return nil
}

func compare(callers []*caller, concurrent int, in orders.Order) ([]measure.Result, error) {
	var contenders []measure.Contender
	for _, c := range callers {
		work := func(i int) error { return c.call(i, in) }
		if _, err := measure.Load(concurrent, *duration/2, work); err != nil {
			return nil, fmt.Errorf("%s: %w", c.name, err)
		}
		contenders = append(contenders, measure.Contender{Name: c.name, Run: func() (measure.Sample, error) {
			return measure.Load(concurrent, *duration, work)
		}})
	}
	return measure.Compare(*rounds, contenders...)
}
