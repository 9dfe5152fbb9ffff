package codec

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"

	json "github.com/goccy/go-json"
)

func withoutValues(err error, into reflect.Type) error {
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		// Value is a kind, but for numbers the digits follow it.
		kind, _, _ := strings.Cut(e.Value, " ")
		if e.Field == "" {
			return fmt.Errorf("a JSON %s does not fit %s", kind, e.Type)
		}
		return fmt.Errorf("field %q: a JSON %s does not fit %s", withoutKeys(e.Field, into), kind, e.Type)
	}
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("malformed JSON at byte %d", e.Offset)
	}
	if _, ok := errors.AsType[*json.InvalidUnmarshalError](err); ok {
		return err
	}
	return &refusal{err}
}

// withoutKeys ends a path in t with "*" where it enters a map, whose keys are data.
func withoutKeys(path string, t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return withoutKeys(path, t.Elem())
	case reflect.Slice, reflect.Array:
		index, _, _ := strings.Cut(path, ".")
		return below(index, path, t.Elem())
	case reflect.Struct:
		for _, f := range reflect.VisibleFields(t) {
			tag, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			if name := cmp.Or(tag, f.Name) + "."; len(name) <= len(path)+1 && strings.EqualFold(name, (path + ".")[:len(name)]) {
				return below(path[:len(name)-1], path, f.Type)
			}
		}
	}
	return "*"
}

func below(head, path string, t reflect.Type) string {
	if head == path {
		return path
	}
	return head + "." + withoutKeys(path[len(head)+1:], t)
}

// refusal hides the text of a custom unmarshaler's error, which tends to quote its input.
type refusal struct{ cause error }

func (r *refusal) Error() string {
	return fmt.Sprintf("a value has the wrong form for its type (%T)", r.cause)
}
func (r *refusal) Unwrap() error { return r.cause }
