package asyncapi_test

import (
	"context"
	"fmt"
	"log"
	"maps"
	"slices"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/asyncapi"
)

func ExampleDescribe() {
	type SumIn struct{ A, B int }
	host, err := core.New(core.Config{Name: "math"})
	if err != nil {
		log.Fatal(err)
	}
	sum := core.Define[SumIn, int]("topic:math,cmd:add")
	if _, err := sum.Add(host, func(_ context.Context, in SumIn) (int, error) { return in.A + in.B, nil }); err != nil {
		log.Fatal(err)
	}

	document, err := asyncapi.Describe(host)
	if err != nil {
		log.Fatal(err)
	}
	document.Servers = map[string]any{"production": map[string]any{"host": "nats.example.com:4222", "protocol": "nats"}}

	fmt.Println(document.AsyncAPI, slices.Sorted(maps.Keys(document.Channels)))
	// Output: 3.0.0 [math_add math_add.reply]
}
