package gateway

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/auth"
	"github.com/patchbay-go/patchbay/schema"
)

func badField(name, why string) error {
	return core.ErrInvalid.Withf("field %.64q %s", name, why)
}

// payload joins a request's claims, path values, query and body in one object. The
// host then lays the pattern over it, and refuses what contradicts that.
func (x *exchange) payload(typeOf func(name string) schema.Schema) (core.Raw, error) {
	rt := x.rt
	if len(rt.bound) == 0 && len(x.query) == 0 && rt.takesCmd() {
		return x.body, nil
	}
	var members map[string]json.RawMessage
	if len(x.body) > 0 && codec.Unmarshal(x.body, &members) != nil {
		return nil, core.ErrInvalid.Withf("the body is not a JSON object")
	}

	o := object{rt: rt, text: make([]byte, 0, len(x.body)+len(x.r.URL.RawQuery)+64), inURL: map[string][]byte{}}
	for _, name := range rt.bound {
		if claim, ok := x.claims[name]; ok {
			o.addClaim(name, claim, typeOf(name))
		} else {
			o.addTexts(name, typeOf(name), x.r.PathValue(name))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(x.query)) {
		o.addTexts(name, typeOf(name), x.query[name]...)
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		o.add(name, members[name])
	}
	if len(o.text) == 0 {
		return nil, o.err
	}
	o.text[0] = '{'
	return append(o.text, '}'), o.err
}

// object is a payload in the making.
type object struct {
	rt      *route
	text    []byte            // each member after a comma
	inURL   map[string][]byte // by folded key; claims count too
	claimed []string          // folded keys
	err     error
}

// addClaim gives a single value the type of its field, since issuers often write numbers as text.
func (o *object) addClaim(name string, value []byte, s schema.Schema) {
	if text, ok := scalarText(value); ok && s.Type() != "" {
		var err error
		if value, err = typed(s, []string{text}); err != nil {
			o.err = auth.ErrDenied.Withf("the token's claim for field %q %w", name, err)
		}
	}
	if key := driver.FoldKey(name); o.add(name, value) {
		o.inURL[key], o.claimed = value, append(o.claimed, key)
	}
}

func (o *object) addTexts(name string, s schema.Schema, texts ...string) {
	switch value, err := typed(s, texts); {
	case o.err != nil:
	case !utf8.ValidString(name):
		o.err = core.ErrInvalid.Withf("a field's name is not UTF-8")
	case err != nil:
		o.err = badField(name, err.Error())
	case o.add(name, value):
		o.inURL[driver.FoldKey(name)] = value
	}
}

func (o *object) add(name string, value []byte) (added bool) {
	key := driver.FoldKey(name)
	earlier, repeated := o.inURL[key]
	switch {
	case o.err != nil:
	case key == "cmd" && !o.rt.takesCmd():
		o.err = badField(name, "is not allowed here")
	case !repeated:
		o.text = append(append(append(append(o.text, ','), quote(name)...), ':'), value...)
		return true
	case agrees(earlier, value):
	case slices.Contains(o.claimed, key):
		o.err = errNotTheClaim(name)
	default:
		o.err = badField(name, "is given twice with different values")
	}
	return false
}

// agrees also accepts an empty value, which is what a client's struct sends for a field that the path fills.
func agrees(earlier, later []byte) bool {
	var a, b any
	if json.Unmarshal(earlier, &a) != nil || json.Unmarshal(later, &b) != nil {
		return bytes.Equal(earlier, later)
	}
	if b == nil || reflect.ValueOf(b).IsZero() {
		return true
	}
	// Large integers can round to one float.
	return reflect.DeepEqual(a, b) && (bytes.Equal(earlier, later) || !isInteger(earlier) || !isInteger(later))
}

func isInteger(value []byte) bool {
	return len(bytes.TrimLeft(value, "-0123456789")) == 0
}

func quote(text string) []byte {
	data, _ := json.Marshal(text) // text always encodes
	return data
}

// typed returns the JSON for a path or query value. With no known type it is text.
func typed(s schema.Schema, texts []string) ([]byte, error) {
	if kind := s.Type(); kind != "array" && len(texts) == 1 {
		return scalar(kind, texts[0])
	} else if kind != "array" && kind != "" {
		return nil, fmt.Errorf("is given %d times, and takes one value", len(texts))
	}
	items := make([][]byte, len(texts))
	for i, text := range texts {
		var err error
		if items[i], err = scalar(s.Items().Type(), text); err != nil {
			return nil, err
		}
	}
	return slices.Concat([]byte("["), bytes.Join(items, []byte(",")), []byte("]")), nil
}

func scalar(kind, text string) ([]byte, error) {
	var must string
	switch startsWith := func(chars string) bool {
		return text != "" && strings.Contains(chars, text[:1]) && json.Valid([]byte(text))
	}; {
	case !utf8.ValidString(text):
		must = "UTF-8"
	case kind == "integer":
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return strconv.AppendInt(nil, n, 10), nil
		}
		if n, err := strconv.ParseUint(text, 10, 64); err == nil {
			return strconv.AppendUint(nil, n, 10), nil
		}
		must = "an integer"
	case kind == "boolean":
		if b, err := strconv.ParseBool(text); err == nil {
			return strconv.AppendBool(nil, b), nil
		}
		must = "true or false"
	case kind == "number" && startsWith("-0123456789"), kind == "object" && startsWith("{"), kind == "array" && startsWith("["):
		return []byte(text), nil
	case kind == "number", kind == "object", kind == "array":
		must = "a JSON " + kind
	default:
		return quote(text), nil
	}
	return nil, fmt.Errorf("must be %s", must)
}
