package validate_test

import (
	"context"
	"fmt"
	"log"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/validate"
)

type Order struct {
	Email    string `json:"email" jsonschema:"format=email"`
	Quantity int    `json:"quantity" jsonschema:"minimum=1"`
	Note     string `json:"note,omitempty"`
}

var Place = core.Define[Order, string]("topic:orders,cmd:place")

var Cancel = core.Define[map[string]any, bool]("topic:orders,cmd:cancel", validate.Request(`{
	"properties": {"id": {"type": "string", "pattern": "^o-[0-9]+$"}},
	"required": ["id"],
	"additionalProperties": false
}`))

func Example() {
	ctx := context.Background()
	host, err := core.New(core.Config{Name: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := validate.New(host, validate.Config{}); err != nil {
		log.Fatal(err)
	}
	if _, err := Place.Add(host, func(context.Context, Order) (string, error) { return "o-1", nil }); err != nil {
		log.Fatal(err)
	}
	if err := host.Start(ctx); err != nil {
		log.Fatal(err)
	}

	_, err = Place.Act(ctx, host, Order{Email: "nobody"})
	for _, problem := range validate.Problems(err) {
		fmt.Println(problem.Field, "-", problem.Reason)
	}

	if err := host.Stop(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// email - must be a valid email
	// quantity - must be at least 1
}
