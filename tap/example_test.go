package tap_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/tap"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// exampleHost returns a host that serves "topic:tax,cmd:rate" on a server of its own.
func exampleHost(ctx context.Context) (host *core.Host, stop func()) {
	s, err := server.NewServer(&server.Options{DontListen: true, NoSigs: true})
	check(err)
	s.Start()
	s.ReadyForConnections(time.Minute)
	nc, err := nats.Connect("", nats.InProcessServer(s))
	check(err)
	host, err = core.New(core.Config{Name: "tax", Conn: nc})
	check(err)
	_, err = host.Add("topic:tax,cmd:rate", func(context.Context, *core.Request) (any, error) { return 20, nil })
	check(err)
	check(host.Start(ctx))
	return host, func() { check(host.Stop(ctx)); nc.Close(); s.Shutdown(); s.WaitForShutdown() }
}

func ExampleOpen() {
	ctx := context.Background()
	host, stop := exampleHost(ctx)
	defer stop()

	session, err := tap.Open(ctx, host, tap.Filter{Pattern: "topic:tax"})
	check(err)
	defer session.Close()
	for {
		check(host.Act(ctx, "topic:tax,cmd:rate", nil, nil))
		update, err := session.Next(ctx)
		check(err)
		if len(update.Calls) > 0 {
			fmt.Println(update.Calls[0].Caller, "->", update.Calls[0].Route)
			break
		}
	}
	// Output: tax -> topic:tax,cmd:rate
}
