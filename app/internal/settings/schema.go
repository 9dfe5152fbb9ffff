package settings

import (
	"reflect"
	"slices"

	"github.com/invopop/jsonschema"
)

// variable matches a value that the environment fills in.
const variable = `\$\{`

// Schema returns a JSON Schema for files that decode into what config points at.
func Schema(config any) *jsonschema.Schema {
	s := schemaOf(reflect.ValueOf(config), nil)
	s.Version = jsonschema.Version
	return s
}

func schemaOf(v reflect.Value, outer []reflect.Type) *jsonschema.Schema {
	t := v.Type()
	if slices.Contains(outer, t) {
		return &jsonschema.Schema{}
	}
	outer = append(outer, t)
	// Any key may be left empty, and any scalar may come from a variable.
	either := func(s *jsonschema.Schema, types ...string) *jsonschema.Schema {
		s.Extras = map[string]any{"type": append(types, "null")}
		return s
	}
	switch form := formOf(t); form {
	case formPointer:
		return schemaOf(target(v), outer)
	case formStruct:
		return either(objectSchema(v, outer), "object")
	case formMap:
		return either(&jsonschema.Schema{AdditionalProperties: schemaOf(reflect.Zero(t.Elem()), outer)}, "object")
	case formList:
		return either(&jsonschema.Schema{Items: schemaOf(reflect.Zero(t.Elem()), outer)}, "array")
	case formBool, formInteger, formNumber:
		return either(&jsonschema.Schema{Pattern: variable}, string(form), "string")
	case formDuration:
		return either(&jsonschema.Schema{Pattern: `^[-+]?(0|([\d.]+(ns|us|µs|ms|s|m|h))+)$|` + variable, Minimum: "0", Maximum: "0"}, "string", "integer")
	case formText, formParsed:
		return either(&jsonschema.Schema{}, "string", "number", "boolean")
	}
	return &jsonschema.Schema{}
}

func objectSchema(v reflect.Value, outer []reflect.Type) *jsonschema.Schema {
	s := &jsonschema.Schema{Properties: jsonschema.NewProperties(), AdditionalProperties: jsonschema.FalseSchema}
	if sections, ok := v.Interface().(Sections); ok {
		for _, key := range sections.keys() {
			section := schemaOf(reflect.ValueOf(sections.Targets[key]), nil)
			section.Extras, section.Pattern = map[string]any{"type": []string{"object", "null", "boolean", "string"}}, `^(on|off|yes|no|true|false)$|`+variable
			s.Properties.Set(key, section)
		}
		return s
	}
	for _, f := range fieldsOf(v.Type()) {
		property := schemaOf(f.in(v), outer)
		property.Description = f.Tag.Get("doc")
		if text := f.defaultIn(v); text != "" {
			// A default such as "all CPUs" is prose, not a value.
			if value := reflect.New(deref(f.Type)).Elem(); new(File).set(value, text) == nil && f.Type != pathType {
				property.Default = plain(value)
			} else {
				property.Description += " Default: " + text + "."
			}
		}
		s.Properties.Set(f.key, property)
	}
	return s
}
