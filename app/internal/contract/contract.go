// Package contract finds the changes to a service's routes that would break its callers.
package contract

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/schema"
)

// Route is what a service promises for one pattern.
type Route struct {
	Service, Pattern string
	Listener         bool
	in, out          node
}

// Break is one change that breaks callers.
type Break struct {
	Pattern string `json:"pattern"`
	Problem string `json:"problem"`
}

// Result is the outcome of Compare.
type Result struct {
	// Compared counts the routes that exist on both sides.
	Compared int     `json:"compared"`
	Breaks   []Break `json:"breaks"`
	// Unchecked has the patterns that lack a schema on only one side.
	Unchecked []string `json:"unchecked,omitempty"`
}

// FromInfo returns the contract of a route of this process, or of one that discovery found.
func FromInfo(service string, info core.RouteInfo) (Route, error) {
	in, out, err := schema.Of(info)
	if err != nil {
		err = fmt.Errorf("the schemas of %s: %w", info.Pattern, err)
	}
	return Route{service, info.Pattern, info.Listener, node{in, in}, node{out, out}}, err
}

// FromAsyncAPI returns the routes of a document that the command asyncapi wrote, as JSON or YAML.
func FromAsyncAPI(text []byte) (routes []Route, _ error) {
	var root map[string]any
	if err := yaml.Unmarshal(text, &root); err != nil {
		return nil, err
	}
	for _, id := range slices.Sorted(maps.Keys(object(root, "operations"))) {
		op := object(root, "operations", id)
		pattern, _ := op["x-patchbay-pattern"].(string)
		service, _ := op["x-patchbay-service"].(string)
		if pattern == "" || op["x-patchbay-kind"] == "durable" {
			continue
		}
		payload := func(channel string, names ...string) node {
			for _, name := range names {
				if found := object(root, "channels", channel, "messages", name, "payload"); found != nil {
					return node{root, found}
				}
			}
			return node{}
		}
		routes = append(routes, Route{service, pattern, op["reply"] == nil, payload(id, "request", "event"), payload(id+".reply", "result", "chunk")})
	}
	if routes == nil {
		return nil, errors.New("it has no routes of Patchbay: save one with the command asyncapi")
	}
	return routes, nil
}

func object(in map[string]any, path ...string) map[string]any {
	for _, key := range path {
		in, _ = in[key].(map[string]any)
	}
	return in
}

// Compare returns what would break if a service with the routes next replaced what is there.
func Compare(before []Route, service string, next []Route) Result {
	result, compared := Result{Breaks: []Break{}}, map[int]bool{}
	for _, old := range before {
		i := slices.IndexFunc(next, func(r Route) bool { return r.Pattern == old.Pattern && r.Listener == old.Listener })
		report := func(problem string) { result.Breaks = append(result.Breaks, Break{old.Pattern, problem}) }
		switch own := old.Service == service; {
		case i < 0 && own && !old.Listener:
			report("the action is gone")
		case i < 0, old.Listener && !own: // each service's listener reads what it likes
		default:
			compared[i] = true
			given := patternKeys(old.Pattern)
			if old.in.describes(given) != next[i].in.describes(given) || old.out.describes(nil) != next[i].out.describes(nil) {
				result.Unchecked = append(result.Unchecked, old.Pattern)
			}
			(&comparison{input: true, mayDrop: old.Listener, given: given, report: report}).compare("input", old.in, next[i].in)
			(&comparison{report: report}).compare("result", old.out, next[i].out)
		}
	}
	slices.SortFunc(result.Breaks, func(a, b Break) int {
		return cmp.Or(cmp.Compare(a.Pattern, b.Pattern), cmp.Compare(a.Problem, b.Problem))
	})
	slices.Sort(result.Unchecked)
	result.Compared, result.Breaks, result.Unchecked = len(compared), slices.Compact(result.Breaks), slices.Compact(result.Unchecked)
	return result
}

// patternKeys returns the fields that every message of a route has, whatever its type says.
func patternKeys(pattern string) (keys []string) {
	_, fields, _ := driver.ParsePattern(pattern) // one that cannot be read has none
	for _, f := range fields {
		keys = append(keys, f.Key)
	}
	return keys
}
