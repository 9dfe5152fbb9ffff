package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/patchbay-go/patchbay/core"
)

// outcome is how one call ended. Its times count from the start of the run.
type outcome struct {
	began, ended time.Duration
	replica      int
	err          error
}

func (o outcome) served() bool  { return o.err == nil }
func (o outcome) refused() bool { return errors.Is(o.err, core.ErrOverloaded) }
func (o outcome) failed() bool  { return !o.served() && !o.refused() }

// load makes calls at the scenario's rate, whether or not earlier ones have ended.
// Calls that are still waiting at the end of the run are left out.
func (s scenario) load(call caller) []outcome {
	ctx, cancel := context.WithCancel(context.Background())
	outcomes := make([]outcome, s.rate*int(s.length/time.Second))
	var calls sync.WaitGroup
	start := time.Now()
	for i := range outcomes {
		o := &outcomes[i]
		o.began = time.Duration(i) * time.Second / time.Duration(s.rate)
		time.Sleep(o.began - time.Since(start))
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, s.deadline)
			defer cancel()
			o.replica, o.err = call(ctx)
			o.ended = time.Since(start)
		})
	}
	end := time.Since(start)
	cancel()
	calls.Wait()
	return where(outcomes, func(o outcome) bool { return o.ended < end })
}

func where(outcomes []outcome, fits func(outcome) bool) []outcome {
	return slices.DeleteFunc(slices.Clone(outcomes), func(o outcome) bool { return !fits(o) })
}

func percent(part, whole []outcome) float64 {
	return 100 * float64(len(part)) / float64(max(len(whole), 1))
}

func latency(outcomes []outcome) string {
	if len(outcomes) == 0 {
		return "-"
	}
	var times []time.Duration
	for _, o := range outcomes {
		times = append(times, (o.ended - o.began).Round(ms))
	}
	slices.Sort(times)
	return fmt.Sprintf("p50 %v, p99 %v", times[len(times)/2], times[len(times)*99/100])
}

func reportGoodput(s scenario, outcomes []outcome) string {
	const settled, last = 3 * time.Second, 2 * time.Second
	goodput := func(from time.Duration) float64 {
		served := where(outcomes, func(o outcome) bool { return o.served() && o.ended >= from })
		return 100 * float64(len(served)) / (s.length - from).Seconds() / (poolSize / s.work[0].Seconds())
	}
	late := where(outcomes, func(o outcome) bool { return o.ended >= settled })
	return fmt.Sprintf("after %v: goodput %.0f%% of capacity (%.0f%% in the last %v; %s); %.0f%% refused (%s); %.0f%% timed out or failed",
		settled, goodput(settled), goodput(s.length-last), last, latency(where(late, outcome.served)),
		percent(where(late, outcome.refused), late), latency(where(late, outcome.refused)), percent(where(late, outcome.failed), late))
}

func reportLatency(_ scenario, outcomes []outcome) string {
	served := where(outcomes, outcome.served)
	return fmt.Sprintf("of %d calls, %d timed out or failed and %d were refused; %s; the slow replica served %.1f%%",
		len(outcomes), len(where(outcomes, outcome.failed)), len(where(outcomes, outcome.refused)), latency(served),
		percent(where(served, func(o outcome) bool { return o.replica == 0 }), served))
}

func reportFault(s scenario, outcomes []outcome) string {
	// Later calls could still be answered in time once the fault ends.
	during := where(outcomes, func(o outcome) bool { return o.began >= faultBegins && o.began < faultEnds-s.deadline })
	back := "not within " + (s.length - faultEnds).String()
	if i := slices.IndexFunc(outcomes, func(o outcome) bool { return o.served() && o.replica == 0 && o.began >= faultEnds }); i >= 0 {
		back = (outcomes[i].ended - faultEnds).Round(ms).String()
	}
	return fmt.Sprintf("%.1f%% of the calls during the fault were lost; the replica served again after: %s",
		100-percent(where(during, outcome.served), during), back)
}
