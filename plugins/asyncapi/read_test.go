package asyncapi

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

func FuzzContract(f *testing.F) {
	for _, name := range []string{"testdata/shop-v2.yaml", "testdata/shop-v3.yaml"} {
		text, err := os.ReadFile(name)
		require.NoError(f, err)
		f.Add(text)
	}
	e, _ := endpointOf("shop", core.RouteInfo{Pattern: "topic:orders,cmd:place", Topic: "orders"})
	f.Fuzz(func(t *testing.T, text []byte) {
		value, err := parse(text)
		if err != nil || namesAFile(node{value: value}) {
			return
		}
		c, _ := contractOf(node{value: value, files: map[string]any{"": value}}, "shop")
		queue, _ := c.queueFor(e)
		require.LessOrEqual(t, len(queue), driver.MaxQueueName)
		for _, op := range c {
			require.ErrorContains(t, op.check(nil), "has no route")
		}
	})
}

// namesAFile keeps the fuzzer from reading paths that it has made up.
func namesAFile(n node) bool {
	if target, ok := n.fields()["$ref"].(string); ok && !strings.HasPrefix(target, "#") {
		return true
	}
	children, _ := n.value.([]any)
	for _, child := range n.fields() {
		children = append(children, child)
	}
	for _, child := range children {
		if namesAFile(node{value: child}) {
			return true
		}
	}
	return false
}
