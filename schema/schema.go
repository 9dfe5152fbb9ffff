// Package schema derives JSON Schemas from Go types, and shares a route's
// schemas with other processes through NATS micro's discovery.
//
// Derived schemas use only keywords that draft-07 and 2020-12 have in common,
// so they fit both AsyncAPI 3 and OpenAPI 3.1.
package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"
)

// Schema is a JSON Schema as a tree of map[string]any, []any, string, bool,
// json.Number and nil. Empty or nil, it allows any value.
type Schema map[string]any

// Parse reads a schema from JSON text, which must hold one object.
func Parse(text []byte) (Schema, error) {
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(text, []byte("\ufeff"))))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return nil, fmt.Errorf("the schema is not JSON: %w", err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("the schema is followed by more text")
	}
	object, ok := value.(map[string]any)
	if !ok {
		return nil, errors.New("the schema is not a JSON object")
	}
	return object, nil
}

// Field returns the schema of the property at path, or nil if s does not
// describe it. It follows references within s.
func (s Schema) Field(path ...string) Schema {
	at := s.resolve(s)
	for _, name := range path {
		properties, _ := at["properties"].(map[string]any)
		next, ok := properties[name].(map[string]any)
		if !ok {
			next, _ = at["additionalProperties"].(map[string]any)
		}
		at = s.resolve(next)
	}
	return at
}

// Items returns the schema of an array's elements, or nil.
func (s Schema) Items() Schema {
	items, _ := s["items"].(map[string]any)
	return items
}

// Type returns the one type that s allows apart from null, such as "integer".
// It returns "" if there are several.
func (s Schema) Type() string {
	switch t := s["type"].(type) {
	case string:
		return t
	case []any:
		if len(t) == 2 && t[0] == "null" {
			t = []any{t[1], t[0]}
		}
		if len(t) == 1 || len(t) == 2 && t[1] == "null" {
			name, _ := t[0].(string)
			return name
		}
	}
	return ""
}

// resolve follows at's references within s, and looks through "this or null".
func (s Schema) resolve(at Schema) Schema {
	for range 32 { // references can form a circle
		if either, _ := at["anyOf"].([]any); len(either) == 2 {
			if second, _ := either[1].(map[string]any); second["type"] == "null" {
				at, _ = either[0].(map[string]any)
			}
		}
		ref, _ := at["$ref"].(string)
		if !strings.HasPrefix(ref, "#") {
			return at
		}
		at = s
		for _, token := range strings.Split(ref, "/")[1:] {
			token, _ = url.PathUnescape(token)
			at, _ = at[unescape.Replace(token)].(map[string]any)
		}
	}
	return nil
}

var unescape = strings.NewReplacer("~1", "/", "~0", "~")

// At returns a copy of s to embed in a larger document at pointer, such as
// "#/components/schemas/Order": its references to its own parts start there.
func (s Schema) At(pointer string) Schema {
	moved, _ := rebase(map[string]any(s), pointer).(map[string]any)
	for _, key := range []string{"$id", "$schema"} {
		delete(moved, key) // they would make it a document of its own again
	}
	return moved
}

func rebase(value any, pointer string) any {
	switch value := value.(type) {
	case map[string]any:
		moved := make(map[string]any, len(value))
		for key, child := range value {
			if ref, _ := child.(string); key == "$ref" && (ref == "#" || strings.HasPrefix(ref, "#/")) {
				child = pointer + ref[1:]
			}
			moved[key] = rebase(child, pointer)
		}
		return moved
	case []any:
		moved := make([]any, len(value))
		for i, child := range value {
			moved[i] = rebase(child, pointer)
		}
		return moved
	}
	return value
}
