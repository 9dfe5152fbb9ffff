package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/bench/internal/orders"
	"github.com/patchbay-go/patchbay/bench/internal/orderspb"
	"github.com/patchbay-go/patchbay/core"
)

const (
	callTimeout = 10 * time.Second

	// The peers that a Go team would choose among.
	baseline, microProtobuf, gRPC = "micro", "micro, protobuf", "gRPC"
)

// row is one kind of work. Its first contender is the baseline.
type row struct {
	title      string
	contenders []measure.Contender
}

func (w *world) rows() []row {
	small, medium, large := orders.Of(25), orders.Of(1000), orders.Of(69000)
	slow := small
	slow.Wait = true
	return []row{
		w.calls("1 caller, 25 B", 1, small),
		w.calls("8 callers, 25 B", 8, small),
		w.calls("64 callers, 25 B", 64, small),
		w.calls("256 callers, 25 B", 256, small),
		w.calls("64 callers, 1 KB", 64, medium),
		w.calls("16 callers, 69 KB", 16, large),
		{"64 callers, handler waits 5 ms", slices.Concat([]measure.Contender{
			loop("bare sleepers", 64, func() error { return slow.Check(orders.Add(slow), nil) }),
			loop("Patchbay", 64, typed(w.caller, sum, slow)),
			loop(baseline, 64, plain(w.nc, standardJSON, standardJSON.subject, slow)),
		}, w.nodePeers(64, slow))},
		{"one process, 1 caller, 25 B", []measure.Contender{
			loop(baseline, 1, plain(w.inProcess, standardJSON, standardJSON.subject, small)),
			loop("Patchbay", 1, typed(w.monolith, sum, small)),
		}},
		w.plainClient("plain NATS client, 64 callers, 25 B", small),
		w.plainClient("plain NATS client, 64 callers, 1 KB", medium),
		w.events(small),
		w.crowded(small),
		w.echoes("untyped map of 200 keys, 64 callers", 64, wideMap()),
		w.echoes("untyped text of 58 KB, 16 callers", 16, longText()),
		w.echoes("untyped object nested 100 deep, 64 callers", 64, deepNest()),
	}
}

func loop(name string, callers int, call func() error) measure.Contender {
	work := func(int) error { return call() }
	warm := sync.OnceValue(func() error {
		_, err := measure.Load(callers, *duration/5, work)
		return err
	})
	return measure.Contender{Name: name, Run: func() (measure.Sample, error) {
		if err := warm(); err != nil {
			return measure.Sample{}, err
		}
		return measure.Load(callers, *duration, work)
	}}
}

func typed(host *core.Host, action *core.Action[orders.Order, orders.Total], in orders.Order) func() error {
	return func() error { return in.Check(action.Act(context.Background(), host, in)) }
}

func request(nc *nats.Conn, lib library, subject string, in, out any) error {
	data, err := lib.marshal(in)
	if err != nil {
		return err
	}
	msg, err := nc.Request(subject, data, callTimeout)
	if err != nil {
		return err
	}
	return lib.unmarshal(msg.Data, out)
}

func plain(nc *nats.Conn, lib library, subject string, in orders.Order) func() error {
	return func() error {
		var out orders.Total
		err := request(nc, lib, subject, in, &out)
		return in.Check(out, err)
	}
}

func (w *world) calls(title string, callers int, in orders.Order) row {
	r := row{title, []measure.Contender{
		loop(baseline, callers, plain(w.nc, standardJSON, standardJSON.subject, in)),
		loop("Patchbay", callers, typed(w.caller, sum, in)),
		loop(microProtobuf, callers, callMicroProtobuf(w.nc, orderspb.From(in))),
		loop(gRPC, callers, callGRPC(w.grpc, orderspb.From(in))),
	}}
	if !*peers {
		return r
	}
	body := orders.JSON(in)
	r.contenders = append(r.contenders,
		loop("Patchbay, untyped", callers, func() error {
			var out orders.Total
			err := w.caller.Act(context.Background(), "topic:math,cmd:untyped", in, &out)
			return in.Check(out, err)
		}),
		loop("micro, our JSON library", callers, plain(w.nc, ourJSON, ourJSON.subject, in)),
		loop("raw echo, no JSON", callers, func() error {
			_, err := w.nc.Request("echo", body, callTimeout)
			return err
		}))
	r.contenders = append(r.contenders, w.nodePeers(callers, in)...)
	return r
}

func (w *world) plainClient(title string, in orders.Order) row {
	message := struct {
		Cmd string `json:"cmd"`
		orders.Order
	}{"add", in}
	to := func(subject string) func() error {
		return func() error {
			var out orders.Total
			err := request(w.nc, standardJSON, subject, message, &out)
			return in.Check(out, err)
		}
	}
	return row{title, []measure.Contender{loop(baseline, 64, to(standardJSON.subject)), loop("Patchbay", 64, to("math"))}}
}

func (w *world) crowded(in orders.Order) row {
	// A caller of its own keeps the large table out of the other rows' heap.
	caller := sync.OnceValues(func() (*core.Host, error) {
		if _, err := w.keep(child.Start("crowded", w.url, *profile)); err != nil {
			return nil, err
		}
		return w.newCaller()
	})
	return row{"10,000 patterns on the topic, 64 callers, 25 B", []measure.Contender{
		loop("1 pattern", 64, typed(w.caller, sum, in)),
		loop("10,000 patterns", 64, func() error {
			host, err := caller()
			if err != nil {
				return err
			}
			return in.Check(crowded.Act(context.Background(), host, in))
		}),
	}}
}

func (w *world) echoes(title string, callers int, in document) row {
	through := func(call func(out *document) error) func() error {
		return func() error {
			var out document
			if err := call(&out); err != nil || len(out) >= len(in) {
				return err
			}
			return fmt.Errorf("wrong answer: %d keys", len(out))
		}
	}
	return row{title, []measure.Contender{
		loop(baseline, callers, through(func(out *document) error { return request(w.nc, standardJSON, "micro.echo", in, out) })),
		loop("Patchbay", callers, through(func(out *document) error { return w.caller.Act(context.Background(), "topic:mirror", in, out) })),
	}}
}

// events counts what the listener has handled, with a few windows of events on their way.
func (w *world) events(in orders.Order) row {
	const ahead = 4
	contender := func(name string, publish func() error) measure.Contender {
		return measure.Contender{Name: name, Run: func() (measure.Sample, error) {
			seen, err := w.nc.SubscribeSync(seenSubject)
			if err != nil {
				return measure.Sample{}, err
			}
			defer func() { _ = seen.Unsubscribe() }()
			start, sent := time.Now(), 0
			for handled := 0; err == nil && (handled < sent || sent == 0); handled++ {
				for ; sent < handled+ahead && time.Since(start) < *duration; sent++ {
					for i := 0; i < eventWindow && err == nil; i++ {
						err = publish()
					}
				}
				if err == nil {
					_, err = seen.NextMsg(callTimeout)
				}
			}
			return measure.Sample{Rate: float64(sent*eventWindow) / time.Since(start).Seconds()}, err
		}}
	}
	return row{"events, 25 B, to one listener", []measure.Contender{
		contender("plain subscriber", func() error { return w.nc.Publish("events.plain", orders.JSON(in)) }),
		contender("Patchbay", func() error { return ordered.Publish(context.Background(), w.caller, in) }),
	}}
}
