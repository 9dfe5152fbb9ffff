package gateway

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/schema"
)

var notInID = regexp.MustCompile(`[^A-Za-z0-9]+`)

// add describes a route as an operation.
func (d *document) add(rt *route, known *catalog) {
	path := pathName.ReplaceAllString(strings.TrimSuffix(rt.Path, "{$}"), "{$1}")
	id := strings.Trim(notInID.ReplaceAllString(strings.ToLower(rt.Method)+path, "_"), "_")
	for n, first := 2, id; d.ids[id]; n++ {
		id = first + "_" + strconv.Itoa(n)
	}
	d.ids[id] = true
	// OpenAPI forbids paths that differ only in a name, so the first one's names stand for all.
	shape := pathName.ReplaceAllString(path, "{}")
	path = cmp.Or(d.byShape[shape], path)
	d.byShape[shape] = path

	op := tree{"operationId": id, "responses": d.responses(id, rt, known.main)}
	if parameters := append(d.inputs(op, id+"_in", path, rt, known), d.headersOf(rt)...); len(parameters) > 0 {
		op["parameters"] = parameters
	}
	for key, text := range map[string]string{"summary": rt.Summary, "description": known.main.notes[driver.NoteDoc]} {
		if text != "" {
			op[key] = text
		}
	}
	d.secure(op, rt, known)
	item, _ := d.paths[path].(tree)
	if item == nil {
		item = tree{}
	}
	item[strings.ToLower(rt.Method)], d.paths[path] = op, item
}

func (d *document) secure(op tree, rt *route, known *catalog) {
	noted, needed := strings.CutPrefix(known.needs, "bearer")
	if !needed && !rt.verifies() {
		return
	}
	scopes := append([]string{}, rt.Scopes...)
	if needed {
		scopes = append(scopes, strings.Fields(noted)...)
	}
	d.schemes["bearer"] = tree{"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}
	ways := []tree{{"bearer": scopes}}
	if rt.QueryToken {
		d.schemes[tokenParameter] = tree{"type": "apiKey", "in": "query", "name": tokenParameter}
		ways = append(ways, tree{tokenParameter: scopes})
	}
	op["security"] = ways
}

// headersOf lists the request's headers that have an effect on a route.
func (d *document) headersOf(rt *route) (parameters []tree) {
	add := func(name, description string) {
		parameters = append(parameters, tree{"name": name, "in": "header", "description": description, "schema": tree{"type": "string"}})
	}
	if rt.Durable != "" {
		add(lastEventID, "The ID of the event after which to resume.")
	}
	if rt.isFeed() {
		return parameters
	}
	for _, name := range d.headers {
		add(name, "Passed on to the service.")
	}
	if rt.Method != http.MethodGet && !slices.ContainsFunc(d.headers, func(name string) bool { return strings.EqualFold(name, idempotencyKey) }) {
		add(idempotencyKey, "Passed on to the service, which may use it to recognize a repeated request.")
	}
	return parameters
}

// inputs describes the action's input, less what the pattern and claims fill, as a body and the returned parameters.
func (d *document) inputs(op tree, name, path string, rt *route, known *catalog) (parameters []tree) {
	in := d.named(name, known.main.in)
	properties, _ := in["properties"].(tree)
	required, _ := in["required"].([]any)
	filled := func(key string) bool {
		_, listed := rt.listed[driver.FoldKey(key)]
		return listed || slices.ContainsFunc(rt.bound, func(name string) bool { return strings.EqualFold(name, key) })
	}
	// The host fills in a missing topic.
	required = slices.DeleteFunc(required, func(key any) bool { return filled(fmt.Sprint(key)) || driver.FoldKey(fmt.Sprint(key)) == "topic" })
	parameter := func(key, shown, place string, required bool) {
		s := known.typeOf(key).At(schemasAt + name)
		if s.Type() == "" {
			s = schema.Schema{"type": "string"}
		}
		p := tree{"name": shown, "in": place, "required": required, "schema": s}
		if s["type"] = s.Type(); s.Type() == "object" { // a URL has no null
			delete(p, "schema")
			p["content"] = content("application/json", s)
		}
		parameters = append(parameters, p)
	}
	for i, match := range pathName.FindAllStringSubmatch(path, -1) {
		parameter(rt.names[i], match[1], "path", true)
	}

	if rt.uploads(known.main) {
		form := tree{"type": "object", "required": []string{"file"}, "properties": tree{"file": binary}}
		op["requestBody"] = tree{"required": true, "content": tree{anyBytes: tree{"schema": binary}, "multipart/form-data": tree{"schema": form}}}
	} else if rt.hasBody() {
		maps.DeleteFunc(properties, func(key string, _ any) bool { return filled(key) })
		if in["required"], in["type"] = required, "object"; len(required) == 0 {
			delete(in, "required")
		}
		d.schemas[name] = in
		op["requestBody"] = tree{"required": len(required) > 0, "content": content("application/json", ref(name))}
		return parameters
	}
	keys := slices.AppendSeq(slices.Collect(maps.Keys(properties)), maps.Keys(rt.Types))
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		if !filled(key) {
			parameter(key, key, "query", known.typeOf(key).Type() != "array" && slices.Contains(required, any(key)))
		}
	}
	return parameters
}

