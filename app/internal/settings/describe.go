package settings

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
)

// Setting describes one key.
type Setting struct {
	Key     string `json:"key"`
	Type    string `json:"type"`
	Default string `json:"default,omitempty"`
	Doc     string `json:"doc,omitempty"`
	Restart bool   `json:"restart,omitempty"`
}

// Describe lists every key of the struct that config points at, nested ones
// too. A value that it holds is that key's default.
func Describe(config any) []Setting {
	return describe(reflect.ValueOf(config), Setting{}, nil)
}

func describe(v reflect.Value, parent Setting, outer []reflect.Type) []Setting {
	list := []Setting{}
	switch t := v.Type(); formOf(t) {
	case formPointer:
		return describe(target(v), parent, outer)
	case formList:
		parent.Key += "[]"
		return describe(reflect.Zero(t.Elem()), parent, outer)
	case formMap:
		parent.Key += ".*"
		return describe(reflect.Zero(t.Elem()), parent, outer)
	case formStruct:
		if slices.Contains(outer, t) {
			break
		}
		for _, f := range fieldsOf(t) {
			s := Setting{join(parent.Key, f.key), typeName(f.Type), f.defaultIn(v), f.Tag.Get("doc"), parent.Restart || f.restart}
			list = append(append(list, s), describe(f.in(v), s, append(outer, t))...)
		}
	}
	return list
}

// target follows a pointer, to the zero value if it is nil.
func target(v reflect.Value) reflect.Value {
	if v.IsNil() {
		return reflect.Zero(v.Type().Elem())
	}
	return v.Elem()
}

func (f field) defaultIn(v reflect.Value) string {
	if value := f.in(v); !value.IsZero() && formOf(deref(f.Type)) != formStruct {
		return fmt.Sprint(f.plain(value))
	}
	return f.Tag.Get("default")
}

func typeName(t reflect.Type) string {
	t = deref(t)
	if form := formOf(t); (form == formList || form == formMap) && deref(t.Elem()).Name() != t.Name() {
		return string(form) + " of " + typeName(t.Elem())
	}
	names := map[reflect.Type]string{sizeType: "size", pathType: "path", secretType: "secret", timeType: "time"}
	return cmp.Or(names[t], string(formOf(t)))
}
