package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/bench/internal/orders"
	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
)

// library is a way to read and write JSON, and the subject of the micro service that uses it.
type library struct {
	subject   string
	marshal   func(any) ([]byte, error)
	unmarshal func([]byte, any) error
}

var (
	standardJSON = library{"micro", json.Marshal, json.Unmarshal}
	ourJSON      = library{"micro-codec", codec.Marshal, codec.Unmarshal}

	sum     = core.Define[orders.Order, orders.Total]("topic:math,cmd:add")
	crowded = core.Define[orders.Order, orders.Total]("topic:crowded,cmd:add")
	ordered = core.DefineEvent[orders.Order]("topic:events.patchbay")
)

const crowd = 10000

var roles = map[string]child.Role{
	"peers":    service("peers", servePeers),
	"patchbay": service("patchbay", func(nc *nats.Conn) error { _, err := startHost("math", nc, addRoutes, addEcho); return err }),
	"crowded":  service("crowded", func(nc *nats.Conn) error { _, err := startHost("crowded", nc, addCrowd); return err }),
	"memory":   idleMemory,
	"grpc":     serveGRPC,
}

func service(name string, serve func(*nats.Conn) error) child.Role {
	return func(args []string) (string, error) {
		nc, err := nats.Connect(args[0])
		if err != nil {
			return "", err
		}
		if err := errors.Join(serve(nc), nc.Flush()); err != nil {
			return "", err
		}
		stop, err := measure.Profile(args[1], name)
		child.AtExit(stop)
		return "ready", err
	}
}

func serveMicro(nc *nats.Conn, lib library) error {
	s, err := micro.AddService(nc, micro.Config{Name: lib.subject, Version: "1.0.0"})
	if err != nil {
		return err
	}
	return errors.Join(
		s.AddEndpoint("add", microHandler(lib, func(in *orders.Order) orders.Total { return orders.Add(*in) }), micro.WithEndpointSubject(lib.subject)),
		s.AddEndpoint("echo", microHandler(lib, func(d *document) document { return *d }), micro.WithEndpointSubject(lib.subject+".echo")))
}

func microHandler[In, Out any](lib library, handle func(*In) Out) micro.HandlerFunc {
	return func(req micro.Request) {
		var in In
		var data []byte
		err := lib.unmarshal(req.Data(), &in)
		if err == nil {
			data, err = lib.marshal(handle(&in))
		}
		if err != nil {
			_ = req.Error("400", err.Error(), nil)
			return
		}
		_ = req.Respond(data)
	}
}

// tally counts events, and tells the publisher of every window that it has seen.
type tally struct {
	nc   *nats.Conn
	seen atomic.Int64
}

const (
	eventWindow = 2000
	seenSubject = "events.seen"
)

func (t *tally) count(in orders.Order) error {
	if n := t.seen.Add(int64(in.A)); n%eventWindow == 0 {
		return t.nc.Publish(seenSubject, nil)
	}
	return nil
}

func servePeers(nc *nats.Conn) error {
	_, echoErr := nc.QueueSubscribe("echo", "q", func(msg *nats.Msg) { _ = msg.Respond(msg.Data) })
	events := &tally{nc: nc}
	_, eventErr := nc.QueueSubscribe("events.plain", "q", func(msg *nats.Msg) {
		var in orders.Order
		if json.Unmarshal(msg.Data, &in) == nil {
			_ = events.count(in)
		}
	})
	return errors.Join(echoErr, eventErr, serveMicro(nc, standardJSON), serveMicro(nc, ourJSON), serveMicroProtobuf(nc))
}

func startHost(name string, nc *nats.Conn, setups ...func(*core.Host) error) (*core.Host, error) {
	host, err := core.New(core.Config{Name: name, Conn: nc})
	if err != nil {
		return nil, err
	}
	for _, setup := range setups {
		if err := setup(host); err != nil {
			return nil, err
		}
	}
	return host, host.Start(context.Background())
}

func handleOrder(_ context.Context, in orders.Order) (orders.Total, error) {
	return orders.Add(in), nil
}

func addRoutes(host *core.Host) error {
	events := &tally{nc: host.Conn()}
	_, sumErr := sum.Add(host, handleOrder)
	_, eventErr := ordered.On(host, func(_ context.Context, in orders.Order) error { return events.count(in) })
	_, untypedErr := host.Add("topic:math,cmd:untyped", func(_ context.Context, req *core.Request) (any, error) {
		var in orders.Order
		err := req.Decode(&in)
		return orders.Add(in), err
	})
	return errors.Join(sumErr, eventErr, untypedErr)
}

func addEcho(host *core.Host) error {
	_, err := host.Add("topic:mirror", func(_ context.Context, req *core.Request) (any, error) {
		var d document
		err := req.Decode(&d)
		return d, err
	})
	return err
}

func addCrowd(host *core.Host) error {
	_, err := crowded.Add(host, handleOrder)
	for i := 1; i < crowd && err == nil; i++ {
		text := "topic:crowded,cmd:c" + strconv.Itoa(i)
		if i%2 == 0 {
			text = fmt.Sprintf("topic:crowded,cmd:add,tenant:%d", i)
		}
		_, err = core.Define[orders.Order, orders.Total](text).Add(host, handleOrder)
	}
	return err
}
