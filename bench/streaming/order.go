package main

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/pcgroups"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

const (
	handlerTime = 5 * time.Millisecond
	orderKeys   = 64
	partitions  = 12
)

type step struct{ Key, N int }

// replica starts one of count members of a group, which handles one message at a time.
type replica func(nc *nats.Conn, group string, index, count int, handle func(step)) (stop func())

func orderBy(nc *nats.Conn, group string, _, _ int, handle func(step)) func() {
	host, _ := newHost(nc)
	o := streaming.Subscription{Group: group, OrderBy: "subject"}
	must(streaming.Define[step]("steps.*").Subscribe(ctx, host, o, func(_ context.Context, s step) error {
		handle(s)
		return nil
	}))
	return func() { check(host.Stop(ctx)) }
}

// staticGroup needs a list of members, and a stream that puts a partition into each subject.
func staticGroup(nc *nats.Conn, group string, index, count int, handle func(step)) func() {
	js := must(jetstream.New(nc))
	if index == 0 {
		must(pcgroups.CreateStatic(ctx, js, "PARTS", group, partitions, []string{"parts.*"}, []string{"m0", "m1", "m2"}[:count], nil))
	}
	running := must(pcgroups.StaticConsume(ctx, js, "PARTS", group, fmt.Sprint("m", index), func(msg jetstream.Msg) {
		var s step
		check(json.Unmarshal(msg.Data(), &s))
		handle(s)
		_ = msg.Ack() // it fails once the turn is over
	}, jetstream.ConsumerConfig{AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: 1})) // more would let a retry be overtaken
	return running.Stop
}

func ordering(dir string) {
	server := must(child.Start("server", dir))
	defer server.Stop()
	nc := must(nats.Connect(server.Ready))
	defer nc.Close()
	js := must(jetstream.New(nc))
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "STEPS", Subjects: []string{"steps.*"}}))
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "PARTS", Subjects: []string{"parts.*"}, SubjectTransform: &jetstream.SubjectTransformConfig{
		Source: "parts.*", Destination: fmt.Sprintf("{{partition(%d,1)}}.parts.{{wildcard(1)}}", partitions),
	}}))
	for i := range 10 * int(*period/handlerTime) {
		s := step{i % orderKeys, i / orderKeys}
		for _, prefix := range []string{"steps.", "parts."} {
			must(js.Publish(ctx, prefix+strconv.Itoa(s.Key), must(json.Marshal(s))))
		}
	}
	groups := 0
	contender := func(name string, start replica, count int) measure.Contender {
		return measure.Contender{Name: name, Run: func() (measure.Sample, error) {
			groups++
			return inOrder(server.Ready, fmt.Sprint("g", groups), start, count), nil
		}}
	}
	measure.Print(fmt.Sprintf("Order by key: %d keys, handlers of %s, one at a time in each replica", orderKeys, handlerTime), must(measure.Compare(*rounds,
		contender("Patchbay, 1 replica", orderBy, 1),
		contender("Patchbay, 3 replicas", orderBy, 3),
		contender("pcgroups, 1 member", staticGroup, 1),
		contender("pcgroups, 3 members", staticGroup, 3),
	)))
}

// inOrder times a group from when each of its members has handled a message, and fails if a key is out of order.
func inOrder(url, group string, start replica, count int) measure.Sample {
	var next [orderKeys]atomic.Int64
	var handled atomic.Int64
	var over atomic.Bool
	var working sync.WaitGroup
	for i := range count {
		nc := must(nats.Connect(url))
		defer nc.Close()
		working.Add(1)
		first := sync.OnceFunc(working.Done)
		defer start(nc, group, i, count, func(s step) {
			first()
			time.Sleep(handlerTime)
			if !next[s.Key].CompareAndSwap(int64(s.N), int64(s.N+1)) && !over.Load() {
				check(fmt.Errorf("key %d got step %d out of order", s.Key, s.N))
			}
			handled.Add(1)
		})()
	}
	working.Wait()
	before, began := handled.Load(), time.Now()
	time.Sleep(*period)
	over.Store(true)
	return measure.Sample{Rate: float64(handled.Load()-before) / time.Since(began).Seconds()}
}

// timing shows the host's live heap while timers are set, and how late a few come among them.
func timing(dir string) {
	server := must(child.Start("server", dir))
	defer server.Stop()
	nc := must(nats.Connect(server.Ready))
	defer nc.Close()
	host, _ := newHost(nc)
	defer func() { check(host.Stop(ctx)) }()
	event, late := streaming.Define[int]("expired"), make(chan time.Duration)
	must(event.On(host, func(ctx context.Context, _ int) error {
		late <- time.Since(streaming.DeliveryFrom(ctx).Due)
		return nil
	}))
	fmt.Printf("\nLive heap of a host that sets %d timers, and the delay of one more\n", *backlog)
	for n, start := 1, time.Now(); n <= *backlog; n++ {
		receipt := event.PublishAsync(ctx, host, n, streaming.After(24*time.Hour), streaming.ID(strconv.Itoa(n)))
		if n%max(*backlog/5, 1) == 0 {
			must(receipt.Wait())
			must(event.Publish(ctx, host, 0, streaming.After(100*time.Millisecond)))
			delay := <-late
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			fmt.Printf("  %8d  %5.1f s  %s  %s\n", n, time.Since(start).Seconds(), core.Size(stats.HeapAlloc), delay.Round(time.Millisecond))
		}
	}
}
