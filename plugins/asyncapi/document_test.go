package asyncapi_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/asyncapi"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/plugins/validate"
	"github.com/patchbay-go/patchbay/schema"
)

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		program()
	}
	leaktest.Main(m)
}

type order struct {
	Cmd   string    `json:"cmd,omitempty" doc:"What to do."`
	Count int       `json:"count"`
	At    time.Time `json:"at,omitzero"`
	Parts []*order  `json:"parts,omitempty"`
}

func nothing(context.Context, *core.Request) (any, error) { return nil, nil }
func ignore(context.Context, *core.Request) error         { return nil }
func errOf(_ *core.Route, err error) error                { return err }

func plugin(cfg asyncapi.Config) patchbaytest.Setup {
	return func(h *core.Host) error {
		_, err := asyncapi.New(h, cfg)
		return errors.Join(err, schema.Publish(h))
	}
}

// shop adds one route of each sort, in the order that arrange leaves.
func shop(arrange func([]func() error)) patchbaytest.Setup {
	return func(h *core.Host) error {
		many, err := requestmany.New(h, requestmany.Config{})
		_, validateErr := validate.New(h, validate.Config{})
		streams, streamsErr := streaming.New(h, streaming.Config{})
		subErr := func(_ *streaming.Sub, err error) error { return err }
		steps := []func() error{
			func() error {
				return subErr(streaming.Define[order]("placed.*").On(h, func(context.Context, order) error { return nil }))
			},
			func() error {
				return subErr(streaming.Define[core.Raw]("scans").Subscribe(context.Background(), h,
					streaming.Subscription{FanOut: true}, func(context.Context, core.Raw) error { return nil }))
			},
			func() error {
				return subErr(streams.Subscribe(context.Background(), streaming.Subscription{Subject: "news", Queue: "readers"}))
			},
			func() error {
				return errOf(core.Define[order, []order]("topic:orders,cmd:place").Add(h, func(context.Context, order) ([]order, error) { return nil, nil }))
			},
			func() error {
				return errOf(h.Add(`topic:orders,cmd:find,id:/^a\/[0-9]+$/,rush:true`, nothing, core.Queue("finders")))
			},
			func() error { return errOf(h.Add("topic:orders,n:1", nothing)) },
			func() error { return errOf(h.Add(`topic:orders,n:"1"`, nothing)) },
			func() error { return errOf(h.Add(`topic:"odd.{a}?#.é"`, nothing)) },
			func() error { return errOf(h.Add("topic:private", nothing, core.Local())) },
			func() error {
				return errOf(h.Add("topic:given,on:yes", nothing, validate.Request(`{
					"$schema": "https://json-schema.org/draft/2020-12/schema", "$id": "urn:example:given",
					"$ref": "#/$defs/a", "$defs": {"a": {"properties": {"again": {"$ref": "#"}}}}}`)))
			},
			func() error { return errOf(h.On("topic:user.*.seen.>", ignore, core.Queue("workers"))) },
			func() error { return errOf(h.On("topic:user.*.seen.>", ignore)) },
			func() error { return errOf(h.On("topic:flush", ignore, core.Broadcast())) },
			func() error {
				return errOf(requestmany.DefineStream[order, int]("topic:track").Add(many, func(context.Context, order, func(int) error) error { return nil }))
			},
			func() error {
				return errOf(requestmany.DefineBytes[struct{}]("topic:export").Add(many, func(context.Context, struct{}, io.Writer) error { return nil }))
			},
		}
		arrange(steps)
		err = errors.Join(err, validateErr, streamsErr)
		for _, step := range steps {
			err = errors.Join(err, step())
		}
		return err
	}
}

func asListed([]func() error) {}

func unstarted(t *testing.T, setups ...patchbaytest.Setup) *core.Host {
	t.Helper()
	h, err := core.New(core.Config{Name: "shop", Version: "1.2.3"})
	require.NoError(t, err)
	for _, setup := range setups {
		require.NoError(t, setup(h))
	}
	return h
}

func describe(t *testing.T, h *core.Host) asyncapi.Document {
	t.Helper()
	d, err := asyncapi.Describe(h)
	require.NoError(t, err)
	return d
}

func asJSON(t *testing.T, d asyncapi.Document) string {
	t.Helper()
	text, err := d.JSON()
	require.NoError(t, err)
	return string(text)
}

// at returns the JSON at a path of keys that are separated by slashes.
func at(t *testing.T, document, path string) string {
	t.Helper()
	for key := range strings.SplitSeq(path, "/") {
		var fields map[string]json.RawMessage
		require.NoError(t, json.Unmarshal([]byte(document), &fields), path)
		document = string(fields[key])
	}
	return document
}

