// Package codec is the JSON encoding of every Patchbay message. It reads and
// writes what encoding/json does, and is the one place that names the library.
package codec

import (
	"errors"
	"fmt"
	"strings"

	json "github.com/goccy/go-json"
)

// Marshal returns v as JSON.
func Marshal(v any) ([]byte, error) {
	return json.Marshal(v)
}

// Unmarshal reads data into v, and keeps no reference to data. Its errors name
// the field or the position at fault, never the value, so they are safe to log.
func Unmarshal(data []byte, v any) error {
	if err := json.Unmarshal(data, v); err != nil {
		return withoutValues(err)
	}
	return nil
}

func withoutValues(err error) error {
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		// Value is a kind, but for numbers the digits follow it.
		kind, _, _ := strings.Cut(e.Value, " ")
		if e.Field == "" {
			return fmt.Errorf("a JSON %s does not fit %s", kind, e.Type)
		}
		return fmt.Errorf("field %q: a JSON %s does not fit %s", e.Field, kind, e.Type)
	}
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("malformed JSON at byte %d", e.Offset)
	}
	if _, ok := errors.AsType[*json.InvalidUnmarshalError](err); ok {
		return err
	}
	return &refusal{err}
}

// refusal hides the text of a custom unmarshaler's error, which tends to quote its input.
type refusal struct{ cause error }

func (r *refusal) Error() string {
	return fmt.Sprintf("a value has the wrong form for its type (%T)", r.cause)
}
func (r *refusal) Unwrap() error { return r.cause }
