package pattern

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// Shape is the set of top-level keys that a Go type can read or write. The nil
// Shape stands for any key.
type Shape struct {
	keys     []string
	initials uint64
}

// NoKeys is the shape of a message that is not read.
var NoKeys = &Shape{}

var (
	shapes       sync.Map
	customCodecs = []reflect.Type{
		reflect.TypeFor[json.Marshaler](), reflect.TypeFor[json.Unmarshaler](),
		reflect.TypeFor[encoding.TextMarshaler](), reflect.TypeFor[encoding.TextUnmarshaler](),
	}
)

// ShapeOf returns t's shape. It may hold keys that t lacks, never the reverse.
func ShapeOf(t reflect.Type) *Shape {
	if t == nil {
		return nil
	}
	if s, ok := shapes.Load(t); ok {
		return s.(*Shape) //nolint:errcheck // the map holds nothing else
	}
	s := &Shape{}
	if !s.collect(t, map[reflect.Type]bool{}) {
		s = nil
	}
	shapes.Store(t, s)
	return s
}

func (s *Shape) collect(t reflect.Type, seen map[reflect.Type]bool) bool {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || slices.ContainsFunc(customCodecs, reflect.PointerTo(t).Implements) {
		return false
	}
	if seen[t] {
		return true
	}
	seen[t] = true
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		s.add(Fold(name))
		s.add(Fold(f.Name))
		if f.Anonymous && !s.collect(f.Type, seen) {
			return false
		}
	}
	return true
}

func (s *Shape) add(folded string) {
	s.keys, s.initials = append(s.keys, folded), s.initials|initial(folded)
}

func (s *Shape) has(folded string) bool {
	return s == nil || s.initials&initial(folded) != 0 && slices.Contains(s.keys, folded)
}

// HasTopic reports whether the type can read a message's topic.
func (s *Shape) HasTopic() bool { return s.has(TopicKey) }

// CheckType returns an error if no message can both fit p and decode into t.
func (p *Pattern) CheckType(t reflect.Type) error {
	if t == nil || ShapeOf(t) == nil && t.Kind() != reflect.Map {
		return nil
	}
	for _, f := range p.Fields {
		value := f.Value
		if f.re != nil {
			value = Value{Kind: String}
		}
		err := json.Unmarshal([]byte("{"+quote(f.Key)+":"+value.JSON()+"}"), reflect.New(t).Interface())
		if misfit, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && (f.re == nil || misfit.Value == "string") {
			advice := "change the value or the field's type"
			if misfit.Type.Kind() == reflect.String {
				advice = "write " + f.Key + ":" + quote(value.Text)
			}
			return fmt.Errorf("field %q is a %s in the pattern and a %s in %s, so no call can match: %s", f.Key, kindNames[value.Kind], misfit.Type, t, advice)
		}
	}
	return nil
}

var kindNames = map[Kind]string{String: "string", Number: "number", Bool: "boolean"}
