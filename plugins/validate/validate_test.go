package validate_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/internal/leaktest"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/plugins/validate"
	"github.com/patchbay-go/patchbay/schema"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func plugin(cfg validate.Config) patchbaytest.Setup {
	return func(h *core.Host) error {
		_, err := validate.New(h, cfg)
		return err
	}
}

func nothing(context.Context, *core.Request) (any, error) { return nil, nil }

func add(t *testing.T, h *core.Host, pattern string, handle core.Handler, opts ...core.RouteOption) *core.Route {
	t.Helper()
	route, err := h.Add(pattern, handle, opts...)
	require.NoError(t, err)
	return route
}

func sentences(err error) (all []string) {
	for _, p := range validate.Problems(err) {
		all = append(all, p.String())
	}
	return all
}

type basket struct {
	Owner *Order  `json:"owner"`
	Items []Order `json:"items" jsonschema:"maxItems=2"`
	Next  *basket `json:"next"`
}

func TestEachBadFieldIsListed(t *testing.T) {
	server := patchbaytest.NewServer(t)
	service := server.Host(t, "shop", plugin(validate.Config{}))
	_, err := core.Define[basket, bool]("topic:basket").Add(service, func(context.Context, basket) (bool, error) { return true, nil })
	require.NoError(t, err)
	const bad = `{"items":[{"email":"hunter2","quantity":-424242},{"quantity":"hunter2"}],"next":{"items":7}}`
	for _, caller := range []*core.Host{service, server.Host(t, "caller")} {
		err := caller.Act(t.Context(), "topic:basket", core.Raw(bad), nil)
		require.ErrorIs(t, err, core.ErrInvalid)
		assert.True(t, core.NotRun(err))
		assert.Equal(t, []string{
			"items.0.email must be a valid email", "items.0.quantity must be at least 1", "items.1.email is required",
			"items.1.quantity must be integer, not string", "next.items must be null or array, not number",
		}, sentences(err))
		assert.ErrorContains(t, err, "items.1.email is required; items.1.quantity")
		assert.NotRegexp(t, "hunter2|424242", err.Error()+string(core.AsError(err).Details))
		assert.NoError(t, caller.Act(t.Context(), "topic:basket", basket{}, nil))
	}
	reply, err := server.Connect(t).Request("basket", nil, 10*time.Second)
	require.NoError(t, err)
	assert.Contains(t, string(reply.Data), "items is required")
}

func TestReasonsNeverQuoteTheValue(t *testing.T) {
	h := patchbaytest.Host(t, plugin(validate.Config{}))
	for i, c := range [][3]string{
		{`{"enum":["a",1]}`, `"hunter2"`, `v must be one of ["a",1]`},
		{`{"const":"a"}`, `"hunter2"`, `v must be "a"`},
		{`{"pattern":"^a$"}`, `"hunter2"`, `v must match ^a$`},
		{`{"maxLength":1}`, `"hunter2"`, `v must have at most 1 character`},
		{`{"exclusiveMaximum":0.25}`, `42`, `v must be below 0.25`},
		{`{"maximum":9007199254740992}`, `9007199254740993`, `v must be at most 9007199254740992`},
		{`{"uniqueItems":true}`, `[1,1]`, `v has equal items at 0 and 1`},
		{`{"contains":{"const":1}}`, `[2]`, `v does not fit the schema's contains`},
		{`{"oneOf":[{"required":["a"]},{"required":["b"]}]}`, `{}`, `v must fit exactly one of the schema's choices`},
		{`{"dependentRequired":{"a":["b"]}}`, `{"a":1}`, `v.b is required with a`},
		{`{"additionalProperties":false}`, `{"a\n":1}`, `"v.a\n" is not allowed`},
		{`false`, `1`, `v is not allowed`},
	} {
		pattern := fmt.Sprint("topic:t", i)
		add(t, h, pattern, nothing, validate.Request(`{"properties":{"v":`+c[0]+`}}`))
		assert.Equal(t, []string{c[2]}, sentences(h.Act(t.Context(), pattern, core.Raw(`{"v":`+c[1]+`}`), nil)))
	}
}

func TestTheHandlerSeesOnlyWhatWasChecked(t *testing.T) {
	h := patchbaytest.Host(t, plugin(validate.Config{}))
	_, err := core.Define[basket, bool]("topic:basket").Add(h, func(context.Context, basket) (bool, error) { return true, nil })
	require.NoError(t, err)
	const good = `"email":"a@example.com","quantity":1`
	for body, want := range map[string]string{
		`{"items":[{` + good + `,"QUANTITY":-1}]}`:                          `items.0.QUANTITY must be spelled "quantity"`,
		`{"items":[],"next":{"items":[],"itemſ":[{}]}}`:                     `next.itemſ must be spelled "items"`,
		`{"items":[],"owner":{"note":"unchecked"},"owner":{` + good + `}}`:  "owner is given more than once",
		`{"items":[],"n":1e999999}`:                                         "n has a length or an exponent above 400",
		`{"n":` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + `}`: "nests deeper than 128",
	} {
		assert.ErrorContains(t, h.Act(t.Context(), "topic:basket", core.Raw(body), nil), want)
	}
	err = h.Act(t.Context(), "topic:basket", basket{Items: make([]Order, 1000)}, nil)
	assert.Len(t, validate.Problems(err), validate.MaxProblems)
	assert.ErrorContains(t, err, "and more")
}

