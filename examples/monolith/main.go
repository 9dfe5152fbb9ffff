// Monolith is an existing fx application with net/http, to which one option adds
// a host. With NATS_URL set, other processes can call its actions too.
package main

import (
	"context"
	"flag"
	"log/slog"
	"net"
	"net/http"
	"time"

	"go.uber.org/fx"

	"github.com/patchbay-go/patchbay/app"
	"github.com/patchbay-go/patchbay/examples/monolith/shop"
)

func main() {
	address := flag.String("listen", "127.0.0.1:8080", "HTTP address")
	flag.Parse()
	fx.New(application(*address)).Run()
}

func application(address string) fx.Option {
	return fx.Options(
		fx.Provide(slog.Default, shop.NewCatalog, shop.Handler),
		fx.Supply(&http.Server{Addr: address, ReadHeaderTimeout: 5 * time.Second}),
		app.Module(app.Name("shop"), app.ProvidedLogger(), app.Routes(shop.Routes)),
		fx.Invoke(serveHTTP),
	)
}

// serveHTTP is an ordinary component. The host answers its calls from before it starts until after it stops.
func serveHTTP(lifecycle fx.Lifecycle, server *http.Server, handler http.Handler) {
	server.Handler = handler
	lifecycle.Append(fx.Hook{
		OnStart: func(context.Context) error {
			listener, err := net.Listen("tcp", server.Addr)
			if err != nil {
				return err
			}
			server.Addr = listener.Addr().String()
			go server.Serve(listener) //nolint:errcheck // it ends with Shutdown
			return nil
		},
		OnStop: server.Shutdown,
	})
}
