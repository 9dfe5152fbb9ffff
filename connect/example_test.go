package connect_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/embedded"
)

func ExampleDial() {
	ctx, logger := context.Background(), slog.New(slog.DiscardHandler)
	store, _ := os.MkdirTemp("", "example")
	defer func() { _ = os.RemoveAll(store) }()
	server, err := embedded.Start(ctx, "hub", embedded.Config{Listen: "0", Token: "s3cret", StoreDir: core.Path(store)}, logger)
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = server.Stop(ctx) }()

	nc, err := connect.Dial(ctx, connect.Config{URL: server.URL(), Token: "s3cret"}, logger)
	if err != nil {
		log.Panic(err)
	}
	defer nc.Close()

	fmt.Println(nc.Status())
	// Output: CONNECTED
}
