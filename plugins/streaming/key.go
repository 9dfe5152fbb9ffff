package streaming

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/health"
)

func checkOrderBy(orderBy string) error {
	from, name, _ := strings.Cut(orderBy, ":")
	if orderBy == "" || orderBy == "subject" || (from == "header" || from == "field") && name != "" {
		return nil
	}
	return errors.New("order_by must be subject, field:NAME or header:NAME")
}

// checkKeyField refuses a key field that messages of a type cannot have.
func checkKeyField(orderBy string, typed reflect.Type) error {
	name, isField := strings.CutPrefix(orderBy, "field:")
	if fields, known := jsonFields(typed); isField && known && !slices.Contains(fields, name) {
		return fmt.Errorf("order_by names the field %q, and %s has only [%s]", name, typed, strings.Join(fields, ", "))
	}
	return nil
}

// jsonFields lists the top-level fields of a type's JSON, if the type decides them.
func jsonFields(t reflect.Type) (names []string, known bool) {
	for t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == nil || t == reflect.TypeFor[core.Raw]() || t.Kind() == reflect.Map || t.Kind() == reflect.Interface {
		return nil, false
	}
	if p := reflect.PointerTo(t); p.Implements(reflect.TypeFor[json.Marshaler]()) || p.Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return nil, false
	}
	if t.Kind() != reflect.Struct {
		return nil, true
	}
	var nested []int // the index of an embedded struct that has a name of its own
	for _, f := range reflect.VisibleFields(t) {
		tag := f.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		if nested != nil && len(f.Index) > len(nested) && slices.Equal(f.Index[:len(nested)], nested) || f.Anonymous && name == "" {
			continue
		}
		if nested = f.Index; f.IsExported() && tag != "-" {
			names = append(names, cmp.Or(name, f.Name))
		}
	}
	return names, true
}

// keyReader returns what reads a message's key, or nil without OrderBy. Messages that lack it share the empty key.
func keyReader(orderBy string, typed reflect.Type, status *health.Status) func(*format.Original) string {
	switch from, name, _ := strings.Cut(orderBy, ":"); from {
	case "subject":
		return func(m *format.Original) string { return m.Subject }
	case "header":
		return func(m *format.Original) string { return m.Header.Get(name) }
	case "field":
		// Without a type, only the messages can show that the name is misspelt.
		var proven atomic.Bool
		_, known := jsonFields(typed)
		proven.Store(known)
		return func(m *format.Original) string {
			key, found := fieldKey(m.Data, name)
			switch {
			case proven.Load():
			case found:
				proven.Store(true)
				status.Set(health.Key, nil)
			default:
				status.Set(health.Key, core.ErrInvalid.Withf("order_by names the field %q, which no message has had", name))
			}
			return key
		}
	}
	return nil
}

// fieldKey returns a top-level field as text.
func fieldKey(data []byte, name string) (text string, found bool) {
	var fields map[string]json.RawMessage
	if codec.Unmarshal(data, &fields) != nil || fields[name] == nil {
		return "", false
	}
	if codec.Unmarshal(fields[name], &text) != nil {
		return string(fields[name]), true
	}
	return text, true
}
