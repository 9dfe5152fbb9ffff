// Package measure times work and compares contenders on a noisy machine.
package measure

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
)

// Sample is one timed run.
type Sample struct {
	Rate     float64 // a second
	P50, P99 time.Duration
	Allocs   float64 // for each call, in this process
}

// Load calls work from several goroutines, each in a closed loop, for d.
func Load(callers int, d time.Duration, work func(caller int) error) (Sample, error) {
	times, errs := make([][]time.Duration, callers), make([]error, callers)
	for i := range times {
		times[i] = make([]time.Duration, 0, 1<<20/callers)
	}
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	var group sync.WaitGroup
	start := time.Now()
	for i := range callers {
		group.Go(func() {
			own := times[i]
			for last := time.Since(start); last < d && errs[i] == nil; {
				if err := work(i); err != nil {
					errs[i] = err
				}
				now := time.Since(start)
				own, last = append(own, now-last), now
			}
			times[i] = own
		})
	}
	group.Wait()
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)
	all := slices.Concat(times...)
	slices.Sort(all)
	n := len(all)
	return Sample{
		Rate: float64(n) / elapsed.Seconds(), P50: all[n/2], P99: all[n*99/100],
		Allocs: float64(after.Mallocs-before.Mallocs) / float64(n),
	}, cmp.Or(errs...)
}

// Contender is one way to do the work.
type Contender struct {
	Name string
	Run  func() (Sample, error)
}

// Result is a contender's medians over all rounds.
type Result struct {
	Name string
	Sample
	// Ratio is the median, over the rounds, of its rate against the first contender's.
	Ratio float64
}

// Compare runs the contenders in turn, rounds times, so that noise hits all alike.
func Compare(rounds int, contenders ...Contender) ([]Result, error) {
	samples := make([][]Sample, len(contenders))
	for round := range rounds {
		for n := range contenders {
			i := (n + round) % len(contenders)
			s, err := contenders[i].Run()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", contenders[i].Name, err)
			}
			samples[i] = append(samples[i], s)
		}
	}
	var results []Result
	for i, own := range samples {
		results = append(results, Result{
			Name: contenders[i].Name,
			Sample: Sample{
				Rate:   median(rounds, func(r int) float64 { return own[r].Rate }),
				P50:    median(rounds, func(r int) time.Duration { return own[r].P50 }),
				P99:    median(rounds, func(r int) time.Duration { return own[r].P99 }),
				Allocs: median(rounds, func(r int) float64 { return own[r].Allocs }),
			},
			Ratio: median(rounds, func(r int) float64 { return own[r].Rate / samples[0][r].Rate }),
		})
	}
	return results, nil
}

func median[T cmp.Ordered](n int, value func(int) T) T {
	values := make([]T, n)
	for i := range values {
		values[i] = value(i)
	}
	slices.Sort(values)
	return values[n/2]
}

// Print writes results as a table under a title.
func Print(title string, results []Result) {
	fmt.Printf("\n%s\n", title)
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, strings.Join([]string{"", "a second", "ratio", "p50", "p99", "allocs"}, "\t"))
	for _, r := range results {
		fmt.Fprintf(w, "  %s\t%.0f\t%.2fx\t%s\t%s\t%.1f\n", r.Name, r.Rate, r.Ratio, short(r.P50), short(r.P99), r.Allocs)
	}
	_ = w.Flush()
}

func short(d time.Duration) string {
	if d == 0 {
		return "-"
	}
	return fmt.Sprintf("%.1fµs", float64(d)/1e3)
}
