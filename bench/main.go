// Command bench times Patchbay's calls beside its peers. The server, each
// service and the caller are separate processes on loopback.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"regexp"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/bench/internal/measure"
)

var (
	rounds   = flag.Int("rounds", 7, "times that each contender runs")
	duration = flag.Duration("time", 700*time.Millisecond, "length of one run")
	only     = flag.String("only", "", "run the rows whose title matches this expression")
	peers    = flag.Bool("peers", true, "also run the contenders other than Patchbay, micro, micro with protobuf and gRPC")
	profile  = flag.String("profile", "", "write CPU profiles to files with this prefix")
)

func main() {
	child.Main(roles)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	wanted, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	w, err := newWorld()
	if err != nil {
		return err
	}
	defer w.close()
	stop, err := measure.Profile(*profile, "caller")
	if err != nil {
		return err
	}
	defer stop()
	for _, row := range w.rows() {
		if !wanted.MatchString(row.title) {
			continue
		}
		results, err := measure.Compare(*rounds, row.contenders...)
		if err != nil {
			return fmt.Errorf("%s: %w", row.title, err)
		}
		measure.Print(row.title, results)
		printLead(results)
	}
	if wanted.MatchString("memory") {
		return printMemory(w.url)
	}
	return nil
}

// printLead compares Patchbay with the best of its three Go peers, in a row that has them all.
func printLead(results []measure.Result) {
	ratios := map[string]float64{}
	for _, r := range results {
		ratios[r.Name] = r.Ratio
	}
	if _, all := ratios[gRPC]; all {
		best := slices.MaxFunc([]string{baseline, microProtobuf, gRPC}, func(a, b string) int { return cmp.Compare(ratios[a], ratios[b]) })
		fmt.Printf("  Patchbay against the best peer (%s): %.2fx\n", best, ratios["Patchbay"]/ratios[best])
	}
}
