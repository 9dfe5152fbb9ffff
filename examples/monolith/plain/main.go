// Plain is the monolith with neither fx nor NATS: a host is an ordinary value.
// Give core.Config a Conn, and other processes can call it.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/examples/monolith/shop"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "HTTP address")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	listener, err := net.Listen("tcp", *address)
	if err == nil {
		err = run(ctx, listener)
	}
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, listener net.Listener) error {
	host, err := core.New(core.Config{Name: "shop"})
	if err != nil {
		return err
	}
	if err := shop.Routes(host, shop.NewCatalog()); err != nil {
		return err
	}
	if err := host.Start(ctx); err != nil {
		return err
	}
	server := &http.Server{Handler: shop.Handler(host), ReadHeaderTimeout: 5 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	log.Println("listening on", listener.Addr())
	select {
	case <-ctx.Done():
	case err = <-failed:
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return errors.Join(err, server.Shutdown(ctx), host.Stop(ctx))
}
