// Package codec is the JSON encoding of every Patchbay message. It reads and
// writes what encoding/json does, and is the one place that names the library.
package codec

import (
	"reflect"

	json "github.com/goccy/go-json"
)

// Marshal returns v as JSON.
func Marshal(v any) ([]byte, error) {
	return json.Marshal(v)
}

// Unmarshal reads data into v, and keeps no reference to data. Its errors name
// the field or the position at fault, never a value or a map's key, so they are safe to log.
func Unmarshal(data []byte, v any) error {
	if err := json.Unmarshal(data, v); err != nil {
		return withoutValues(err, reflect.TypeOf(v))
	}
	return nil
}
