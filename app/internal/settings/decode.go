package settings

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

func (f *File) decode(n *yaml.Node, v reflect.Value, path string) {
	f.visit(n, func(n *yaml.Node) {
		if f.lines[path] == 0 && path != "" {
			f.lines[path] = n.Line
		}
		form := formOf(v.Type())
		if isNull(n) {
			// A key with nothing after it turns an optional section on.
			if form == formPointer && n.Value == "" && formOf(v.Type().Elem()) == formStruct {
				own(v)
			}
			return
		}
		switch form {
		case formPointer:
			f.decode(n, own(v), path)
		case formStruct:
			f.decodeStruct(n, v, path)
		case formMap:
			f.decodeMap(n, v, path)
		case formList:
			f.decodeList(n, v, path)
		case formAny:
			if value := f.untyped(n, path); value != nil {
				v.Set(reflect.ValueOf(value))
			}
		case formJSON:
			f.decodeJSON(n, v, path)
		default:
			f.decodeScalar(n, v, path)
		}
	})
}

// own points v at a copy of what it pointed at, and returns the copy.
func own(v reflect.Value) reflect.Value {
	fresh := reflect.New(v.Type().Elem())
	if !v.IsNil() {
		fresh.Elem().Set(v.Elem())
	}
	v.Set(fresh)
	return fresh.Elem()
}

func (f *File) decodeStruct(n *yaml.Node, v reflect.Value, path string) {
	noun, keys := "key", []string(nil)
	var target func(i int) reflect.Value
	if v.Type() == sectionsType {
		sections := v.Interface().(Sections)
		noun, keys = sections.Noun, sections.keys()
		target = func(i int) reflect.Value { return reflect.ValueOf(sections.Targets[keys[i]]).Elem() }
	} else {
		fields := fieldsOf(v.Type())
		for _, field := range fields {
			keys = append(keys, field.key)
		}
		target = func(i int) reflect.Value { return writable(v, fields[i].Index) }
	}
	afterSecret := false
	for _, p := range f.pairs(n, path) {
		// The last cases are a value that YAML took for a key, and it may be a secret.
		switch i, cut := slices.Index(keys, p.key.Value), strings.IndexAny(p.key.Value, ":="); {
		case i >= 0:
			f.lines[join(path, keys[i])] = p.key.Line
			if v.Type() != sectionsType || !f.decodeSwitch(p.value, join(path, keys[i])) {
				f.decode(p.value, target(i), join(path, keys[i]))
			}
			afterSecret = target(i).Type() == secretType
		case afterSecret && n.Style&yaml.FlowStyle != 0 && isNull(p.value):
			f.failf(p.key, path, "what follows a secret is not a %s: put a value that holds a comma in quotes", noun)
		case cut >= 0:
			f.failf(p.key, path, "unknown %s %.60q: write a colon and a space after a %[1]s, and quotes around a value that holds a comma",
				noun, p.key.Value[:cut+1]+"…")
		default:
			f.failf(p.key, path, "%v", Unknown(noun, p.key.Value, keys))
		}
	}
}

// decodeSwitch reads a section that is only a word, such as off. It reports whether n is one.
func (f *File) decodeSwitch(n *yaml.Node, path string) bool {
	if n = unalias(n); n.Kind != yaml.ScalarNode || isNull(n) {
		return false
	}
	text, ok := f.text(n, path)
	if on, known := booleans[strings.ToLower(text)]; known {
		f.off[path] = !on
	} else if ok {
		f.failf(n, path, "expected keys and values, on or off, found another single value")
	}
	return true
}

func writable(v reflect.Value, index []int) reflect.Value {
	for _, i := range index {
		if v.Kind() == reflect.Pointer {
			v = own(v)
		}
		v = v.Field(i)
	}
	return v
}

func (f *File) decodeMap(n *yaml.Node, v reflect.Value, path string) {
	v.Set(reflect.MakeMap(v.Type()))
	for _, p := range f.pairs(n, path) {
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		if err := f.set(key, p.key.Value); err != nil {
			f.failf(p.key, path, "%v", err)
			continue
		}
		f.lines[join(path, p.key.Value)] = p.key.Line
		f.decode(p.value, value, join(path, p.key.Value))
		v.SetMapIndex(key, value)
	}
}

func (f *File) decodeList(n *yaml.Node, v reflect.Value, path string) {
	if !f.is(n, path, yaml.SequenceNode) {
		return
	}
	if v.Kind() == reflect.Slice {
		v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
	} else if v.Len() != len(n.Content) {
		f.failf(n, path, "expected %d items, found %d", v.Len(), len(n.Content))
		return
	}
	for i, item := range n.Content {
		f.decode(item, v.Index(i), index(path, i))
	}
}

func (f *File) decodeJSON(n *yaml.Node, v reflect.Value, path string) {
	before := len(f.problems)
	data, err := json.Marshal(f.untyped(n, path))
	if len(f.problems) > before {
		return
	}
	if v.SetZero(); err == nil {
		err = v.Addr().Interface().(json.Unmarshaler).UnmarshalJSON(data)
	}
	if err != nil {
		f.failf(n, path, "%v", err)
	}
}
