package gateway_test

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/gateway"
)

type category struct {
	Cmd      string     `json:"cmd"`
	ID       int        `json:"id"`
	Name     string     `json:"name"`
	Children []category `json:"children,omitempty"`
}

var (
	described = gateway.Config{Routes: routes{
		{Method: "GET", Path: "/find/{id}", Pattern: "topic:shop,cmd:find", Summary: "Find one"},
		{Method: "PUT", Path: "/categories/{id}", Pattern: "topic:shop,cmd:put", Status: 201},
		{Method: "DELETE", Path: "/files/{name...}", Pattern: "topic:shop,cmd:remove"},
		{Path: "/nobody", Pattern: "topic:nobody"},
		feedRoutes[0],
	}}
	describedActions = []setup{
		echoes[search]("topic:shop,cmd:find"), echoes[category]("topic:shop,cmd:put"), echoes[feed]("topic:shop,cmd:unlisted"),
		named("topic:shop,cmd:remove", core.Attach(driver.Note{Key: "patchbay.auth", Value: "bearer files:write"})), feeds(nil),
	}
)

func checkDocument(t *testing.T, data []byte) {
	doc, err := openapi3.NewLoader().LoadFromData(data)
	require.NoError(t, err, string(data))
	require.NoError(t, doc.Validate(t.Context()))
	assert.Equal(t, 5, doc.Paths.Len())
	assert.NotContains(t, string(data), "topic:")
	text := func(v any) string {
		data, err := json.Marshal(v)
		require.NoError(t, err)
		return string(data)
	}

	find := doc.Paths.Value("/find/{id}").Get
	assert.Equal(t, "Find one", find.Summary)
	assert.Nil(t, find.Security)
	assert.JSONEq(t, `{"in":"path","name":"id","required":true,"schema":{"type":"integer","minimum":0}}`, text(find.Parameters[0]))
	assert.JSONEq(t, `{"type":"array","items":{"type":"integer"}}`, text(find.Parameters.GetByInAndName("query", "sizes").Schema))
	assert.Len(t, find.Parameters, 7)

	put := doc.Paths.Value("/categories/{id}").Put
	body := put.RequestBody.Value.Content.Get("application/json").Schema.Value
	assert.Equal(t, []string{"name"}, body.Required)
	assert.Len(t, body.Properties, 2)
	assert.Len(t, body.Properties["children"].Value.Items.Value.Properties, 4)
	assert.NotNil(t, put.Responses.Status(http.StatusCreated))
	assert.NotNil(t, put.Responses.Default().Value.Content.Get("application/problem+json"))

	assert.JSONEq(t, `[{"bearer":["files:write"]}]`, text(doc.Paths.Value("/files/{name}").Delete.Security))
	assert.NotNil(t, doc.Paths.Value("/feed").Get.Responses.Status(http.StatusOK).Value.Content.Get("text/event-stream"))
}

func TestOpenAPI(t *testing.T) {
	bothWays(t, described, describedActions, func(c client) {
		first := c.do("GET /openapi.json", "").body
		checkDocument(c.T, []byte(first))
		assert.Equal(c, first, c.do("GET /openapi.json", "").body)
	})
}

func TestOpenAPIOfAHostThatHasNotStarted(t *testing.T) {
	t.Parallel()
	h, err := core.New(core.Config{})
	require.NoError(t, err)
	for _, prepare := range append([]setup{exposing(described)}, describedActions...) {
		require.NoError(t, prepare(h))
	}
	g, _ := gateway.From(h)
	data, err := g.OpenAPI(t.Context())
	require.NoError(t, err)
	checkDocument(t, data)
}

func TestOpenAPICanBeOff(t *testing.T) {
	t.Parallel()
	c := clientOf(t, patchbaytest.Host(t, exposing(gateway.Config{OpenAPI: gateway.Off})))
	assert.Equal(t, http.StatusNotFound, c.do("GET /openapi.json", "").status)
}

func TestOpenAPIOfFilesFeedsAndHeaders(t *testing.T) {
	t.Parallel()
	type hook struct {
		Topic  string `json:"topic"`
		Tenant string `json:"tenant"`
	}
	cfg := gateway.Config{Metadata: map[string]string{"X-Region": "region"}, Routes: append(routes{
		{Method: "DELETE", Path: "/files/{tenant}", Pattern: "topic:hooks,cmd:take"},
		{Path: "/hook", Pattern: "topic:hooks,cmd:take", Claims: byTenant},
		{Path: "/news/{id}", Events: "topic:news", Scopes: []string{"watch"}},
	}, fileRoutes...)}
	c := clientOf(t, patchbaytest.Host(t, guarded, exposing(cfg), files(nil), echoes[hook]("topic:hooks,cmd:take")))
	data := c.do("GET /openapi.json", "").body
	doc, err := openapi3.NewLoader().LoadFromData([]byte(data))
	require.NoError(t, err)
	require.NoError(t, doc.Validate(t.Context()))
	assert.NotContains(t, data, "hunter2")
	assert.Nil(t, doc.Paths.Value("/files/{id}"), "it differs from an earlier path only in a name")

	file := doc.Paths.Value("/files/{tenant}")
	assert.True(t, file.Get.Parameters.GetByInAndName("path", "tenant").Schema.Value.Type.Is("integer"))
	assert.NotNil(t, file.Get.Parameters.GetByInAndName("header", "X-Region"))
	assert.Nil(t, file.Get.Parameters.GetByInAndName("header", "Idempotency-Key"))
	assert.NotNil(t, file.Put.Parameters.GetByInAndName("header", "Idempotency-Key"))
	assert.NotNil(t, file.Put.Parameters.GetByInAndName("query", "size"))
	assert.Contains(t, file.Put.RequestBody.Value.Content, "multipart/form-data")
	assert.Equal(t, "Stores a file.", file.Put.Description)
	assert.Equal(t, "Full: the folder is full", *file.Put.Responses.Status(http.StatusConflict).Value.Description)
	assert.False(t, file.Delete.Parameters.GetByInAndName("query", "topic").Required)
	assert.Contains(t, doc.Paths.Value("/csv/{id}").Get.Responses.Status(http.StatusOK).Value.Content, "text/csv")

	body := doc.Paths.Value("/hook").Post.RequestBody.Value.Content.Get("application/json").Schema.Value
	assert.Contains(t, body.Properties, "topic")
	assert.NotContains(t, body.Properties, "tenant")
	assert.Equal(t, &openapi3.SecurityRequirements{{"bearer": {"watch"}}, {"access_token": {"watch"}}}, doc.Paths.Value("/news/{id}").Get.Security)
}
