package gateway

import (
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

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/schema"
)

const (
	schemasAt = "#/components/schemas/"
)

type tree = map[string]any

// document is an OpenAPI document in the making.
type document struct {
	paths, schemas tree
	schemes        tree
	ids            map[string]bool
	byShape        map[string]string // each path, under its text without names
	headers        []string          // that become metadata
}

// OpenAPI describes the listed routes as an OpenAPI 3.1 document, in JSON. Before
// Start it has the types of the host's own actions only.
func (g *Gateway) OpenAPI(ctx context.Context) ([]byte, error) {
	failure, err := schema.For(reflect.TypeFor[problem]())
	if err != nil {
		return nil, err
	}
	d := document{
		paths: tree{}, schemas: tree{"Problem": failure}, schemes: tree{}, ids: map[string]bool{}, byShape: map[string]string{},
		headers: slices.Sorted(maps.Keys(g.cfg.Metadata)),
	}
	for _, rt := range g.routes {
		if rt.isFeed() {
			d.add(rt, &catalog{main: &action{}})
		} else {
			d.add(rt, g.catalogOf(ctx, rt))
		}
	}
	components, cfg := tree{"schemas": d.schemas}, g.host.Config()
	if len(d.schemes) > 0 {
		components["securitySchemes"] = d.schemes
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
		g.reject(w, r, newProblem(http.StatusInternalServerError, ""))
		return
	}
	(&exchange{Gateway: g, w: w, r: r}).respond(http.StatusOK, "application/json", data)
}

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
