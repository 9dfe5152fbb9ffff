package gateway_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/gateway"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/schema"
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

type Order struct {
	SKU string `json:"sku"`
}

var ErrSoldOut = core.NewError(409, "SoldOut", "the article is sold out")

var PlaceOrder = core.Define[Order, int]("topic:orders,cmd:place", core.Doc("Places an order."), schema.Errors(ErrSoldOut))

func place(ctx context.Context, _ Order) (int, error) {
	gateway.SetHeader(ctx, "Location", "/orders/7")
	return 7, nil
}

var Invoice = requestmany.DefineBytes[Lookup]("topic:orders,cmd:invoice")

func invoice(ctx context.Context, in Lookup, w io.Writer) error {
	gateway.SetHeader(ctx, "Content-Type", "text/csv")
	gateway.SetHeader(ctx, "Content-Disposition", `attachment; filename="invoice.csv"`)
	_, err := fmt.Fprintf(w, "order,%d", in.ID)
	return err
}

func ExampleSetHeader() {
	ctx := context.Background()
	host, err := core.New(core.Config{Name: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	gw, err := gateway.New(host, gateway.Config{Address: gateway.Off, Routes: []gateway.Route{
		{Path: "/orders", Pattern: PlaceOrder.Pattern(), Status: http.StatusCreated},
		{Method: "GET", Path: "/orders/{id}/invoice", Pattern: Invoice.Pattern()},
	}})
	if err != nil {
		log.Fatal(err)
	}
	many, _ := requestmany.From(host)
	_, placeErr := PlaceOrder.Add(host, place)
	_, invoiceErr := Invoice.Add(many, invoice)
	if err := errors.Join(placeErr, invoiceErr, host.Start(ctx)); err != nil {
		log.Fatal(err)
	}
	defer host.Stop(ctx) //nolint:errcheck // an example

	placed, file := httptest.NewRecorder(), httptest.NewRecorder()
	gw.Handler().ServeHTTP(placed, httptest.NewRequest(http.MethodPost, "/orders", nil))
	fmt.Println(placed.Code, placed.Header().Get("Location"))
	gw.Handler().ServeHTTP(file, httptest.NewRequest(http.MethodGet, "/orders/7/invoice", nil))
	fmt.Println(file.Header().Get("Content-Type"), file.Body)
	// Output:
	// 201 /orders/7
	// text/csv order,7
}
