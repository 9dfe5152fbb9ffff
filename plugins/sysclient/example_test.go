package sysclient_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/sysclient"
)

func Example() {
	system := server.NewAccount("SYS")
	ns, err := server.NewServer(&server.Options{
		ServerName: "n1", Host: "127.0.0.1", Port: -1, NoSigs: true,
		Accounts: []*server.Account{system}, SystemAccount: "SYS",
		Users: []*server.User{{Username: "sys", Password: "secret", Account: system}},
	})
	check(err)
	ns.Start()
	defer ns.Shutdown()
	ns.ReadyForConnections(time.Minute)
	ctx, url := context.Background(), ns.ClientURL()
	host, err := core.New(core.Config{Name: "monitor"})
	check(err)

	sys, err := sysclient.New(host, sysclient.Config{
		NATS: connect.Config{URL: url, User: "sys", Password: "secret"},
	})
	check(err)

	alerts := make(chan string, 1)
	_, err = host.On("topic:sys,event:auth_failed", func(_ context.Context, req *core.Request) error {
		var e sysclient.Event
		if err := req.Decode(&e); err != nil {
			return err
		}
		alerts <- e.Client.User + " failed to log in on " + e.Server
		return nil
	}, core.Local())
	check(err)
	check(host.Start(ctx))
	defer func() { check(host.Stop(ctx)) }()

	replies, err := sys.Healthz(ctx, sysclient.HealthzOptions{Details: true})
	for _, r := range replies { // those that answered, even if err is set
		fmt.Println(r.Server.Name, r.Data.OK())
	}
	check(err)

	varz, err := sysclient.One(sys.Varz(ctx, sysclient.Filter{Server: "n1"}))
	check(err)
	fmt.Println(varz.MaxPayload)

	for r, err := range sys.Connections(ctx, sysclient.ConnzOptions{Account: "SYS"}) {
		check(err)
		fmt.Println(r.Data.Name)
	}

	_, _ = nats.Connect(url, nats.UserInfo("sys", "wrong"))
	fmt.Println(<-alerts)
	// Output:
	// n1 true
	// 1048576
	// monitor sysclient
	// sys failed to log in on n1
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
