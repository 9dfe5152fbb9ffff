// Package screen tells in one pass over a message's bytes that it fits a schema, without decoding it.
//
// It only ever says "fits" or "not known to". The schema library judges whatever
// it does not pass, and any part of a message whose keywords it does not know.
package screen

import (
	"encoding/json"
	"math"
	"math/big"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// types is a set of JSON types.
type types uint8

const (
	null types = 1 << iota
	boolean
	integer
	number
	text
	array
	object

	allTypes = object<<1 - 1
)

var typeNames = map[string]types{"null": null, "boolean": boolean, "integer": integer, "number": number | integer, "string": text, "array": array, "object": object}

// node is one schema.
type node struct {
	source *jsonschema.Schema
	types  types
	// refined is set if a scalar has to meet more than its type.
	refined bool
	// foreign is set if the schema has a keyword that only the library knows.
	foreign bool
	// target, if set, is the schema that this one stands for. Its own types pass without it.
	target *node

	choices      map[string]bool // enum or const, as JSON
	least, most  bound
	fewest, full int // items; 0 and MaxInt without a limit
	items        *node

	properties []*property
	byName     map[string]*property
	first      atomic.Pointer[property] // that objects have begun with lately
	required   uint64
	additional *node
}

type property struct {
	name string
	key  string // as JSON, with the colon; "" if it needs an escape
	bit  uint64
	node *node
	next atomic.Pointer[property] // that has followed it lately
}

// bound is a limit on numbers.
type bound struct {
	value float64
	// closed is set if value is exact, and is itself allowed.
	closed bool
}

// anything passes every value that is well formed, and nothing passes none.
var anything, nothing = func() (*node, *node) {
	n := &node{types: allTypes, full: math.MaxInt}
	n.items, n.additional = n, n
	return n, &node{}
}()

// annotations are the fields of a schema that assert nothing.
var annotations = []string{
	"DraftVersion", "Location", "ID", "Anchor", "Title", "Description", "Default", "Comment", "ReadOnly", "WriteOnly", "Examples", "Deprecated",
}

// handled are those that a node checks.
var handled = []string{
	"Types", "Enum", "Const", "Format", "Required", "Properties", "AdditionalProperties", "MinItems", "MaxItems", "Items", "Items2020",
	"MinLength", "MaxLength", "Pattern", "Minimum", "Maximum", "ExclusiveMinimum", "ExclusiveMaximum",
}

// hasOnly reports whether s has no assertions but the named ones. A field that a later version of the library adds counts as one.
func hasOnly(s *jsonschema.Schema, names ...string) bool {
	for field, value := range reflect.ValueOf(s).Elem().Fields() {
		if field.IsExported() && !value.IsZero() && !slices.Contains(annotations, field.Name) && !slices.Contains(names, field.Name) {
			return false
		}
	}
	return true
}

type compiler map[*jsonschema.Schema]*node

// targetOf returns the schema that s merely refers to, and whether s also allows null.
func targetOf(s *jsonschema.Schema) (target *jsonschema.Schema, also types) {
	if s.Ref != nil && hasOnly(s, "Ref") {
		return s.Ref, 0
	}
	if len(s.AnyOf) == 2 && hasOnly(s, "AnyOf") {
		if other := s.AnyOf[1]; other.Types != nil && hasOnly(other, "Types") && slices.Equal(other.Types.ToStrings(), []string{"null"}) {
			return s.AnyOf[0], null
		}
	}
	return nil, 0
}

// leadsNowhere reports whether references lead from s in a circle.
func leadsNowhere(s *jsonschema.Schema) bool {
	for range 32 {
		if s, _ = targetOf(s); s == nil {
			return false
		}
	}
	return true
}

func (c compiler) node(s *jsonschema.Schema) *node {
	switch {
	case s == nil || s.Bool != nil && *s.Bool:
		return anything
	case s.Bool != nil:
		return nothing
	case c[s] != nil:
		return c[s]
	}
	n := &node{source: s}
	c[s] = n
	_, tuple := s.Items.([]*jsonschema.Schema)
	if target, also := targetOf(s); target != nil && !leadsNowhere(s) {
		n.target, n.types = c.node(target), also
	} else if !hasOnly(s, handled...) || tuple || s.Enum != nil && s.Const != nil || !c.fill(n, s) {
		n.foreign, n.types = true, 0
	}
	return n
}

func (c compiler) fill(n *node, s *jsonschema.Schema) bool {
	if n.types = allTypes; s.Types != nil && !s.Types.IsEmpty() {
		n.types = 0
		for _, name := range s.Types.ToStrings() {
			n.types |= typeNames[name]
		}
	}
	if s.Enum != nil {
		n.choose(s.Enum.Values...)
	} else if s.Const != nil {
		n.choose(*s.Const)
	}
	n.least, n.most = tighter(s.Minimum, s.ExclusiveMinimum, 1), tighter(s.Maximum, s.ExclusiveMaximum, -1)
	n.refined = !hasOnly(s, "Types", "Required", "Properties", "AdditionalProperties", "MinItems", "MaxItems", "Items", "Items2020")

	items, _ := s.Items.(*jsonschema.Schema)
	if s.DraftVersion >= 2020 {
		items = s.Items2020
	}
	if n.items, n.full = c.node(items), math.MaxInt; s.MaxItems != nil {
		n.full = *s.MaxItems
	}
	if s.MinItems != nil {
		n.fewest = *s.MinItems
	}
	return c.fillObject(n, s)
}

// choose limits a node to some values. It leaves lists and objects to the library.
func (n *node) choose(values ...any) {
	n.choices, n.types = map[string]bool{}, n.types&^(array|object)
	for _, value := range values {
		if data, err := json.Marshal(value); err == nil {
			n.choices[string(data)] = true
		}
	}
}

// tighter returns the stricter of two limits. The side is 1 for lower ones, and -1 for upper ones.
func tighter(inclusive, exclusive *big.Rat, side int) bound {
	if exclusive != nil && (inclusive == nil || exclusive.Cmp(inclusive)*side >= 0) {
		value, _ := exclusive.Float64()
		return bound{value: value}
	} else if inclusive != nil {
		value, exact := inclusive.Float64()
		return bound{value, exact}
	}
	return bound{value: math.Inf(-side)}
}

func (c compiler) fillObject(n *node, s *jsonschema.Schema) bool {
	additional, _ := s.AdditionalProperties.(*jsonschema.Schema)
	if n.additional = c.node(additional); s.AdditionalProperties == false {
		n.additional = nothing
	}
	n.byName = map[string]*property{}
	add := func(name string, value *node) {
		p := &property{name: name, bit: 1 << len(n.properties), node: value}
		if key, _ := json.Marshal(name); string(key) == `"`+name+`"` {
			p.key = string(key) + ":"
		}
		n.properties, n.byName[name] = append(n.properties, p), p
	}
	for name, value := range s.Properties {
		add(name, c.node(value))
	}
	for _, name := range s.Required {
		if n.byName[name] == nil {
			if n.isMiscased(name) {
				return false
			}
			add(name, n.additional)
		}
		n.required |= n.byName[name].bit
	}
	return len(n.properties) <= 64
}
