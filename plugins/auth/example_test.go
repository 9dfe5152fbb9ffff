package auth_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/auth"
)

type Order struct {
	ID int `json:"id"`
}

var Refund = core.Define[Order, string]("topic:orders,cmd:refund", auth.Scopes("orders:refund"))

func refund(ctx context.Context, order Order) (string, error) {
	claims, _ := auth.ClaimsFrom(ctx)
	return fmt.Sprintf("%s refunds order %d", claims.Subject, order.ID), nil
}

func Example() {
	ctx := context.Background()
	host, err := core.New(core.Config{Name: "orders"})
	if err != nil {
		log.Fatal(err)
	}
	guard, err := auth.New(host, auth.Config{Secret: secret})
	if err != nil {
		log.Fatal(err)
	}
	token, err := guard.Sign("support", time.Hour, "orders:refund")
	if err != nil {
		log.Fatal(err)
	}
	_, err = Refund.Add(host, refund)
	if err := errors.Join(err, host.Start(ctx)); err != nil {
		log.Fatal(err)
	}
	defer host.Stop(ctx) //nolint:errcheck // an example

	_, err = Refund.Act(ctx, host, Order{ID: 7})
	fmt.Println(err)

	result, err := Refund.Act(auth.WithToken(ctx, token), host, Order{ID: 7})
	fmt.Println(result, err)
	// Output:
	// not authenticated: the call has no token
	// support refunds order 7 <nil>
}

func ExampleWithClaims() {
	claims := auth.Claims{Subject: "alice", Scopes: []string{"orders:refund"}}.With("tenant", "acme")
	result, err := refund(auth.WithClaims(context.Background(), claims), Order{ID: 7})
	fmt.Println(result, err)
	// Output: alice refunds order 7 <nil>
}
