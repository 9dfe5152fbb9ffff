package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/schema"
)

const (
	// authNote is where the auth plugin says "public", or "bearer" and a route's scopes.
	authNote = "patchbay.auth"

	schemasAt = "#/components/schemas/"
)

type tree = map[string]any

// document is an OpenAPI document in the making.
type document struct {
	paths, schemas tree
	ids            map[string]bool
	secured        bool
}

// OpenAPI describes the listed routes as an OpenAPI 3.1 document, in JSON. Before
// Start it has the types of the host's own actions only.
func (g *Gateway) OpenAPI(ctx context.Context) ([]byte, error) {
	failure, err := schema.For(reflect.TypeFor[problem]())
	if err != nil {
		return nil, err
	}
	d := document{paths: tree{}, schemas: tree{"Problem": failure}, ids: map[string]bool{}}
	for _, rt := range g.routes {
		d.add(rt, g.catalogOf(ctx, rt))
	}
	components, cfg := tree{"schemas": d.schemas}, g.host.Config()
	if d.secured {
		components["securitySchemes"] = tree{"bearer": tree{"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}}
	}
	info := tree{"title": cfg.Name, "version": cfg.Version}
	if cfg.Description != "" {
		info["description"] = cfg.Description
	}
	data, err := json.MarshalIndent(tree{"openapi": "3.1.0", "info": info, "paths": d.paths, "components": components}, "", "  ")
	return toDefinition.ReplaceAll(data, []byte("$1.")), err
}

var toDefinition = regexp.MustCompile(`("\$ref": "` + schemasAt + `\w+)/definitions/`)

// named returns a copy of s to keep under name. Its definitions become
// components of their own, which is where OpenAPI's tools look for them.
func (d *document) named(name string, s schema.Schema) tree {
	s = s.At(schemasAt + name)
	definitions, _ := s["definitions"].(tree)
	for key, definition := range definitions {
		d.schemas[name+"."+key] = definition
	}
	delete(s, "definitions")
	return s
}

func (g *Gateway) serveOpenAPI(w http.ResponseWriter, r *http.Request) {
	data, err := g.OpenAPI(r.Context())
	if err != nil {
		g.host.Logger().Error("no OpenAPI document", "error", err)
		g.refuse(w, newProblem(http.StatusInternalServerError, ""))
		return
	}
	g.respond(w, http.StatusOK, "application/json", data)
}

var notInID = regexp.MustCompile(`[^A-Za-z0-9]+`)

func (d *document) add(rt *route, known *catalog) {
	path := pathName.ReplaceAllString(strings.TrimSuffix(rt.Path, "{$}"), "{$1}")
	id := strings.Trim(notInID.ReplaceAllString(strings.ToLower(rt.Method)+path, "_"), "_")
	for n, first := 2, id; d.ids[id]; n++ {
		id = first + "_" + strconv.Itoa(n)
	}
	d.ids[id] = true

	op := tree{"operationId": id, "responses": d.responses(id, rt, known.main)}
	d.inputs(op, id+"_in", rt, known)
	if rt.Summary != "" {
		op["summary"] = rt.Summary
	}
	if need := strings.Fields(known.main.notes[authNote]); len(need) > 0 && need[0] == "bearer" {
		op["security"], d.secured = []tree{{"bearer": need[1:]}}, true
	}
	item, _ := d.paths[path].(tree)
	if item == nil {
		item = tree{}
	}
	item[strings.ToLower(rt.Method)], d.paths[path] = op, item
}

// inputs describes the action's input, less what the pattern fills, as parameters and a body.
func (d *document) inputs(op tree, name string, rt *route, known *catalog) {
	in := d.named(name, known.main.in)
	properties, _ := in["properties"].(tree)
	required, _ := in["required"].([]any)
	inPath := func(key string) bool {
		return slices.ContainsFunc(rt.names, func(name string) bool { return strings.EqualFold(name, key) })
	}
	filled := func(key string) bool {
		_, listed := rt.listed[driver.FoldKey(key)]
		return listed || driver.FoldKey(key) == "topic" || inPath(key)
	}
	var parameters []tree
	parameter := func(key, place string, required bool) {
		s := known.typeOf(key).At(schemasAt + name)
		if s.Type() == "" {
			s = schema.Schema{"type": "string"}
		}
		p := tree{"name": key, "in": place, "required": required, "schema": s}
		if s["type"] = s.Type(); s.Type() == "object" { // a URL has no null
			delete(p, "schema")
			p["content"] = content("application/json", s)
		}
		parameters = append(parameters, p)
	}
	for _, key := range rt.names {
		parameter(key, "path", true)
	}

	if rt.Method == http.MethodGet || rt.Method == http.MethodDelete {
		keys := slices.AppendSeq(slices.Collect(maps.Keys(properties)), maps.Keys(rt.Types))
		for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
			if !filled(key) {
				parameter(key, "query", known.typeOf(key).Type() != "array" && slices.Contains(required, any(key)))
			}
		}
	} else {
		maps.DeleteFunc(properties, func(key string, _ any) bool { return filled(key) })
		required = slices.DeleteFunc(required, func(key any) bool { return filled(fmt.Sprint(key)) })
		if in["required"], in["type"] = required, "object"; len(required) == 0 {
			delete(in, "required")
		}
		d.schemas[name] = in
		op["requestBody"] = tree{"required": len(required) > 0, "content": content("application/json", ref(name))}
	}
	if parameters != nil {
		op["parameters"] = parameters
	}
}

func (d *document) responses(id string, rt *route, a *action) tree {
	name := id + "_out"
	d.schemas[name] = d.named(name, a.out)
	all := tree{"default": tree{"description": "The request failed.", "content": content(problemType, ref("Problem"))}}
	success := tree{"description": "The result.", "content": content("application/json", ref(name))}
	status := cmp.Or(rt.Status, http.StatusOK)
	switch kind, _ := a.out["type"].(string); {
	case rt.streams(a):
		events := tree{"schema": tree{"type": "string"}, "x-data": ref(name)}
		status, success = http.StatusOK, tree{
			"description": `Server-sent events: one for each value, then "end" or "error".`, "content": tree{eventStream: events},
		}
	case status == http.StatusNoContent:
		success = tree{"description": "Done."}
	case kind == "" && rt.Status == 0:
		all["204"] = tree{"description": "There is no result."}
	}
	all[strconv.Itoa(status)] = success
	return all
}

func ref(name string) tree { return tree{"$ref": schemasAt + name} }

func content(media string, s tree) tree { return tree{media: tree{"schema": s}} }

var commands = []core.Command{{
	Name: "openapi", Summary: "Print the gateway's OpenAPI document, without connecting",
	Setup: func(*flag.FlagSet) func(context.Context, core.Console) error {
		return func(ctx context.Context, console core.Console) error {
			host, err := console.Program(ctx)
			if err != nil {
				return err
			}
			g, ok := From(host)
			if !ok {
				return errors.New("the configuration does not enable the gateway plugin")
			}
			data, err := g.OpenAPI(ctx)
			if err == nil {
				_, err = fmt.Fprintf(console.Out(), "%s\n", data)
			}
			return err
		}
	},
}}
