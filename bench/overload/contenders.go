package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strconv"

	"github.com/nats-io/nats.go/micro"
	"google.golang.org/grpc"
	_ "google.golang.org/grpc/balancer/leastrequest"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/patchbay-go/patchbay/core"
)

// caller makes one call, and returns the number of the replica that answered.
type caller func(context.Context) (replica int, err error)

// starter serves the system's replicas with default settings.
type starter func(*system) (caller, error)

var contenders = []struct {
	name  string
	start starter
}{{"patchbay", startPatchbay}, {"micro", startMicro}, {"grpc", startGRPC}}

func startPatchbay(s *system) (caller, error) {
	work := core.Define[struct{}, int]("topic:work")
	start := func(name string, g *gate, handle func(context.Context, struct{}) (int, error)) (*core.Host, error) {
		nc, err := s.connect(g)
		if err != nil {
			return nil, err
		}
		host, err := core.New(core.Config{Name: name, Conn: nc, Logger: slog.New(slog.DiscardHandler)})
		if err == nil && handle != nil {
			_, err = work.Add(host, handle)
		}
		if err != nil {
			return nil, err
		}
		s.atClose(func() { _ = host.Stop(s.ctx) }) // which abandons the backlog
		return host, host.Start(s.ctx)
	}
	for i, r := range s.replicas {
		if _, err := start("worker", &r.network, func(ctx context.Context, _ struct{}) (int, error) { return i, r.handle(ctx) }); err != nil {
			return nil, err
		}
	}
	host, err := start("caller", new(gate), nil)
	return func(ctx context.Context) (int, error) { return work.Act(ctx, host, struct{}{}) }, err
}

// startMicro gives each request a goroutine, since micro runs an endpoint's one at a time.
// A request brings no deadline.
func startMicro(s *system) (caller, error) {
	for i, r := range s.replicas {
		nc, err := s.connect(&r.network)
		if err != nil {
			return nil, err
		}
		handle := micro.HandlerFunc(func(req micro.Request) {
			go func() {
				if r.handle(s.ctx) == nil {
					_ = nc.Publish(req.Reply(), []byte(strconv.Itoa(i))) // the caller counts a loss
				}
			}()
		})
		_, err = micro.AddService(nc, micro.Config{Name: "worker", Version: "1.0.0", Endpoint: &micro.EndpointConfig{Subject: "work", Handler: handle}})
		if err := errors.Join(err, nc.Flush()); err != nil {
			return nil, err
		}
	}
	nc, err := s.connect(new(gate))
	return func(ctx context.Context) (int, error) {
		reply, err := nc.RequestWithContext(ctx, "work", nil)
		if err != nil {
			return 0, err
		}
		return strconv.Atoi(string(reply.Data))
	}, err
}

func startGRPC(s *system) (caller, error) {
	var endpoints []resolver.Endpoint
	for i, r := range s.replicas {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		handle := func(_ any, ctx context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
			return wrapperspb.Int32(int32(i)), errors.Join(decode(new(emptypb.Empty)), r.handle(ctx))
		}
		server := grpc.NewServer()
		server.RegisterService(&grpc.ServiceDesc{ServiceName: "Worker", Methods: []grpc.MethodDesc{{MethodName: "Work", Handler: handle}}}, nil)
		go func() { _ = server.Serve(gatedListener{listener, &r.network}) }()
		s.atClose(server.Stop)
		endpoints = append(endpoints, resolver.Endpoint{Addresses: []resolver.Address{{Addr: listener.Addr().String()}}})
	}
	fixed := manual.NewBuilderWithScheme("fixed")
	fixed.InitialState(resolver.State{Endpoints: endpoints})
	client, err := grpc.NewClient("fixed:///worker", grpc.WithResolvers(fixed), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(), grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"least_request_experimental": {}}]}`))
	if err != nil {
		return nil, err
	}
	client.Connect()
	s.atClose(func() { _ = client.Close() })
	return func(ctx context.Context) (int, error) {
		var reply wrapperspb.Int32Value
		err := client.Invoke(ctx, "/Worker/Work", new(emptypb.Empty), &reply)
		return int(reply.GetValue()), err
	}, nil
}
