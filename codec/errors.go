package codec

import (
	"cmp"
	standard "encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"

	json "github.com/goccy/go-json"
)

// maxPath is how many steps of a field's path an error shows.
const maxPath = 32

const timeForm = "a date must be a valid RFC 3339 time with its zone, such as 2006-01-02T15:04:05Z"

func notUTF8(data []byte) error {
	at := 0
	for {
		r, size := utf8.DecodeRune(data[at:])
		if r == utf8.RuneError && size <= 1 {
			return fmt.Errorf("the JSON is not UTF-8 at byte %d", at)
		}
		at += size
	}
}

func withoutValues(err error, into reflect.Type) error {
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return misfit(e.Value, e.Field, e.Type, into)
	}
	if e, ok := errors.AsType[*standard.UnmarshalTypeError](err); ok {
		return misfit(e.Value, e.Field, e.Type, into)
	}
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("malformed JSON at byte %d", e.Offset)
	}
	if _, ok := errors.AsType[*json.InvalidUnmarshalError](err); ok {
		return err
	}
	return &refusal{err}
}

func misfit(value, path string, want, into reflect.Type) error {
	kind, _, _ := strings.Cut(value, " ") // for a number, the digits follow
	why := fmt.Sprintf("a JSON %s does not fit %s", kind, want)
	if want == reflect.TypeFor[time.Time]() {
		why = timeForm
	}
	if path == "" {
		return errors.New(why)
	}
	steps, more := strings.SplitN(path, ".", maxPath+1), ""
	if len(steps) > maxPath {
		path, more = strings.Join(steps[:maxPath], "."), "…"
	}
	return fmt.Errorf("field %q: %s", withoutKeys(path, into)+more, why)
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
	if e, ok := errors.AsType[*time.ParseError](r.cause); ok && e.Layout == time.RFC3339 {
		return timeForm
	} else if ok {
		return fmt.Sprintf("a date or time must be valid, and have the form %s", e.Layout)
	}
	return fmt.Sprintf("a value has the wrong form for its type (%T)", r.cause)
}
func (r *refusal) Unwrap() error { return r.cause }
