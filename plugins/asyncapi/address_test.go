package asyncapi_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/asyncapi"
)

func idle(context.Context, *core.Request) (any, error) { return nil, nil }

func TestWhichTopicsAnAddressDescribes(t *testing.T) {
	t.Parallel()
	for address, topics := range map[string]map[string]bool{
		"light/{id}/on":  {"light.*.on": true, "light.7.on": true, "billing": false, "*": false, "light.7.off": false},
		"/user/signedup": {"user.signedup": true, "user": false},
		"user/signedup":  {"user.signedup": true, "user/signedup": true, "*": false},
		"order-{id}":     {"order-7": true, "*": true, "billing": false},
		"a.{user.id}.b":  {"a.*.b": true, "a.x.y.b": false},
	} {
		for _, text := range []string{
			`{"asyncapi":"2.6.0","channels":{%q:{"publish":{"bindings":{"nats":{"queue":"q"}}}}}}`,
			`{"asyncapi":"3.0.0","operations":{"o":{"action":"receive","channel":{"address":%q},"bindings":{"nats":{"queue":"q"}}}}}`,
		} {
			file := filepath.Join(t.TempDir(), "api.json")
			require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, text, address), 0o600))
			h, err := core.New(core.Config{})
			require.NoError(t, err)
			_, err = asyncapi.New(h, asyncapi.Config{File: core.Path(file)})
			require.NoError(t, err)
			for topic, joins := range topics {
				route, err := h.Add(fmt.Sprintf("topic:%q", topic), idle)
				require.NoError(t, err)
				assert.Equal(t, joins, route.Info().Queue == "q", "%s and %s", address, topic)
			}
		}
	}
}

func TestARoutesDocIsItsDescription(t *testing.T) {
	t.Parallel()
	h, err := core.New(core.Config{})
	require.NoError(t, err)
	_, err = h.Add("topic:tax", idle, core.Doc("The rate of a country."))
	require.NoError(t, err)
	document, err := asyncapi.Describe(h)
	require.NoError(t, err)
	require.Len(t, document.Operations, 1)
	for _, op := range document.Operations {
		assert.Subset(t, op, map[string]any{"description": "The rate of a country."})
	}
}