func write(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// requireAccepted runs @asyncapi/parser, in a subtest that is skipped without it.
func requireAccepted(t *testing.T, operations int, documents ...string) {
	t.Run("parser", func(t *testing.T) {
		_, nodeErr := exec.LookPath("node")
		if _, err := os.Stat("testdata/parser/node_modules"); errors.Join(nodeErr, err) != nil {
			require.NotEqual(t, "1", os.Getenv("PATCHBAY_REQUIRE_TOOLS"), "run npm ci in testdata/parser")
			t.Skip("needs Node, and npm ci in testdata/parser")
		}
		args := []string{"testdata/parser/check.js"}
		for _, document := range documents {
			args = append(args, write(t, "document", document))
		}
		output, err := exec.CommandContext(t.Context(), "node", args...).CombinedOutput()
		require.NoError(t, err, "%s", output)
		assert.Equal(t, len(documents), strings.Count(string(output), fmt.Sprintln(operations, "operations")), "%s", output)
	})
}

func TestDescribesEachSortOfRoute(t *testing.T) {
	d := describe(t, unstarted(t, shop(asListed)))
	text := asJSON(t, d)
	for path, want := range map[string]string{
		"info":                                   `{"title":"shop","version":"1.2.3"}`,
		"operations/orders_place/bindings":       `{"nats":{"queue":"patchbay","bindingVersion":"0.1.0"}}`,
		"operations/orders_place/reply/messages": `[{"$ref":"#/channels/orders_place.reply/messages/result"},{"$ref":"#/channels/orders_place.reply/messages/error"}]`,
		"channels/orders_place/messages/request/payload/properties/cmd": `{"const":"place","type":"string","description":"What to do."}`,
		"channels/orders_place/messages/request/payload/required":       `["count","cmd"]`,
		"channels/orders_place.reply/address":                           `null`,
		"channels/orders_place.reply/messages/result/payload/type":      `["array","null"]`,
		"components/messages/error/payload/required":                    `["code","name","message"]`,
		"operations/orders_find_id_a_0_9_rush_true/bindings/nats/queue": `"finders"`,
		"channels/orders_find_id_a_0_9_rush_true/messages/request/payload/properties": `{
			"cmd":{"const":"find"},"id":{"type":"string","pattern":"^a\\/[0-9]+$"},"rush":{"const":true}}`,
		"channels/track.reply/messages/chunk/payload":            `{"type":"integer"}`,
		"channels/export.reply/messages/chunk/contentType":       `"application/octet-stream"`,
		"operations/on_news/bindings/nats/queue":                 `"readers"`,
		"channels/on_placed_any/address":                         `"placed.{token2}"`,
		"channels/on_placed_any/messages/event/payload/required": `["count"]`,
		"channels/on_scans/messages/event/contentType":           `"application/octet-stream"`,
		"operations/on_flush/x-patchbay-kind":                    `"broadcast"`,
	} {
		assert.JSONEq(t, want, at(t, text, path), path)
	}
	assert.Empty(t, at(t, text, "operations/on_flush/bindings"))
	assert.Empty(t, at(t, text, "operations/on_flush/reply"))
	assert.Equal(t, 2, strings.Count(text, `"address": "user.{token2}.seen.{rest}"`))
	assert.NotContains(t, text, "private")
	assert.Equal(t, text, asJSON(t, describe(t, unstarted(t, plugin(asyncapi.Config{}), shop(slices.Reverse)))), "the output is stable")

	asYAML, err := d.YAML()
	require.NoError(t, err)
	var reread any
	require.NoError(t, yaml.Unmarshal(asYAML, &reread))
	again, err := json.Marshal(reread)
	require.NoError(t, err)
	assert.JSONEq(t, text, string(again))
	requireAccepted(t, 14, text, string(asYAML))
}

func TestDescribesTheRunningSystem(t *testing.T) {
	server := patchbaytest.NewServer(t)
	nc := server.Connect(t)
	_, _, err := asyncapi.Discover(t.Context(), server.Host(t, "client"), time.Millisecond)
	require.ErrorContains(t, err, "no service with a route answered")

	own := asJSON(t, describe(t, server.Host(t, "shop", plugin(asyncapi.Config{}), shop(asListed))))
	server.Host(t, "shop", plugin(asyncapi.Config{}), shop(slices.Reverse))
	server.Host(t, "bare", func(h *core.Host) error {
		return errOf(h.Add("topic:bare", nothing, core.Attach(driver.Note{Key: "patchbay.schema.in", Value: "{"})))
	})
	service, err := micro.AddService(nc, micro.Config{Name: "plain", Version: "1.0.0", Endpoint: &micro.EndpointConfig{
		Subject: "echo", Handler: micro.HandlerFunc(func(micro.Request) {}), Metadata: map[string]string{"key": "hunter2"},
	}})
	require.NoError(t, errors.Join(err, nc.Flush()))
	defer service.Stop() //nolint:errcheck // the server is about to go

	client, err := nats.Connect(strings.Replace(server.URL(), "://", "://someone:hunter2@", 1))
	require.NoError(t, err)
	t.Cleanup(client.Close)
	d, warnings, err := asyncapi.Discover(t.Context(), patchbaytest.Start(t, core.Config{Conn: client}), 2*time.Second)
	require.NoError(t, err)
	text := asJSON(t, d)
	assert.NotRegexp(t, "someone|hunter2", text)
	assert.Contains(t, at(t, text, "servers"), strings.TrimPrefix(server.URL(), "nats://"))
	assert.JSONEq(t, at(t, own, "channels/track.reply/messages/chunk/payload"), at(t, text, "channels/shop_track.reply/messages/chunk/payload"))
	assert.JSONEq(t, `["count","cmd"]`, at(t, text, "channels/shop_orders_place/messages/request/payload/required"))
	assert.JSONEq(t, `"q"`, at(t, text, "operations/plain_echo/bindings/nats/queue"))
	assert.JSONEq(t, `"readers"`, at(t, text, "operations/on_news/bindings/nats/queue"))
	require.Len(t, warnings, 1)
	assert.Contains(t, warnings[0], `service "bare"`)
	assert.Len(t, d.Operations, 16)
	requireAccepted(t, 16, text)
}
