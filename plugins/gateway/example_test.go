package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/gateway"
)

type Lookup struct {
	ID    int  `json:"id"`
	Lines bool `json:"lines"`
}

var GetOrder = core.Define[Lookup, string]("topic:orders,cmd:get")

func Example() {
	ctx := context.Background()
	host, err := core.New(core.Config{Name: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	gw, err := gateway.New(host, gateway.Config{
		Address: gateway.Off,
		Routes:  []gateway.Route{{Method: "GET", Path: "/orders/{id}", Pattern: GetOrder.Pattern()}},
	})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/api/", http.StripPrefix("/api", gw.Handler()))

	_, err = GetOrder.Add(host, func(_ context.Context, in Lookup) (string, error) { return fmt.Sprintf("%+v", in), nil })
	if err := errors.Join(err, host.Start(ctx)); err != nil {
		log.Fatal(err)
	}
	defer host.Stop(ctx) //nolint:errcheck // an example

	for _, path := range []string{"/api/orders/7?lines=true", "/api/orders/seven"} {
		reply := httptest.NewRecorder()
		mux.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Println(reply.Code, reply.Body)
	}
	// Output:
	// 200 "{ID:7 Lines:true}"
	// 400 {"type":"about:blank","title":"Bad Request","status":400,"detail":"invalid: field \"id\" must be an integer","name":"Invalid"}
}
