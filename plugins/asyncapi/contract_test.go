package asyncapi_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/asyncapi"
)

func withFile(path string) patchbaytest.Setup { return plugin(asyncapi.Config{File: core.Path(path)}) }

func check(h *core.Host) error {
	api, _ := asyncapi.From(h)
	return api.Validate()
}

func queueOf(route *core.Route, err error) string {
	if err != nil {
		return err.Error()
	}
	return route.Info().Queue
}

func TestRoutesTakeTheirQueueGroupsFromTheFile(t *testing.T) {
	for _, name := range []string{"testdata/shop-v2.yaml", "testdata/shop-v3.yaml"} {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		for _, path := range []string{name, write(t, "windows.yaml", "\ufeff\r\n"+strings.ReplaceAll(string(text), "\n", "\r\n\r\n"))} {
			h := unstarted(t, withFile(path))
			assert.Equal(t, "patchbay", queueOf(h.Add("topic:orders,cmd:cancel", nothing)))
			err := check(h)
			assert.ErrorContains(t, err, `operation "placeOrder" has no route: nothing takes topic:orders,cmd:place`)
			assert.ErrorContains(t, err, `operation "userSeen" has no route`)
			assert.NotContains(t, err.Error(), "announceOrder", "the service sends that one")

			assert.Equal(t, "placers", queueOf(h.Add("topic:orders,cmd:place", nothing)))
			assert.NotEqual(t, "workers", queueOf(h.On("topic:user.>", ignore)), "it would take the workers' events")
			assert.ErrorContains(t, check(h), `has queue "workers", but the listener topic:user.> is not in that group`)
			assert.Equal(t, "workers", queueOf(h.On("topic:user.*.seen", ignore)))
			assert.NoError(t, errOf(h.On("topic:user.7.seen", ignore, core.Broadcast())))
			assert.NoError(t, check(h))
		}
	}
}

func TestTheGroupIsSharedOnNATS(t *testing.T) {
	server, got := patchbaytest.NewServer(t), make(chan struct{}, 100)
	listen := func(h *core.Host) error {
		return errOf(h.On("topic:user.*.seen", func(context.Context, *core.Request) error { got <- struct{}{}; return nil }))
	}
	hosts := []*core.Host{
		server.Host(t, "a", listen, withFile("testdata/shop-v3.yaml")), server.Host(t, "b", withFile("testdata/shop-v2.yaml"), listen),
	}
	for range 20 {
		require.NoError(t, hosts[0].Publish(t.Context(), "topic:user.1.seen", nil))
	}
	require.Eventually(t, func() bool { return len(got) >= 20 }, 10*time.Second, time.Millisecond)
	require.NoError(t, errors.Join(hosts[0].Stop(t.Context()), hosts[1].Stop(t.Context())))
	assert.Len(t, got, 20)
}

func TestAGeneratedDocumentReadsBack(t *testing.T) {
	text := asJSON(t, describe(t, unstarted(t, shop(asListed))))
	h := unstarted(t, withFile(write(t, "api.json", text)), shop(asListed))
	assert.NoError(t, check(h))
	assert.Equal(t, text, asJSON(t, describe(t, h)))
	assert.Equal(t, 14, strings.Count(check(unstarted(t, withFile(write(t, "api.json", text)))).Error(), "has no route"))
}

func TestOperationsOfOneSubjectAreToldApart(t *testing.T) {
	operation := func(id, channel, queue string) string {
		return fmt.Sprintf("  %s: {action: receive, channel: {$ref: '%s'}, bindings: {nats: {queue: %s}}}\n", id, channel, queue)
	}
	path := write(t, "api.yaml", "asyncapi: 3.1.0\noperations:\n"+
		operation("one", "parts.json#/a~1one", "ones")+operation("two", "parts.json#/two", "twos")+
		operation("left", "parts.json#/b", "lefts")+operation("right", "parts.json#/b", "rights"))
	require.NoError(t, os.WriteFile(filepath.Join(filepath.Dir(path), "parts.json"), []byte(`{
		"a/one": {"address": "a", "messages": {"m": {"payload": {"allOf": [{"$ref": "#/n"}]}}}},
		"n": {"properties": {"n": {"const": 1.0}}},
		"two": {"address": "a", "messages": {"m": {"payload": {"properties": {"n": {"const": "two"}}}}}},
		"b": {"address": "b"}}`), 0o600))
	h := unstarted(t, withFile(path))
	assert.Equal(t, "ones", queueOf(h.Add("topic:a,n:1", nothing)))
	assert.Equal(t, "twos", queueOf(h.Add("topic:a,n:/^t/", nothing)))
	assert.Equal(t, "patchbay", queueOf(h.Add("topic:a", nothing)))
	assert.Contains(t, queueOf(h.On("topic:b", ignore)), `operation "left" has queue "lefts" and operation "right" has queue "rights"`)
	assert.Equal(t, "rights", queueOf(h.On("topic:b", ignore, core.Queue("rights"))))
}

func TestBadFilesAreRefusedByName(t *testing.T) {
	binding := func(text string) string {
		return "asyncapi: 3.0.0\noperations: {op: {action: receive, channel: {address: a}, bindings: {nats: " + text + "}}}"
	}
	require.NoError(t, check(unstarted(t, withFile(write(t, "api.yaml", binding("{queue: "+strings.Repeat("q", 255)+"}"))), func(h *core.Host) error {
		return errOf(h.On("topic:a", ignore))
	})))
	for text, want := range map[string]string{
		binding("{queue: " + strings.Repeat("q", 256) + "}"):                `operation "op": the queue "qqqq`,
		binding("{queue: " + strings.Repeat("q", 300) + "}"):                "300 characters, and the limit is 255",
		binding("{bindingVersion: 0.2.0}"):                                  `operation "op": bindingVersion "0.2.0" of the NATS binding is unknown`,
		binding("{queueGroup: q}"):                                          `unknown key "queueGroup"`,
		binding("{queue: a b}"):                                             "white space",
		binding("{queue: 7}"):                                               "must be text",
		binding("{$ref: '#/absent'}"):                                       `"#/absent" leads nowhere`,
		binding("{$ref: '#/operations/op/bindings/nats'}"):                  "circle",
		binding("{$ref: 'absent.yaml'}"):                                    "absent.yaml",
		"asyncapi: 2.0.0\nchannels: {a: {bindings: {nats: {queue: q}}}}":    `channel "a": a queue belongs in the NATS binding of an operation`,
		"asyncapi: 3.0.0\nchannels: {a: {subscribe: {}}}":                   "belong to AsyncAPI 2",
		"asyncapi: 3.0.0\noperations: {op: {action: publish, channel: {}}}": "send or receive",
		"asyncapi: 3.0.0\noperations: [a]":                                  "must be an object",
		"asyncapi: 1.2.0":                                                   "only 2 and 3",
		"openapi: 3.1.0":                                                    "not an AsyncAPI document",
		"asyncapi: 3.0.0\n\tinfo:":                                          "line 2",
	} {
		err := withFile(write(t, "api.yaml", text))(unstarted(t))
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, "api.yaml")
	}
}
