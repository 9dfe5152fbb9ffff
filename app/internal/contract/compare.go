package contract

import (
	"fmt"
	"maps"
	"slices"

	"github.com/patchbay-go/patchbay/schema"
)

// node is a part of a schema, with the document that its references start from.
type node struct{ root, at map[string]any }

// resolved follows references, and looks through "this or null" and an AsyncAPI document's allOf.
func (n node) resolved() node {
	if all, _ := n.at["allOf"].([]any); len(all) > 0 {
		n.at, _ = all[0].(map[string]any)
	}
	if n.at["$ref"] == nil && n.at["anyOf"] == nil {
		return n
	}
	whole := schema.Schema(maps.Clone(n.at))
	for _, key := range []string{"definitions", "$defs", "components"} {
		whole[key] = n.root[key]
	}
	return node{n.root, whole.Field()}
}

func (n node) child(path ...string) node { return node{n.root, object(n.at, path...)} }

func (n node) fields(except []string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(object(n.at, "properties"))), func(key string) bool { return slices.Contains(except, key) })
}

// describes reports whether the schema says more than a pattern does.
func (n node) describes(given []string) bool {
	n = n.resolved()
	kind := schema.Schema(n.at).Type()
	return kind != "" && kind != "object" || len(n.fields(given)) > 0 || n.child("additionalProperties").at != nil
}

func (n node) list(key string) (texts []string) {
	values, _ := n.at[key].([]any)
	for _, value := range values {
		texts = append(texts, fmt.Sprint(value))
	}
	return texts
}

// comparison walks the schemas of a message before and after a change.
type comparison struct {
	input   bool     // old callers write it; otherwise they read it
	mayDrop bool     // a field may go unread
	given   []string // top-level fields that the pattern supplies
	report  func(problem string)
	seen    map[string]bool
}

func (c *comparison) compare(path string, old, next node) {
	given := c.given
	if c.given = nil; given != nil && (!old.describes(given) || !next.describes(given)) && (old.at["type"] == nil || next.at["type"] == nil) {
		return // one side is untyped
	}
	// Types that contain themselves are compared once.
	if old.at["$ref"] != nil || old.at["anyOf"] != nil {
		key := fmt.Sprint(old.at, next.at)
		if c.seen[key] {
			return
		}
		if c.seen == nil {
			c.seen = map[string]bool{}
		}
		c.seen[key] = true
	}
	old, next = old.resolved(), next.resolved()
	was, is := schema.Schema(old.at).Type(), schema.Schema(next.at).Type()
	writer, reader, written, read := old, next, was, is
	if !c.input {
		writer, reader, written, read = next, old, is, was
	}
	switch {
	case was == "" || is == "":
		return
	case was != is && (written != "integer" || read != "number"):
		c.report(fmt.Sprintf("%s changes from %s to %s", path, was, is))
		return
	}
	if allowed := reader.list("enum"); allowed != nil {
		if values := writer.list("enum"); values == nil || slices.ContainsFunc(values, func(v string) bool { return !slices.Contains(allowed, v) }) {
			c.report(path + " can have a value that its reader does not allow")
		}
	}
	for _, key := range []string{"items", "additionalProperties"} {
		if old.child(key).at != nil && next.child(key).at != nil {
			c.compare(path+"[]", old.child(key), next.child(key))
		}
	}
	c.compareFields(path, old, next, given)
}

func (c *comparison) compareFields(path string, old, next node, given []string) {
	has := next.fields(given)
	for _, key := range old.fields(given) {
		if slices.Contains(has, key) {
			c.compare(path+"."+key, old.child("properties", key), next.child("properties", key))
		} else if !c.mayDrop && next.child("additionalProperties").at == nil {
			c.report(path + "." + key + " is gone")
		}
	}
	for _, key := range next.list("required") {
		if c.input && !slices.Contains(given, key) && !slices.Contains(old.list("required"), key) {
			c.report(path + "." + key + " is newly required")
		}
	}
}
