package console_test

import (
	"context"
	"fmt"
	"log"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/console"
)

func Example() {
	conn, err := nats.Connect(nats.DefaultURL)
	if err != nil {
		log.Fatal(err)
	}
	host, err := core.New(core.Config{Name: "shop", Conn: conn})
	if err != nil {
		log.Fatal(err)
	}
	page, err := console.New(host, console.Config{ReadOnly: true})
	if err != nil {
		log.Fatal(err)
	}
	if err := host.Start(context.Background()); err != nil {
		log.Fatal(err)
	}
	fmt.Println("Open", page.URL())
}
