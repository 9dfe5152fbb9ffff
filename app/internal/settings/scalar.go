package settings

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

func (f *File) decodeScalar(n *yaml.Node, v reflect.Value, path string) {
	text, ok := f.text(n, path)
	if !ok {
		return
	}
	switch err := f.set(v, text); {
	case err == nil:
	case text == n.Value:
		f.failf(n, path, "%v", err)
	default: // the variable's value may be a secret, so err must not be shown
		f.failf(n, path, "what %s expands to is not a valid %s", n.Value, typeName(v.Type()))
	}
}

var booleans = map[string]bool{
	"true": true, "yes": true, "on": true, "1": true,
	"false": false, "no": false, "off": false, "0": false,
}

// set reads text as v's type says, however YAML would read it: 007 and no stay text in a text field.
func (f *File) set(v reflect.Value, text string) error {
	not := func(what string) error { return fmt.Errorf("%.60q is not %s", text, what) }
	switch formOf(v.Type()) {
	case formText:
		if v.Type() == pathType {
			return f.setPath(v, text)
		}
		v.SetString(text)
	case formParsed:
		if v.Type() == timeType {
			for _, layout := range []string{time.DateOnly, time.RFC3339} {
				if t, err := time.Parse(layout, text); err == nil {
					v.Set(reflect.ValueOf(t))
					return nil
				}
			}
			return not("a date as year-month-day, such as 2026-03-31, or a time with its zone, such as 2026-03-31T12:00:00Z")
		}
		v.SetZero()
		return v.Addr().Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(text))
	case formDuration:
		d, err := time.ParseDuration(text)
		if err != nil {
			return not("a duration, such as 500ms, 30s or 24h")
		}
		v.SetInt(int64(d))
	case formBool:
		b, ok := booleans[strings.ToLower(text)]
		if !ok {
			return not("true or false")
		}
		v.SetBool(b)
	case formNumber:
		x, err := strconv.ParseFloat(text, v.Type().Bits())
		if err != nil || math.IsNaN(x) || math.IsInf(x, 0) {
			return not("a number")
		}
		v.SetFloat(x)
	case formInteger:
		if err := setInteger(v, text); errors.Is(err, strconv.ErrRange) || err != nil && strings.HasPrefix(text, "-") && v.CanUint() {
			return not("in the range of " + v.Kind().String())
		} else if err != nil {
			return not("a whole number")
		}
	default:
		return fmt.Errorf("a %s can be set only in code", v.Type())
	}
	return nil
}

func setInteger(v reflect.Value, text string) error {
	if whole, fraction, _ := strings.Cut(text, "."); strings.Trim(fraction, "0") == "" {
		text = whole // generators write 1000.0
	}
	if v.CanUint() {
		n, err := strconv.ParseUint(text, 10, v.Type().Bits())
		v.SetUint(n)
		return err
	}
	n, err := strconv.ParseInt(text, 10, v.Type().Bits())
	v.SetInt(n)
	return err
}

func (f *File) setPath(v reflect.Value, path string) error {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return err
		}
		path = filepath.Join(home, rest)
	} else if path != "" && !filepath.IsAbs(path) {
		path = filepath.Join(f.dir, path)
	}
	v.SetString(path)
	return nil
}

// literal returns a boolean or a number. What only YAML takes for a number, such as 007, stays text.
func (f *File) literal(n *yaml.Node, path string) any {
	if n.ShortTag() != "!!bool" && !json.Valid([]byte(n.Value)) {
		return n.Value
	}
	var value any
	if n.Decode(&value) != nil {
		f.failf(n, path, "the value does not fit its YAML tag")
	}
	return value
}
