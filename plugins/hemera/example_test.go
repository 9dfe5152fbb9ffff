package hemera_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/hemera"
)

func Example() {
	ns, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: -1, NoSigs: true})
	check(err)
	ns.Start()
	defer ns.Shutdown()
	ns.ReadyForConnections(time.Minute)
	nc, err := nats.Connect(ns.ClientURL())
	check(err)
	defer nc.Close()
	ctx := context.Background()
	host, err := core.New(core.Config{Name: "math", Conn: nc})
	check(err)

	bridge, err := hemera.New(host, hemera.Config{Topics: []string{"math"}})
	check(err)

	_, err = host.Add("topic:math,cmd:count", func(ctx context.Context, _ *core.Request) (any, error) {
		for n := range 3 {
			if err := hemera.Next(ctx, n); err != nil {
				return nil, err
			}
		}
		return nil, nil
	})
	check(err)
	_, err = host.Add("topic:math,cmd:quota", func(ctx context.Context, _ *core.Request) (any, error) {
		return nil, hemera.SetReplyMeta(ctx, "left", 41)
	})
	check(err)
	check(host.Start(ctx))
	defer func() { check(host.Stop(ctx)) }()

	for n, err := range hemera.Replies[int](ctx, bridge, "topic:math,cmd:count", nil, 3) {
		fmt.Println(n, err)
	}

	var meta map[string]string
	check(host.Act(ctx, "topic:math,cmd:quota", nil, nil, hemera.ReplyMeta(&meta)))
	ctx = core.WithAllMeta(ctx, meta) // for the calls that follow
	fmt.Println(core.Meta(ctx, "left"))

	// What a Node caller sends, and gets.
	msg, err := nc.Request("math", []byte(`{"pattern":{"topic":"math","cmd":"count"},"request":{}}`), time.Minute)
	check(err)
	fmt.Println(string(msg.Data))
	// Output:
	// 0 <nil>
	// 1 <nil>
	// 2 <nil>
	// 41
	// {"meta":{},"trace":{},"request":{},"result":0,"error":null}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
