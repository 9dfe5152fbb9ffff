package settings

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"

	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
)

// Plain returns what config points at as maps, lists and scalars, written as
// in a file. Secrets are masked, and zero values left out.
func Plain(config any) any { return plain(reflect.ValueOf(config)) }

func plain(v reflect.Value) any {
	object := map[string]any{}
	switch formOf(v.Type()) {
	case formPointer, formAny:
		if v.IsNil() {
			return nil
		}
		return plain(v.Elem())
	case formStruct:
		if sections, ok := v.Interface().(Sections); ok {
			return plain(reflect.ValueOf(sections.Targets))
		}
		for _, f := range fieldsOf(v.Type()) {
			if value := f.in(v); !value.IsZero() {
				object[f.key] = f.plain(value)
			}
		}
		return object
	case formMap:
		for key, value := range v.Seq2() {
			object[fmt.Sprint(plain(key))] = plain(value)
		}
		return object
	case formList:
		list := make([]any, v.Len())
		for i := range list {
			list[i] = plain(v.Index(i))
		}
		return list
	case formJSON:
		return viaJSON(v.Interface())
	case formCode:
		return nil
	}
	return plainScalar(v)
}

// plain also masks a field tagged mask:"url", which may lack the scheme that urlSecret looks for.
func (f field) plain(v reflect.Value) any {
	if f.Tag.Get("mask") == "url" {
		return connect.Mask(v.String())
	}
	return plain(v)
}

func plainScalar(v reflect.Value) any {
	copied := reflect.New(v.Type())
	copied.Elem().Set(v)
	switch value := copied.Interface().(type) {
	case encoding.TextMarshaler:
		text, _ := value.MarshalText() // what cannot be written shows as empty
		return string(text)
	case fmt.Stringer:
		if v.Type() == sizeType {
			return exactSize(v.Int())
		}
		if form := formOf(v.Type()); form == formDuration || form == formParsed {
			return value.String()
		}
	}
	if v.Kind() == reflect.String {
		return urlSecret.ReplaceAllString(v.String(), "${1}****@")
	}
	return v.Interface()
}

// urlSecret finds credentials in URLs.
var urlSecret = regexp.MustCompile(`(://)[^\s,]*@`)

// exactSize writes a size with a unit only where that loses nothing.
func exactSize(n int64) any {
	var back core.Size
	if text := core.Size(n).String(); back.UnmarshalText([]byte(text)) == nil && int64(back) == n {
		return text
	}
	return n
}

func viaJSON(value any) (generic any) {
	if data, err := json.Marshal(value); err == nil {
		_ = json.Unmarshal(data, &generic) // it has just been encoded
	}
	return generic
}
