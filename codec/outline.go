package codec

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

// Outline describes the JSON of a Go type, without the names of Go's types. Two
// programs whose types have one outline read each other's messages in the same way.
func Outline(t reflect.Type) string { return outline(t, map[reflect.Type]bool{}) }

// outline spells each struct out once, so that recursive types end and shared ones stay short.
func outline(t reflect.Type, seen map[reflect.Type]bool) string {
	if t == nil {
		return "any"
	}
	switch own, kind := reflect.PointerTo(t).Implements, t.Kind(); {
	case kind == reflect.Pointer:
		return outline(t.Elem(), seen)
	case kind == reflect.Interface, own(reflect.TypeFor[json.Marshaler]()):
		return "any"
	case kind == reflect.String, own(reflect.TypeFor[encoding.TextMarshaler]()), kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return "string"
	case kind >= reflect.Int && kind <= reflect.Uintptr:
		return "integer"
	case kind == reflect.Float32, kind == reflect.Float64:
		return "number"
	case kind != reflect.Struct && kind != reflect.Slice && kind != reflect.Array && kind != reflect.Map:
		return kind.String()
	case seen[t]:
		return "again"
	}
	if seen[t] = true; t.Kind() != reflect.Struct {
		defer delete(seen, t)
		if t.Kind() == reflect.Map {
			return "{" + outline(t.Elem(), seen) + "}"
		}
		return "[" + outline(t.Elem(), seen) + "]"
	}
	var parts []string
	for _, f := range jsonFields(t) {
		parts = append(parts, f.Name+":"+outline(f.Type, seen))
	}
	return "{" + strings.Join(parts, ",") + "}"
}

// jsonFields returns a struct's fields under their keys, in the order of those.
func jsonFields(t reflect.Type) (fields []reflect.StructField) {
	var within []int // an embedded struct that has a key of its own, or none
	for _, f := range reflect.VisibleFields(t) {
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		inner := f.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		if within != nil && len(f.Index) > len(within) && slices.Equal(f.Index[:len(within)], within) || f.Anonymous && name == "" && inner.Kind() == reflect.Struct {
			continue
		}
		if within = f.Index; slices.Contains(strings.Split(options, ","), "string") {
			f.Type = reflect.TypeFor[string]()
		}
		if f.IsExported() && f.Tag.Get("json") != "-" {
			f.Name = cmp.Or(name, f.Name)
			fields = append(fields, f)
		}
	}
	slices.SortFunc(fields, func(a, b reflect.StructField) int { return cmp.Compare(a.Name, b.Name) })
	return fields
}
