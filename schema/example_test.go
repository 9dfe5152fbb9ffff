package schema_test

import (
	"encoding/json"
	"fmt"
	"log"
	"reflect"

	"github.com/patchbay-go/patchbay/schema"
)

func ExampleFor() {
	type Order struct {
		Quantity int      `json:"quantity" jsonschema:"minimum=1"`
		Tags     []string `json:"tags,omitempty"`
	}
	s, err := schema.For(reflect.TypeFor[Order]())
	if err != nil {
		log.Fatal(err)
	}
	text, _ := json.Marshal(s)
	fmt.Println(string(text))
	fmt.Println(s.Field("tags").Type(), s.Field("tags").Items().Type())
	// Output:
	// {"properties":{"quantity":{"minimum":1,"type":"integer"},"tags":{"items":{"type":"string"},"type":["array","null"]}},"required":["quantity"],"type":"object"}
	// array string
}
