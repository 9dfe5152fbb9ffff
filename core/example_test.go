package core_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/patchbay-go/patchbay/core"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	host, err := core.New(core.Config{Name: "tax"})
	check(err)

	type Sale struct {
		Country string `json:"country"`
	}
	Rate := core.Define[Sale, int]("topic:tax,cmd:rate")
	GermanRate := core.Define[Sale, int]("topic:tax,cmd:rate,country:DE")

	_, err = Rate.Add(host, func(context.Context, Sale) (int, error) { return 20, nil })
	check(err)
	_, err = GermanRate.Add(host, func(context.Context, Sale) (int, error) { return 19, nil })
	check(err)
	check(host.Start(ctx))
	defer func() { check(host.Stop(ctx)) }()

	fmt.Println(Rate.Act(ctx, host, Sale{Country: "FR"})) // 20
	fmt.Println(Rate.Act(ctx, host, Sale{Country: "DE"})) // 19
	// Output:
	// 20 <nil>
	// 19 <nil>
}

func startedHost() (context.Context, *core.Host, func()) {
	ctx := context.Background()
	host, err := core.New(core.Config{Name: "example"})
	check(err)
	check(host.Start(ctx))
	return ctx, host, func() { check(host.Stop(ctx)) }
}

func ExampleHost_Act() {
	ctx, host, stop := startedHost()
	defer stop()

	_, err := host.Add("topic:greet,lang:/^de/", func(ctx context.Context, req *core.Request) (any, error) {
		var in struct{ Name string }
		err := req.Decode(&in)
		return "Hallo " + in.Name + " von " + core.Meta(ctx, "tenant"), err
	})
	check(err)

	var greeting string
	ctx = core.WithMeta(ctx, "tenant", "acme")
	check(host.Act(ctx, "topic:greet,lang:de-AT", map[string]any{"name": "Welt"}, &greeting))
	fmt.Println(greeting)
	// Output: Hallo Welt von acme
}

func ExampleDefineEvent() {
	ctx, host, stop := startedHost()
	defer stop()

	type Order struct{ ID int }
	Placed := core.DefineEvent[Order]("topic:order.placed")
	_, err := Placed.On(host, func(_ context.Context, order Order) error {
		fmt.Println("mailing about order", order.ID)
		return nil
	})
	check(err)
	check(Placed.Publish(ctx, host, Order{ID: 7}))
	// Output: mailing about order 7
}

func ExampleNewError() {
	ctx, host, stop := startedHost()
	defer stop()

	ErrNoStock := core.NewError(409, "NoStock", "out of stock")
	_, err := host.Add("topic:stock,cmd:take", func(context.Context, *core.Request) (any, error) {
		return nil, ErrNoStock.WithDetails(map[string]int{"left": 0})
	})
	check(err)

	err = host.Act(ctx, "topic:stock,cmd:take", nil, nil)
	fmt.Println(errors.Is(err, ErrNoStock), core.NotRun(err), string(core.AsError(err).Details))
	// Output: true false {"left":0}
}

func ExampleMiddleware() {
	ctx, host, stop := startedHost()
	defer stop()

	audit := func(next core.Handler) core.Handler {
		return func(ctx context.Context, req *core.Request) (any, error) {
			fmt.Println(req.Kind, req.Pattern)
			return next(ctx, req)
		}
	}
	_, err := host.Add("topic:ping", func(context.Context, *core.Request) (any, error) { return nil, nil }, core.Use(audit))
	check(err)
	check(host.Act(ctx, "topic:ping", nil, nil))
	// Output: act topic:ping
}

func ExampleAction_Prior() {
	ctx, host, stop := startedHost()
	defer stop()

	type Order struct {
		Tenant string `json:"tenant"`
	}
	Price := core.Define[Order, int]("topic:price", core.Doc("Gives an order's price in cents."))
	AcmePrice := core.Define[Order, int]("topic:price,tenant:acme")
	_, err := Price.Add(host, func(context.Context, Order) (int, error) { return 1000, nil })
	check(err)

	_, err = AcmePrice.Add(host, func(ctx context.Context, in Order) (int, error) {
		general, err := AcmePrice.Prior(ctx, host, in)
		return general * 9 / 10, err
	})
	check(err)
	fmt.Println(Price.Act(ctx, host, Order{Tenant: "acme"}))
	// Output: 900 <nil>
}

func ExampleSticky() {
	ctx, host, stop := startedHost()
	defer stop()

	type Visit struct {
		User string `json:"user"`
	}
	Greet := core.Define[Visit, string]("topic:greet", core.Sticky("user"))
	_, err := Greet.Add(host, func(_ context.Context, v Visit) (string, error) { return "Hello " + v.User, nil }, core.Weight(10))
	check(err)
	fmt.Println(Greet.Act(ctx, host, Visit{User: "u-7"}))
	// Output: Hello u-7 <nil>
}

func ExampleHost_AddAll() {
	ctx, host, stop := startedHost()
	defer stop()

	type Pair struct{ A, B int }
	Add, Multiply := core.Define[Pair, int]("topic:math,cmd:add"), core.Define[Pair, int]("topic:math,cmd:multiply")
	check(host.AddAll(
		Add.Handle(func(_ context.Context, p Pair) (int, error) { return p.A + p.B, nil }),
		Multiply.Handle(func(_ context.Context, p Pair) (int, error) { return p.A * p.B, nil }),
	))
	fmt.Println(Multiply.Act(ctx, host, Pair{A: 6, B: 7}))
	// Output: 42 <nil>
}