func TestThePatternsFieldsAreNotUnknownKeys(t *testing.T) {
	h := patchbaytest.Host(t, plugin(validate.Config{}))
	route, err := Cancel.Add(h, func(context.Context, map[string]any) (bool, error) { return true, nil })
	require.NoError(t, err)
	_, err = Cancel.Act(t.Context(), h, map[string]any{"id": "o-1"})
	assert.NoError(t, err)
	_, err = Cancel.Act(t.Context(), h, map[string]any{"id": "o-1", "force": true})
	assert.Equal(t, []string{"force is not allowed"}, sentences(err))
	assert.Contains(t, route.Info().Notes[schema.NoteIn], "^o-")

	add(t, h, "topic:user.*,id:/./", nothing, validate.Request(`{"allOf":[{"properties":{"id":{"maxLength":1},"topic":{"const":"user.a"}}}]}`))
	assert.Len(t, sentences(h.Act(t.Context(), "topic:user.b,id:long", nil, nil)), 2, "those that the schema names are checked")
}

func TestRepliesAreCheckedOnRequest(t *testing.T) {
	get := core.Define[struct{}, Order]("topic:get")
	list := core.Define[struct{}, []Order]("topic:list")
	for _, replies := range []bool{false, true} {
		h := patchbaytest.Host(t, plugin(validate.Config{Replies: replies}))
		_, getErr := get.Add(h, func(context.Context, struct{}) (Order, error) { return Order{Email: "a@example.com"}, nil })
		_, listErr := list.Add(h, func(context.Context, struct{}) ([]Order, error) { return nil, nil })
		require.NoError(t, errors.Join(getErr, listErr))
		_, err := get.Act(t.Context(), h, struct{}{})
		assert.Equal(t, replies, errors.Is(err, core.ErrInternal))
		_, err = list.Act(t.Context(), h, struct{}{})
		assert.NoError(t, err)

		add(t, h, "topic:raw", func(context.Context, *core.Request) (any, error) { return core.Raw(`{}`), nil }, validate.Reply(`{"required":["a"]}`))
		err = h.Act(t.Context(), "topic:raw", nil, nil)
		assert.EqualError(t, err, "internal error: the reply does not fit its schema: a is required")
		assert.False(t, core.NotRun(err))
	}
}

func TestEventsAndStreamsAreChecked(t *testing.T) {
	var many *requestmany.Many
	h := patchbaytest.Host(t, plugin(validate.Config{Replies: true}), func(h *core.Host) (err error) {
		many, err = requestmany.New(h, requestmany.Config{})
		return err
	})
	good, got := Order{Email: "a@example.com", Quantity: 1}, make(chan Order, 2)
	placed := core.DefineEvent[Order]("topic:placed")
	_, err := placed.On(h, func(_ context.Context, o Order) error { got <- o; return nil }, core.Limit(core.Limits{Concurrency: 1}))
	require.NoError(t, errors.Join(err, placed.Publish(t.Context(), h, Order{}), placed.Publish(t.Context(), h, good)))
	assert.Equal(t, good, <-got)

	track := requestmany.DefineStream[Order, int]("topic:track")
	_, err = track.Add(many, func(_ context.Context, _ Order, send func(int) error) error { return send(1) })
	require.NoError(t, err)
	for order, want := range map[Order]error{good: nil, {}: core.ErrInvalid} {
		var errs []error
		for _, err := range track.Act(t.Context(), many, order) {
			errs = append(errs, err)
		}
		require.Len(t, errs, 1)
		assert.ErrorIs(t, errs[0], want)
	}
}