var binary = tree{"type": "string", "format": "binary"}

func (d *document) responses(id string, rt *route, a *action) tree {
	all := failures(schema.ErrorsOf(core.RouteInfo{Notes: a.notes}))
	result := func() tree {
		d.schemas[id+"_out"] = d.named(id+"_out", a.out)
		return ref(id + "_out")
	}
	var success tree
	status := cmp.Or(rt.Status, http.StatusOK)
	switch kind, _ := a.out["type"].(string); {
	case rt.isFeed():
		success = tree{"description": "Server-sent events: one for each message.", "content": content(eventStream, tree{"type": "string"})}
	case rt.formatOf(a) == requestmany.FormatBytes:
		success = tree{"description": "The file.", "content": content(cmp.Or(rt.ContentType, anyBytes), binary)}
	case rt.formatOf(a) != "":
		events := tree{"schema": tree{"type": "string"}, "x-data": result()}
		status, success = http.StatusOK, tree{
			"description": `Server-sent events: one for each value, then "end" or "error".`, "content": tree{eventStream: events},
		}
	case status == http.StatusNoContent:
		success = tree{"description": "Done."}
	case kind == "" && rt.Status == 0:
		all["204"] = tree{"description": "There is no result."}
		fallthrough
	default:
		success = tree{"description": "The result.", "content": content("application/json", result())}
	}
	all[strconv.Itoa(status)] = success
	return all
}

// failures lists the named errors by status. It leaves out those whose names a client never sees.
func failures(errs []core.Error) tree {
	all := tree{"default": tree{"description": "The request failed.", "content": content(problemType, ref("Problem"))}}
	lines, examples := map[int][]string{}, map[int]tree{}
	for _, e := range errs {
		if e.Code/100 != 4 {
			continue
		}
		if examples[e.Code] == nil {
			examples[e.Code] = tree{}
		}
		p := newProblem(e.Code, e.Message)
		p.Name = e.Name
		lines[e.Code], examples[e.Code][e.Name] = append(lines[e.Code], e.Name+": "+e.Message), tree{"value": p}
	}
	for code := range lines {
		all[strconv.Itoa(code)] = tree{
			"description": strings.Join(lines[code], "\n\n"),
			"content":     tree{problemType: tree{"schema": ref("Problem"), "examples": examples[code]}},
		}
	}
	return all
}

func ref(name string) tree { return tree{"$ref": schemasAt + name} }

func content(media string, s tree) tree { return tree{media: tree{"schema": s}} }
