package settings

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"

	"github.com/patchbay-go/patchbay/core"
)

var (
	durationType = reflect.TypeFor[time.Duration]()
	timeType     = reflect.TypeFor[time.Time]()
	sizeType     = reflect.TypeFor[core.Size]()
	pathType     = reflect.TypeFor[core.Path]()
	secretType   = reflect.TypeFor[core.Secret]()
	sectionsType = reflect.TypeFor[Sections]()
)

// form is how a type is written in a file. Its text names it for people.
type form string

const (
	formText     form = "text"
	formBool     form = "boolean"
	formInteger  form = "integer"
	formNumber   form = "number"
	formDuration form = "duration"
	formParsed   form = "value" // has UnmarshalText
	formJSON     form = "JSON"  // has UnmarshalJSON
	formAny      form = "any"
	formList     form = "list"
	formMap      form = "map"
	formStruct   form = "section"
	formPointer  form = "pointer"
	formCode     form = "" // cannot be written
)

func formOf(t reflect.Type) form {
	switch zero, pointer := reflect.Zero(t), reflect.PointerTo(t); {
	case t == durationType:
		return formDuration
	case pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		return formParsed
	case pointer.Implements(reflect.TypeFor[json.Unmarshaler]()):
		return formJSON
	case zero.CanInt(), zero.CanUint():
		return formInteger
	case zero.CanFloat():
		return formNumber
	case t.Kind() == reflect.Interface && t.NumMethod() == 0:
		return formAny
	}
	return formsByKind[t.Kind()]
}

var formsByKind = map[reflect.Kind]form{
	reflect.String: formText, reflect.Bool: formBool, reflect.Slice: formList, reflect.Array: formList,
	reflect.Map: formMap, reflect.Struct: formStruct, reflect.Pointer: formPointer,
}

func deref(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// field is a struct field that a file can set.
type field struct {
	reflect.StructField
	key     string
	restart bool
}

// fieldsOf lists a struct's keys, with those of embedded structs in their place.
func fieldsOf(t reflect.Type, outer ...reflect.Type) (fields []field) {
	if slices.Contains(outer, t) {
		return nil
	}
	for sf := range t.Fields() {
		key, _, _ := strings.Cut(sf.Tag.Get("json"), ",")
		restart := sf.Tag.Get("reload") == "restart"
		switch {
		case key == "-", formOf(deref(sf.Type)) == formCode:
		case sf.Anonymous && key == "" && formOf(deref(sf.Type)) == formStruct && (sf.IsExported() || sf.Type.Kind() == reflect.Struct):
			for _, inner := range fieldsOf(deref(sf.Type), append(outer, t)...) {
				inner.Index, inner.restart = slices.Concat(sf.Index, inner.Index), inner.restart || restart
				fields = append(fields, inner)
			}
		case sf.IsExported():
			fields = append(fields, field{sf, cmp.Or(key, strings.ToLower(sf.Name)), restart})
		}
	}
	all := slices.Clone(fields)
	return slices.DeleteFunc(fields, func(f field) bool {
		return slices.ContainsFunc(all, func(other field) bool { return other.key == f.key && len(other.Index) < len(f.Index) })
	})
}

// in returns the field's value in a struct, or its zero value behind a nil embedded pointer.
func (f field) in(v reflect.Value) reflect.Value {
	if value, err := v.FieldByIndexErr(f.Index); err == nil {
		return value
	}
	return reflect.Zero(f.Type)
}

// Unknown says that name is none of the valid ones, and which is nearest.
func Unknown(noun, name string, valid []string) error {
	name = name[:min(len(name), 100)]
	if len(valid) == 0 {
		return fmt.Errorf("unknown %s %q; there are none", noun, name)
	}
	distance := func(to string) int {
		d := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(to))
		if len(name) > 2 && (strings.Contains(to, name) || strings.Contains(name, to)) {
			return min(d, 2)
		}
		return d
	}
	nearest := slices.MinFunc(valid, func(a, b string) int { return distance(a) - distance(b) })
	if distance(nearest) <= max(2, len(name)/3) {
		return fmt.Errorf("unknown %s %q; did you mean %q?", noun, name, nearest)
	}
	return fmt.Errorf("unknown %s %q; the nearest is %q, of %s", noun, name, nearest, strings.Join(valid, ", "))
}
