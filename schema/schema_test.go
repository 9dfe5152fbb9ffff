package schema_test

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"math/big"
	"math/rand"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"testing/quick"
	"time"

	invopop "github.com/invopop/jsonschema"
	"github.com/nats-io/nats.go/micro"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/schema"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

type (
	Tree struct {
		Name     string  `json:"name"`
		Parent   *Tree   `json:"parent"`
		Children []*Tree `json:"children,omitempty"`
	}
	Nested map[string]Nested
	Left   struct{ Shadowed, Clash, OnlyLeft int }
	Right  struct{ Clash, OnlyRight string }
	Mixed  struct {
		Shadowed bool
		Left
		*Right
		Named   Left `json:"named"`
		Hidden  int  `json:"-"`
		Quoted  int  `json:"quoted,string"`
		Bytes   []byte
		Pair    [2]uint8
		ByID    map[int]*float32
		Small   int8
		Maybe   **string `json:",omitzero"`
		Numbers []uint32
	}
	Color string
)

func (Color) JSONSchema() *invopop.Schema { return &invopop.Schema{Type: "string", Enum: []any{"red"}} }

func derive[T any](t *testing.T) schema.Schema {
	t.Helper()
	s, err := schema.For(reflect.TypeFor[T]())
	require.NoError(t, err)
	return s
}

func fits(t *testing.T, document map[string]any, at string, value any) error {
	t.Helper()
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft7)
	require.NoError(t, compiler.AddResource("mem:///s", document))
	compiled, err := compiler.Compile("mem:///s" + at)
	require.NoError(t, err)
	text, err := json.Marshal(value)
	require.NoError(t, err)
	decoded, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	require.NoError(t, err)
	return compiled.Validate(decoded)
}

func TestWhatEncodingJSONWritesFits(t *testing.T) {
	s, random := derive[Mixed](t), rand.New(rand.NewSource(1))
	require.NoError(t, fits(t, s, "", Mixed{}))
	for range 50 {
		value, ok := quick.Value(reflect.TypeFor[Mixed](), random)
		require.True(t, ok)
		require.NoError(t, fits(t, s, "", value.Interface()))
	}

	text, err := json.Marshal(Mixed{Right: &Right{}, Maybe: new(new(""))})
	require.NoError(t, err)
	var written map[string]any
	require.NoError(t, json.Unmarshal(text, &written))
	assert.Equal(t, slices.Sorted(maps.Keys(written)), slices.Sorted(maps.Keys(s["properties"].(map[string]any))))
	assert.Equal(t, "boolean", s.Field("Shadowed").Type())
	assert.Equal(t, "number", s.Field("ByID", "7").Type())
	assert.NotContains(t, s["required"], "OnlyRight")
	assert.Nil(t, s.Field("Hidden"))
}

func TestTypesThatEncodeThemselves(t *testing.T) {
	s := derive[struct {
		At      time.Time
		Address *netip.Addr
		Big     big.Int
		Raw     json.RawMessage
		Number  json.Number
		Any     any
		Color   *Color   `doc:"Its color."`
		Tags    []string `jsonschema:"required,minItems=1"`
	}](t)
	text, err := json.Marshal(s["properties"])
	require.NoError(t, err)
	assert.JSONEq(t, `{
		"At": {"type": "string", "format": "date-time"}, "Address": {"type": ["string", "null"]},
		"Big": true, "Raw": true, "Number": {"type": "number"}, "Any": true,
		"Color": {"type": ["string", "null"], "enum": ["red", null], "description": "Its color."},
		"Tags": {"type": "array", "items": {"type": "string"}, "minItems": 1}
	}`, string(text))
	assert.Empty(t, derive[core.Raw](t))
	assert.Empty(t, derive[any](t))
	assert.NoError(t, fits(t, derive[[]int](t), "", []int(nil)))
}

func TestTypesThatContainThemselves(t *testing.T) {
	s := derive[Tree](t)
	assert.Equal(t, "string", s.Field("parent", "parent", "name").Type())
	document := map[string]any{"parts": map[string]any{"tree": map[string]any(s.At("#/parts/tree"))}}
	assert.NoError(t, fits(t, document, "#/parts/tree", Tree{Children: []*Tree{{Parent: &Tree{}}, nil}}))
	assert.Error(t, fits(t, document, "#/parts/tree", json.RawMessage(`{"name":"","children":[{"name":1}]}`)))
	assert.NoError(t, fits(t, s, "", Tree{Parent: &Tree{}}), "At leaves the original as it is")
	assert.NoError(t, fits(t, derive[Nested](t), "", Nested{"a": {"b": nil}}))
	assert.Error(t, fits(t, derive[Nested](t), "", json.RawMessage(`{"a":{"b":1}}`)))
}

func TestTypesThatJSONCannotHold(t *testing.T) {
	_, err := schema.For(reflect.TypeFor[struct{ C chan int }]())
	assert.ErrorContains(t, err, "chan int")
}

func TestPublishedSchemasReachOtherProcesses(t *testing.T) {
	server := patchbaytest.NewServer(t)
	h := server.Host(t, "trees", schema.Publish, schema.Publish)
	_, err := core.Define[Tree, int]("topic:tree").Add(h, func(context.Context, Tree) (int, error) { return 0, nil })
	require.NoError(t, err)
	reply, err := server.Connect(t).Request("$SRV.INFO", nil, 10*time.Second)
	require.NoError(t, err)
	var info micro.Info
	require.NoError(t, json.Unmarshal(reply.Data, &info))
	in, out, err := schema.Of(core.RouteInfo{Notes: info.Endpoints[0].Metadata})
	require.NoError(t, err)
	assert.Equal(t, derive[Tree](t), in)
	assert.Equal(t, "integer", out.Type())
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"\ufeff{}\r\n", `{"$ref":"#"}`, `{"properties":{"a":{"$ref":"#/$defs/b"}},"$defs":{"b":{"type":["null"]}}}`, `{} 1`, `[]`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		s, err := schema.Parse(text)
		if err != nil {
			return
		}
		s.At("#/x").Field("a").Items().Type()
		again, err := json.Marshal(s)
		require.NoError(t, err)
		reread, err := schema.Parse(again)
		require.NoError(t, err)
		require.Equal(t, s, reread)
	})
}
