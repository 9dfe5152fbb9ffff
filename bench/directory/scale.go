package main

import (
	"context"
	"errors"
	"fmt"
	"runtime/metrics"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/core"
)

// patterns fills the numbers below count into a format.
func patterns(count int, format string) (list []string) {
	for n := range count {
		list = append(list, fmt.Sprintf(format, n))
	}
	return list
}

// received sums what the hosts' connections have received.
func received(hosts ...*core.Host) (messages uint64, megabytes float64) {
	for _, host := range hosts {
		stats := host.Conn().Stats()
		messages, megabytes = messages+stats.InMsgs, megabytes+float64(stats.InBytes)/1e6
	}
	return messages, megabytes
}

func thirdReplica(url string) error {
	const count = 5000
	var replicas []*core.Host
	var took []time.Duration
	for range 3 {
		began := time.Now()
		host, err := start(url, "wide", patterns(count, "topic:t.%d")...)
		if err != nil {
			return err
		}
		replicas, took = append(replicas, host), append(took, time.Since(began).Round(time.Millisecond))
	}
	fmt.Printf("three replicas of %d topics started in %v, so the third took %.1f times as long as the first\n", count, took, took[2].Seconds()/took[0].Seconds())
	discard(replicas)
	return nil
}

// afterwards is how long a row goes on counting once all hosts have started.
const afterwards = 3 * time.Second

func together(url string) error {
	replicas := make([]*core.Host, 150)
	var starts errgroup.Group
	began := time.Now()
	for i := range replicas {
		starts.Go(func() (err error) {
			replicas[i], err = start(url, "tax", "topic:tax,cmd:rate")
			return err
		})
	}
	if err := starts.Wait(); err != nil {
		return err
	}
	took := time.Since(began).Round(time.Millisecond)
	atStart, _ := received(replicas...)
	time.Sleep(afterwards)
	messages, megabytes := received(replicas...)
	fmt.Printf("%d replicas started together in %v and received %d messages; %v later that was %d, or %.1f for each pair, and %.1f MB\n",
		len(replicas), took, atStart, afterwards, messages, float64(messages)/float64(len(replicas)*len(replicas)), megabytes)
	discard(replicas)
	return nil
}

func largeTable(url string) error {
	const services, each = 10, 10_000
	peak := watchHeap()
	var all []*core.Host
	began := time.Now()
	for s := range services {
		host, err := start(url, fmt.Sprint("s", s), patterns(each, fmt.Sprint("topic:large,cmd:s", s, "r%d"))...)
		if err != nil {
			return err
		}
		all = append(all, host)
	}
	built := time.Since(began).Round(time.Millisecond)

	began = time.Now()
	joiner, err := start(url, "joiner", "topic:large,cmd:join")
	if err != nil {
		return err
	}
	joined := time.Since(began).Round(time.Millisecond)
	time.Sleep(afterwards)
	entries, err := joiner.Table(context.Background(), "large")
	if err != nil {
		return err
	}
	text := 0
	for _, entry := range entries {
		text += len(entry.Pattern)
	}
	_, toJoiner := received(joiner)
	_, toOthers := received(all...)
	fmt.Printf("%d hosts with %d routes on one topic started in %v and received %.1f MB; one more joined in %v and received %.1f MB, for %d routes with %.1f MB of text; the heap of all peaked at %.0f MB\n",
		services, services*each, built, toOthers, joined, toJoiner, len(entries), float64(text)/1e6, peak())
	discard(append(all, joiner))
	return nil
}

// watchHeap samples the heap, garbage included, until the function that it returns gives the peak in MB.
func watchHeap() (peak func() float64) {
	result := make(chan float64)
	go func() {
		sample, highest := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}, 0.0
		for {
			metrics.Read(sample)
			highest = max(highest, float64(sample[0].Value.Uint64())/1e6)
			select {
			case result <- highest:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	}()
	return func() float64 { return <-result }
}

func regexps(url string) error {
	const count = 2000
	for i, shape := range []struct{ expression, value string }{
		{`^eu-%d-[a-z]+$`, "eu-%d-abc"},
		{`[a-z]+-%d-\d+`, "eu-%d-7"},
		{`(?i)^(eu|us)-%d$`, "EU-%d"},
	} {
		topic := fmt.Sprint("topic:regexps", i)
		service, err := start(url, "service", patterns(count, topic+",key:/"+shape.expression+"/")...)
		if errors.Is(err, core.ErrInvalid) {
			fmt.Printf("%d routes like /%s/ are refused: %v\n", count, shape.expression, err)
			continue
		} else if err != nil {
			return err
		}
		caller, err := start(url, "caller")
		if err != nil {
			return err
		}
		values, calls := patterns(count, shape.value), 0
		sample, err := measure.Load(1, 2*time.Second, func(int) error {
			calls++
			return caller.Act(context.Background(), topic, map[string]string{"key": values[calls*7%count]}, nil)
		})
		if err != nil {
			return err
		}
		fmt.Printf("%d routes like /%s/: a remote call takes %v (median), %v (p99)\n",
			count, shape.expression, sample.P50.Round(time.Microsecond), sample.P99.Round(time.Microsecond))
		discard([]*core.Host{caller, service})
	}
	return nil
}
