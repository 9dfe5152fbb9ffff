// Package codec is the JSON encoding of every Patchbay message. It reads and
// writes what encoding/json does, except that it refuses text that is not UTF-8.
// It is the one place that names the library.
package codec

import (
	standard "encoding/json"
	"errors"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"

	json "github.com/goccy/go-json"
)

// Marshal returns v as JSON.
func Marshal(v any) ([]byte, error) {
	return json.Marshal(v)
}

// Unmarshal reads data into v, and keeps no reference to data. Its errors name
// the field or the position at fault, never a value or a map's key, so they are safe to log.
func Unmarshal(data []byte, v any) error {
	if !utf8.Valid(data) {
		return notUTF8(data)
	}
	err := json.Unmarshal(data, v)
	if err != nil && roundsToFloat32(err) {
		err = standard.Unmarshal(data, v)
	}
	if err != nil {
		return withoutValues(err, reflect.TypeOf(v))
	}
	return nil
}

// roundsToFloat32 reports whether the library has refused a number that fits a float32. It compares before
// it rounds, and so refuses the very text that it writes for math.MaxFloat32.
func roundsToFloat32(err error) bool {
	e, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok || e.Type == nil || e.Type.Kind() != reflect.Float32 {
		return false
	}
	_, err = strconv.ParseFloat(strings.TrimPrefix(e.Value, "number "), 32)
	return err == nil
}
