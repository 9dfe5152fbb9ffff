package main

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	wmnats "github.com/ThreeDotsLabs/watermill-nats/v2/pkg/nats"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

// reader reads a subject from its start, one message at a time, until it is stopped.
type reader func(nc *nats.Conn, subject string, handle func(order)) (stop func())

// consume is a bare Consume that decodes and acknowledges.
func consume(decode func([]byte, any) error) reader {
	return func(nc *nats.Conn, subject string, handle func(order)) func() {
		js := must(jetstream.New(nc))
		consumer := must(js.CreateConsumer(ctx, subject, jetstream.ConsumerConfig{Durable: "plain"}))
		running := must(consumer.Consume(func(msg jetstream.Msg) {
			var o order
			check(decode(msg.Data(), &o))
			handle(o)
			check(msg.Ack())
		}))
		return func() {
			running.Stop()
			<-running.Closed()
			check(js.DeleteConsumer(ctx, subject, "plain"))
		}
	}
}

func mill(nc *nats.Conn, subject string, handle func(order)) func() {
	subscriber := must(wmnats.NewSubscriberWithNatsConn(nc, wmnats.SubscriberSubscriptionConfig{
		JetStream: wmnats.JetStreamConfig{DurablePrefix: "watermill"},
	}, nil))
	ctx, cancel := context.WithCancel(ctx)
	messages, done := must(subscriber.Subscribe(ctx, subject)), make(chan struct{})
	var stopping atomic.Bool
	go func() {
		defer close(done)
		for msg := range messages {
			// Watermill panics if it closes its channel during a send, so it is stopped while it waits for an answer.
			if stopping.Load() {
				cancel()
			}
			var o order
			check(json.Unmarshal(msg.Payload, &o))
			handle(o)
			msg.Ack()
		}
	}()
	return func() {
		stopping.Store(true)
		time.AfterFunc(100*time.Millisecond, cancel) // it may have read everything
		<-done
	}
}

func patchbay(subscribe func(*core.Host, *streaming.Streams, string, func(order)) *streaming.Sub) reader {
	return func(nc *nats.Conn, subject string, handle func(order)) func() {
		host, streams := newHost(nc)
		sub := subscribe(host, streams, subject, handle)
		return func() {
			check(sub.Unsubscribe(ctx))
			check(host.Stop(ctx))
		}
	}
}

var typed = patchbay(func(host *core.Host, _ *streaming.Streams, subject string, handle func(order)) *streaming.Sub {
	return must(streaming.Define[order](subject).On(host, func(_ context.Context, o order) error {
		handle(o)
		return nil
	}))
})

var bridged = patchbay(func(host *core.Host, streams *streaming.Streams, subject string, handle func(order)) *streaming.Sub {
	must(host.Add("topic:natss."+subject, func(_ context.Context, req *core.Request) (any, error) {
		var msg streaming.Message[order]
		check(req.Decode(&msg))
		handle(msg.Data)
		return nil, nil
	}))
	return must(streams.Subscribe(ctx, streaming.Subscription{Subject: subject}))
})

// fill makes a stream of count orders, named as its subject.
func fill(url, subject string, size, count int) {
	nc := must(nats.Connect(url))
	defer nc.Close()
	js, data := must(jetstream.New(nc)), must(json.Marshal(orderOf(size)))
	stream := must(js.CreateStream(ctx, jetstream.StreamConfig{Name: subject, Subjects: []string{subject}}))
	for n := 1; n <= count; n++ {
		if n%1000 == 0 || n == count {
			must(js.Publish(ctx, subject, data))
		} else {
			check(nc.Publish(subject, data))
		}
	}
	if stored := must(stream.Info(ctx)).State.Msgs; stored != uint64(count) {
		check(fmt.Errorf("%d of %d messages are stored", stored, count))
	}
}

func handling(dir string) {
	server := must(child.Start("server", dir))
	defer server.Stop()
	for _, c := range []struct{ size, perSecond int }{{200, 200_000}, {10_000, 16_000}} {
		subject, count := fmt.Sprint("orders", c.size), int(float64(c.perSecond)*period.Seconds())
		fill(server.Ready, subject, c.size, count)
		contender := func(name string, read reader) measure.Contender {
			return measure.Contender{Name: name, Run: func() (measure.Sample, error) { return timed(server.Ready, subject, count, read), nil }}
		}
		measure.Print(fmt.Sprintf("Handling %d B of JSON, server in another process", c.size), must(measure.Compare(*rounds,
			contender("Consume, encoding/json", consume(json.Unmarshal)),
			contender("Consume, Patchbay's codec", consume(codec.Unmarshal)),
			contender("Watermill, encoding/json", mill),
			contender("Patchbay, typed", typed),
			contender("Patchbay, bridged", bridged),
		)))
	}
}

// timed reads from the first message until the turn or the stream ends.
func timed(url, subject string, count int, read reader) measure.Sample {
	nc := must(nats.Connect(url))
	defer nc.Close()
	var before, after runtime.MemStats
	var handled atomic.Int64
	first, last := make(chan time.Time, 1), make(chan struct{})
	runtime.GC()
	runtime.ReadMemStats(&before)
	stop := read(nc, subject, func(order) {
		switch handled.Add(1) {
		case 1:
			first <- time.Now()
		case int64(count):
			close(last)
		}
	})
	defer stop()
	start := <-first
	select {
	case <-last:
	case <-time.After(*period):
	}
	n, took := float64(handled.Load()), time.Since(start)
	runtime.ReadMemStats(&after)
	return measure.Sample{Rate: n / took.Seconds(), Allocs: float64(after.Mallocs-before.Mallocs) / n}
}

// draining shows the live heap while a backlog is worked off.
func draining(dir string) {
	server := must(child.Start("server", dir))
	defer server.Stop()
	fill(server.Ready, "backlog", 200, *backlog)
	nc := must(nats.Connect(server.Ready))
	defer nc.Close()
	fmt.Printf("\nLive heap over a backlog of %d messages\n", *backlog)
	n, start, done := 0, time.Now(), make(chan struct{})
	defer typed(nc, "backlog", func(order) {
		if n++; n%max(*backlog/10, 1) == 0 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			fmt.Printf("  %8d  %5.1f s  %s\n", n, time.Since(start).Seconds(), core.Size(stats.HeapAlloc))
		}
		if n == *backlog {
			close(done)
		}
	})()
	<-done
}
