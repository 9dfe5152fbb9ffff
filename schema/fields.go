package schema

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
)

// field is a struct's field under its JSON key.
type field struct {
	reflect.StructField
	key      string
	rank     int // the lowest wins its key: shallow first, then tagged
	optional bool
}

// jsonFields lists the fields that encoding/json sees, embedded ones included.
func jsonFields(t reflect.Type) []field {
	all := collect(t, []reflect.Type{t}, false)
	var fields []field
	for i, f := range all {
		wins := true
		for j, rival := range all {
			wins = wins && (i == j || rival.key != f.key || rival.rank > f.rank)
		}
		if wins {
			fields = append(fields, f)
		}
	}
	return fields
}

func collect(t reflect.Type, path []reflect.Type, behindPointer bool) (fields []field) {
	for f := range t.Fields() {
		tag := f.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		inner, pointer := f.Type, f.Type.Kind() == reflect.Pointer
		if pointer {
			inner = inner.Elem()
		}
		embedded := f.Anonymous && inner.Kind() == reflect.Struct
		switch {
		case tag == "-" || !f.IsExported() && !embedded:
		case embedded && name == "":
			if !slices.Contains(path, inner) {
				fields = append(fields, collect(inner, append(slices.Clip(path), inner), behindPointer || pointer)...)
			}
		default:
			rank := 2 * len(path)
			if name == "" {
				rank++
			}
			fields = append(fields, field{f, cmp.Or(name, f.Name), rank, behindPointer || pointer})
		}
	}
	return fields
}

func tagHas(tag, option string) bool { return slices.Contains(strings.Split(tag, ","), option) }
