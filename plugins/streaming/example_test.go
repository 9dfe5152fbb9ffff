package streaming_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

func Example() {
	ctx := context.Background()
	host, stop := exampleHost()
	defer stop()
	handled := make(chan struct{})

	streams, err := streaming.New(host, streaming.Config{})
	check(err)
	_, err = streams.Subscribe(ctx, streaming.Subscription{Subject: "news", Group: "reader"})
	check(err)
	_, err = host.Add("topic:natss.news", func(_ context.Context, req *core.Request) (any, error) {
		var msg streaming.Message[string]
		if err := req.Decode(&msg); err != nil {
			return nil, err
		}
		fmt.Println(msg.Sequence, msg.Data)
		close(handled)
		return nil, nil
	})
	check(err)
	check(host.Start(ctx))

	var ack streaming.Ack
	err = host.Act(ctx, "topic:natss,cmd:publish", map[string]any{"subject": "news", "data": "hello"}, &ack)
	check(err)

	<-handled
	// Output: 1 hello
}

type Order struct {
	ID    string `json:"id"`
	Cents int    `json:"cents"`
}

var Placed = streaming.Define[Order]("orders.placed")

func ExampleDefine() {
	ctx := context.Background()
	host, stop := exampleHost()
	defer stop()
	handled := make(chan struct{})
	_, err := streaming.New(host, streaming.Config{})
	check(err)
	check(host.Start(ctx))

	_, err = Placed.Publish(ctx, host, Order{ID: "A1", Cents: 950}, streaming.ID("A1"))
	check(err)

	_, err = Placed.On(host, func(ctx context.Context, order Order) error {
		if order.Cents < 0 {
			return streaming.Permanent(errors.New("the total is negative"))
		}
		fmt.Println(order.ID, "attempt", streaming.DeliveryFrom(ctx).Attempt)
		close(handled)
		return nil
	}, streaming.Group("billing"))
	check(err)

	<-handled
	// Output: A1 attempt 1
}

var Expired = streaming.Define[Order]("orders.expired")

func ExampleAfter() {
	ctx := context.Background()
	host, stop := exampleHost()
	defer stop()
	handled := make(chan struct{})
	_, err := streaming.New(host, streaming.Config{})
	check(err)
	_, err = Expired.On(host, func(_ context.Context, order Order) error {
		fmt.Println(order.ID, "has expired")
		close(handled)
		return nil
	}, streaming.Group("expiry"))
	check(err)
	check(host.Start(ctx))

	_, err = Expired.Publish(ctx, host, Order{ID: "A1"}, streaming.After(10*time.Minute), streaming.ID("A1"))
	check(err)
	err = Expired.Cancel(ctx, host, "A1") // it was paid in time
	check(err)

	_, err = Expired.Publish(ctx, host, Order{ID: "A2"}, streaming.After(10*time.Millisecond))
	check(err)
	<-handled
	// Output: A2 has expired
}

func ExampleEvent_Subscribe() {
	ctx := context.Background()
	host, stop := exampleHost()
	defer stop()
	handled := make(chan struct{})
	book := func(_ context.Context, order Order) error {
		fmt.Println(order.ID, order.Cents)
		handled <- struct{}{}
		return nil
	}
	_, err := streaming.New(host, streaming.Config{})
	check(err)

	_, err = Placed.Subscribe(ctx, host, streaming.Subscription{Group: "ledger", OrderBy: "field:id", Concurrency: 8}, book)
	check(err)

	check(host.Start(ctx))
	Placed.PublishAsync(ctx, host, Order{ID: "A1", Cents: 950})
	Placed.PublishAsync(ctx, host, Order{ID: "A1", Cents: -950})
	<-handled
	<-handled
	// Output:
	// A1 950
	// A1 -950
}

func exampleHost() (host *core.Host, stop func()) {
	dir, err := os.MkdirTemp("", "streaming")
	check(err)
	srv, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true, JetStream: true, StoreDir: dir})
	check(err)
	srv.Start()
	srv.ReadyForConnections(30 * time.Second)
	nc, err := nats.Connect("", nats.InProcessServer(srv))
	check(err)
	host, err = core.New(core.Config{Name: "shop", Conn: nc})
	check(err)
	return host, func() {
		check(host.Stop(context.Background()))
		nc.Close()
		srv.Shutdown()
		srv.WaitForShutdown()
		check(os.RemoveAll(dir))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
