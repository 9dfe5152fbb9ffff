package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/patchbay-go/patchbay/bench/internal/child"
	"github.com/patchbay-go/patchbay/bench/internal/measure"
	"github.com/patchbay-go/patchbay/bench/internal/orders"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/gateway"
	"github.com/patchbay-go/patchbay/schema"
)

var sum = core.Define[orders.Order, orders.Total]("topic:math,cmd:add")

var roles = map[string]child.Role{
	"micro": connected(serveMicro), "handler": connected(serveHandler), "alone": connected(serveAlone),
	"service": connected(serveAction), "gateway": connected(serveGateway),
	"files": connected(serveFiles), "edge": connected(serveEdge),
}

func connected(serve func(nc *nats.Conn, profile string) (string, error)) child.Role {
	return func(args []string) (string, error) {
		nc, err := nats.Connect(args[0])
		if err != nil {
			return "", err
		}
		ready, err := serve(nc, args[1])
		return ready, errors.Join(err, nc.Flush())
	}
}

func serveMicro(nc *nats.Conn, _ string) (string, error) {
	_, err := micro.AddService(nc, micro.Config{Name: "micro", Version: "1.0.0", Endpoint: &micro.EndpointConfig{
		Subject: "micro", Handler: micro.HandlerFunc(func(req micro.Request) {
			var in orders.Order
			if err := json.Unmarshal(req.Data(), &in); err != nil {
				_ = req.Error("400", err.Error(), nil)
				return
			}
			_ = req.RespondJSON(orders.Add(in))
		}),
	}})
	return "ready", err
}

// serveHandler passes bodies through unread, unless a path value has to join them.
func serveHandler(nc *nats.Conn, _ string) (string, error) {
	handler := func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		if b := r.PathValue("b"); b != "" && err == nil {
			body, err = withB(body, b)
		}
		if err != nil {
			http.Error(w, "bad request", http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), 10*time.Second)
		defer cancel()
		reply, err := nc.RequestWithContext(ctx, "micro", body)
		if err != nil || reply.Header.Get(micro.ErrorCodeHeader) != "" {
			http.Error(w, "bad gateway", http.StatusBadGateway)
			return
		}
		respond(w, reply.Data)
	}
	return listen(handler)
}

// serveAlone calls nothing and answers from memory: no gateway on net/http can be faster.
func serveAlone(*nats.Conn, string) (string, error) {
	var replies sync.Map // by the request's size
	return listen(func(w http.ResponseWriter, r *http.Request) {
		known, ok := replies.Load(r.ContentLength)
		if !ok {
			var in orders.Order
			_ = json.NewDecoder(r.Body).Decode(&in) // the client checks the answer
			known, _ = json.Marshal(orders.Add(in))
			replies.Store(r.ContentLength, known)
		}
		_, _ = io.Copy(io.Discard, r.Body)
		reply, _ := known.([]byte)
		respond(w, reply)
	})
}

func respond(w http.ResponseWriter, reply []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(reply)))
	_, _ = w.Write(reply) //nolint:gosec // JSON, sent as such
}

func listen(handler http.HandlerFunc) (string, error) {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /add", handler)
	mux.HandleFunc("POST /add/{b}", handler)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	go (&http.Server{Handler: mux, ReadHeaderTimeout: 30 * time.Second}).Serve(listener) //nolint:errcheck // until the process ends
	return listener.Addr().String(), nil
}

func withB(body []byte, b string) (_ []byte, err error) {
	var in orders.Order
	if err = json.Unmarshal(body, &in); err == nil {
		in.B, err = strconv.Atoi(b)
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(in)
}

func serveAction(nc *nats.Conn, _ string) (string, error) {
	host, err := core.New(core.Config{Name: "math", Conn: nc})
	if err != nil {
		return "", err
	}
	_, err = sum.Add(host, func(_ context.Context, in orders.Order) (orders.Total, error) { return orders.Add(in), nil })
	return "ready", errors.Join(err, schema.Publish(host), host.Start(context.Background()))
}

func serveGateway(nc *nats.Conn, profile string) (string, error) {
	host, err := core.New(core.Config{Name: "gateway", Conn: nc})
	if err != nil {
		return "", err
	}
	g, err := gateway.New(host, gateway.Config{Address: "127.0.0.1:0", Routes: []gateway.Route{
		{Path: "/add", Pattern: sum.Pattern()}, {Path: "/add/{b}", Pattern: sum.Pattern()},
	}})
	if err := errors.Join(err, host.Start(context.Background())); err != nil {
		return "", err
	}
	stop, err := measure.Profile(profile, "gateway")
	if err != nil {
		return "", err
	}
	child.AtExit(stop)
	return g.Addr(), nil
}
