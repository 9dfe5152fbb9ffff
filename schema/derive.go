package schema

import (
	"encoding"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/invopop/jsonschema"

	"github.com/patchbay-go/patchbay/core"
)

// For returns the schema of what encoding/json reads into t and writes from it.
// A nil t allows any value.
//
// Objects allow unknown keys. A field is required unless it is a pointer or has
// omitempty or omitzero. Pointers, slices and maps may be null. A type that
// encodes itself is a string if it does so as text, and otherwise any value.
// Types that contain themselves go under "definitions"; all others are inline.
//
// A doc tag is a field's description. The jsonschema tag and the JSONSchema and
// JSONSchemaExtend methods of github.com/invopop/jsonschema add constraints, as
// in `jsonschema:"minimum=1,required"`.
func For(t reflect.Type) (s Schema, err error) {
	if t == nil || t == reflect.TypeFor[core.Raw]() {
		return Schema{}, nil
	}
	defer func() {
		// The library panics on a type that JSON cannot hold.
		if cause := recover(); cause != nil {
			s, err = nil, fmt.Errorf("no JSON Schema for %s: %v", t, cause)
		}
	}()
	d := deriver{open: map[reflect.Type]bool{}, names: map[reflect.Type]string{}, definitions: map[string]*jsonschema.Schema{}}
	root := d.reflect(t, nil)
	if name, ok := strings.CutPrefix(root.Ref, definitionsAt); ok && d.definitions[name] != nil {
		root = new(*d.definitions[name]) // draft-07 ignores whatever stands beside a reference
	}
	d.markNullable(root, t)
	for _, s := range d.nullable {
		allowNull(s)
	}
	if len(d.definitions) > 0 {
		root.Extras = withExtra(root.Extras, "definitions", d.definitions)
	}
	text, err := json.Marshal(root)
	if err != nil {
		return nil, fmt.Errorf("no JSON Schema for %s: %w", t, err)
	}
	if string(text) == "true" {
		return Schema{}, nil
	}
	return Parse(text)
}

const definitionsAt = "#/definitions/"

// deriver corrects the library where it departs from encoding/json.
type deriver struct {
	open        map[reflect.Type]bool   // being described
	names       map[reflect.Type]string // of those that contain themselves
	definitions map[string]*jsonschema.Schema
	nullable    []*jsonschema.Schema // marked last, since tags apply only to a single type
}

// holder stands in for a struct, so that the library sees only the fields that encoding/json does.
type holder struct{}

func (d *deriver) reflect(t reflect.Type, fields []reflect.StructField) *jsonschema.Schema {
	s := (&jsonschema.Reflector{
		Anonymous: true, DoNotReference: true, AllowAdditionalProperties: true, Mapper: d.describe,
		AdditionalFields: func(reflect.Type) []reflect.StructField { return fields },
	}).ReflectFromType(t)
	s.Version, s.Definitions = "", nil
	return s
}

// describe returns nil for what the library gets right.
func (d *deriver) describe(t reflect.Type) *jsonschema.Schema {
	if custom, ok := reflect.New(t).Interface().(interface{ JSONSchema() *jsonschema.Schema }); ok {
		return new(*custom.JSONSchema())
	}
	if t == reflect.TypeFor[holder]() || t == reflect.TypeFor[time.Time]() || t.Kind() == reflect.Interface {
		return nil
	}
	if d.open[t] && d.names[t] == "" {
		d.names[t] = notInName.ReplaceAllString(t.Name(), "_") + "_" + strconv.Itoa(len(d.names)+1)
	}
	if d.names[t] == "" {
		d.open[t] = t.Name() != ""
		s := d.shape(t)
		delete(d.open, t)
		if extender, ok := reflect.New(t).Interface().(interface{ JSONSchemaExtend(*jsonschema.Schema) }); ok {
			extender.JSONSchemaExtend(s)
		}
		if d.names[t] == "" {
			return s
		}
		d.definitions[d.names[t]] = s
	}
	return &jsonschema.Schema{Ref: definitionsAt + d.names[t]}
}

var notInName = regexp.MustCompile(`\W+`)

