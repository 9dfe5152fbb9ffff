package embedded_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/embedded"
)

func Example() {
	ctx := context.Background()
	store, _ := os.MkdirTemp("", "example")
	defer func() { _ = os.RemoveAll(store) }()

	server, err := embedded.Start(ctx, "math", embedded.Config{StoreDir: core.Path(store)}, nil)
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = server.Stop(ctx) }()

	host, err := server.NewHost(ctx, core.Config{})
	if err != nil {
		log.Panic(err)
	}

	if err := host.Start(ctx); err != nil {
		log.Panic(err)
	}
	defer func() { _ = host.Stop(ctx) }()
	fmt.Printf("%s is %s, with no port: %t\n", host.Name(), host.Conn().Status(), server.URL() == "")
	// Output: math is CONNECTED, with no port: true
}
