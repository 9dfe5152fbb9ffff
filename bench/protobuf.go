package main

import (
	"context"
	"net"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"

	"github.com/patchbay-go/patchbay/bench/internal/orderspb"
)

var protobuf = library{
	subject:   "micro-protobuf",
	marshal:   func(v any) ([]byte, error) { return proto.Marshal(v.(proto.Message)) },
	unmarshal: func(data []byte, v any) error { return proto.Unmarshal(data, v.(proto.Message)) },
}

func serveMicroProtobuf(nc *nats.Conn) error {
	_, err := micro.AddService(nc, micro.Config{
		Name: protobuf.subject, Version: "1.0.0",
		Endpoint: &micro.EndpointConfig{Subject: protobuf.subject, Handler: microHandler(protobuf, orderspb.Add)},
	})
	return err
}

func callMicroProtobuf(nc *nats.Conn, in *orderspb.Order) func() error {
	return func() error {
		var out orderspb.Total
		return in.Check(&out, request(nc, protobuf, protobuf.subject, in, &out))
	}
}

// serveGRPC returns its address. Its callers need no server in between.
func serveGRPC([]string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	add := func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		in := new(orderspb.Order)
		if err := decode(in); err != nil {
			return nil, err
		}
		return orderspb.Add(in), nil
	}
	server := grpc.NewServer()
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "Math", Methods: []grpc.MethodDesc{{MethodName: "Add", Handler: add}}}, nil)
	go func() { _ = server.Serve(listener) }() // calls fail if it does
	return listener.Addr().String(), nil
}

func dialGRPC(address string) (*grpc.ClientConn, error) {
	return grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
}

func callGRPC(conn *grpc.ClientConn, in *orderspb.Order) func() error {
	return func() error {
		var out orderspb.Total
		return in.Check(&out, conn.Invoke(context.Background(), "/Math/Add", in, &out, grpc.StaticMethod()))
	}
}