func (d *deriver) shape(t reflect.Type) *jsonschema.Schema {
	reads, writes := has[encoding.TextUnmarshaler](t), has[encoding.TextMarshaler](t)
	switch {
	case has[json.Marshaler](t) || has[json.Unmarshaler](t) || reads != writes && t.Kind() != reflect.String:
		return &jsonschema.Schema{}
	case reads:
		return &jsonschema.Schema{Type: "string"}
	case t == reflect.TypeFor[json.Number]():
		return &jsonschema.Schema{Type: "number"}
	}
	switch t.Kind() {
	case reflect.Struct:
		return d.object(t)
	case reflect.Map:
		return &jsonschema.Schema{Type: "object", AdditionalProperties: d.element(t)}
	case reflect.Array:
		return &jsonschema.Schema{Type: "array", Items: d.element(t), MinItems: new(uint64(t.Len())), MaxItems: new(uint64(t.Len()))}
	case reflect.Slice:
		if e := t.Elem(); e.Kind() == reflect.Uint8 && !has[json.Marshaler](e) && !has[encoding.TextMarshaler](e) {
			return &jsonschema.Schema{Type: "string", ContentEncoding: "base64"}
		}
		return &jsonschema.Schema{Type: "array", Items: d.element(t)}
	case reflect.Int, reflect.Int64:
		return &jsonschema.Schema{Type: "integer"}
	case reflect.Int8, reflect.Int16, reflect.Int32:
		return integer(-1<<(t.Bits()-1), 1<<(t.Bits()-1)-1)
	case reflect.Uint8, reflect.Uint16, reflect.Uint32:
		return integer(0, math.MaxUint32>>(32-t.Bits()))
	case reflect.Uint, reflect.Uint64, reflect.Uintptr:
		return &jsonschema.Schema{Type: "integer", Minimum: "0"}
	case reflect.Float32, reflect.Float64:
		return &jsonschema.Schema{Type: "number"}
	case reflect.Bool:
		return &jsonschema.Schema{Type: "boolean"}
	case reflect.String:
		return &jsonschema.Schema{Type: "string"}
	}
	panic("unsupported type " + t.String())
}

func has[I any](t reflect.Type) bool { return reflect.PointerTo(t).Implements(reflect.TypeFor[I]()) }

func integer(least, most int64) *jsonschema.Schema {
	return &jsonschema.Schema{Type: "integer", Minimum: json.Number(fmt.Sprint(least)), Maximum: json.Number(fmt.Sprint(most))}
}

func (d *deriver) element(t reflect.Type) *jsonschema.Schema {
	s := d.reflect(t.Elem(), nil)
	d.markNullable(s, t.Elem())
	return s
}

func (d *deriver) markNullable(s *jsonschema.Schema, t reflect.Type) {
	if k := t.Kind(); k == reflect.Pointer || k == reflect.Slice || k == reflect.Map {
		d.nullable = append(d.nullable, s)
	}
}

func (d *deriver) object(t reflect.Type) *jsonschema.Schema {
	fields := jsonFields(t)
	declared := make([]reflect.StructField, len(fields))
	for i, f := range fields {
		declared[i] = f.StructField
		declared[i].Anonymous, declared[i].PkgPath = false, ""
	}
	s := d.reflect(reflect.TypeFor[holder](), declared)
	for _, f := range fields {
		property, ok := s.Properties.Get(f.key)
		if !ok {
			continue // hidden by its jsonschema tag
		}
		if property.Description == "" {
			property.Description = f.Tag.Get("doc")
		}
		if tagHas(f.Tag.Get("jsonschema"), "required") {
			continue
		}
		d.markNullable(property, f.Type)
		if f.optional {
			s.Required = slices.DeleteFunc(s.Required, func(key string) bool { return key == f.key })
		}
	}
	return s
}

func allowNull(s *jsonschema.Schema) {
	null := &jsonschema.Schema{Type: "null"}
	switch {
	case s.Ref != "":
		s.AnyOf, s.Ref = []*jsonschema.Schema{{Ref: s.Ref}, null}, ""
	case s.Type != "":
		s.Extras, s.Type = withExtra(s.Extras, "type", []string{s.Type, "null"}), ""
	case len(s.AnyOf) > 0:
		s.AnyOf = append(slices.Clip(s.AnyOf), null)
	case len(s.OneOf) > 0 && s.OneOf[len(s.OneOf)-1].Type != "null":
		s.OneOf = append(slices.Clip(s.OneOf), null)
	}
	if len(s.Enum) > 0 {
		s.Enum = append(slices.Clip(s.Enum), nil)
	}
}

// withExtra copies, since a type's JSONSchema method may share its map.
func withExtra(extras map[string]any, key string, value any) map[string]any {
	with := map[string]any{key: value}
	maps.Copy(with, extras)
	return with
}