func TestEachChunkIsChecked(t *testing.T) {
	s := patchbaytest.NewServer(t, patchbaytest.NoJetStream())
	var ends []*requestmany.Many
	for _, name := range []string{"service", "caller"} {
		s.Host(t, name, plugin(validate.Config{Replies: true}), func(h *core.Host) error {
			many, err := requestmany.New(h, requestmany.Config{})
			ends = append(ends, many)
			return err
		})
	}
	good := Order{Email: "a@example.com", Quantity: 1}
	list, export := requestmany.DefineStream[struct{}, Order]("topic:list"), requestmany.DefineBytes[struct{}]("topic:export")
	_, listErr := list.Add(ends[0], func(_ context.Context, _ struct{}, send func(Order) error) error {
		_ = errors.Join(send(good), send(Order{Email: "hunter2", Quantity: 1}), send(good)) // ignoring it hides nothing
		return nil
	})
	_, givenErr := ends[0].AddStream("topic:given", func(_ context.Context, _ *core.Request, send func(any) error) error {
		return errors.Join(send(good), send(map[string]string{"email": "hunter2"}))
	}, validate.Reply(`{"properties":{"email":{"format":"email"}}}`))
	write := func(_ context.Context, _ struct{}, w io.Writer) error {
		_, err := io.WriteString(w, "not JSON")
		return err
	}
	_, err := export.Add(ends[0], write, validate.Reply(`{"type":"string"}`))
	require.ErrorContains(t, err, "stream of bytes")
	_, err = export.Add(ends[0], write)
	require.NoError(t, errors.Join(listErr, givenErr, err))

	for _, many := range ends {
		for _, pattern := range []string{"topic:list", "topic:given"} {
			var errs []error
			for _, err := range many.Stream(t.Context(), pattern, nil) {
				errs = append(errs, err)
			}
			require.Len(t, errs, 2)
			require.NoError(t, errs[0])
			require.ErrorIs(t, errs[1], core.ErrInternal)
			assert.Equal(t, []string{"email must be a valid email"}, sentences(errs[1]))
		}
		data, err := io.ReadAll(export.Reader(t.Context(), many, struct{}{}))
		require.NoError(t, err)
		assert.Equal(t, "not JSON", string(data))
	}
}

func TestDurableMessagesAreChecked(t *testing.T) {
	var streams *streaming.Streams
	h := patchbaytest.NewServer(t).Host(t, "shop", plugin(validate.Config{}), func(h *core.Host) (err error) {
		streams, err = streaming.New(h, streaming.Config{})
		return err
	})
	placed, scans, got := streaming.Define[Order]("placed"), streaming.Define[core.Raw]("scans"), make(chan core.Raw, 1)
	_, placedErr := placed.On(h, func(context.Context, Order) error { return nil })
	_, scansErr := scans.On(h, func(_ context.Context, body core.Raw) error { got <- body; return nil })
	require.NoError(t, errors.Join(placedErr, scansErr))
	_, placedErr = placed.Publish(t.Context(), h, Order{Email: "a@example.com"})
	_, scansErr = scans.Publish(t.Context(), h, core.Raw("not JSON"))
	require.NoError(t, errors.Join(placedErr, scansErr))
	assert.Equal(t, core.Raw("not JSON"), <-got)
	assert.Eventually(t, func() bool {
		for letter, err := range streams.DeadLetters(t.Context(), streaming.Filter{}) {
			return err == nil && strings.Contains(fmt.Sprint(letter), "quantity must be at least 1")
		}
		return false
	}, 10*time.Second, 10*time.Millisecond)
}

func TestDerivingCanBeTurnedOff(t *testing.T) {
	place := func(context.Context, Order) (string, error) { return "", nil }
	for h, opts := range map[*core.Host][]core.RouteOption{
		patchbaytest.Host(t, plugin(validate.Config{GivenOnly: true})): nil,
		patchbaytest.Host(t, plugin(validate.Config{})):                {validate.Skip()},
	} {
		_, err := Place.Add(h, place, opts...)
		require.NoError(t, err)
		_, err = Place.Act(t.Context(), h, Order{})
		assert.NoError(t, err)
	}
}

func file(t *testing.T, text string) core.Path {
	path := filepath.Join(t.TempDir(), "schema.json")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return core.Path(path)
}

func TestSchemaFiles(t *testing.T) {
	h := patchbaytest.Host(t, plugin(validate.Config{Schemas: []validate.Source{
		{Pattern: "cmd:x, topic:a", Request: file(t, "\ufeff\r\n{\r\n\"$schema\":\"http://json-schema.org/draft-07/schema#\",\"required\":[\"n\"]}\r\n\r\n")},
	}}))
	v, _ := validate.From(h)
	assert.ErrorContains(t, v.Validate(), "topic:a,cmd:x")
	add(t, h, "topic:a,cmd:x", nothing, validate.Request(`{"required":["replaced"]}`))
	assert.NoError(t, v.Validate())
	assert.Equal(t, []string{"n is required"}, sentences(h.Act(t.Context(), "topic:a,cmd:x", nil, nil)))
}

func TestBadSchemasAreRefused(t *testing.T) {
	h := patchbaytest.Host(t, plugin(validate.Config{}))
	other := "file://" + filepath.ToSlash(string(file(t, `{}`)))
	for text, want := range map[string]string{
		`{`: "not JSON", `[]`: "not a JSON object", `{"type":"text"}`: "/type", `{"$ref":"` + other + `"}`: "only to its own parts",
	} {
		_, err := h.Add("topic:a", nothing, validate.Request(text))
		assert.ErrorContains(t, err, want)
	}
	fresh, err := core.New(core.Config{})
	require.NoError(t, err)
	_, err = validate.New(fresh, validate.Config{Schemas: []validate.Source{
		{Pattern: "topic:a", Request: core.Path(filepath.Join(t.TempDir(), "absent.json"))}, {Pattern: "topic:b"}, {Pattern: "cmd:c"},
	}})
	for _, want := range []string{"absent.json", "neither request nor reply", `"cmd:c"`} {
		assert.ErrorContains(t, err, want)
	}
}
