package validate

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/validate/internal/screen"
	"github.com/patchbay-go/patchbay/schema"
)

// checker is one compiled schema.
type checker struct {
	compiled *jsonschema.Schema
	text     string
	screen   *screen.Screen // nil if it cannot help
}

func compileText(text []byte) (*checker, error) {
	s, err := schema.Parse(text)
	if err != nil {
		return nil, err
	}
	return compile(s)
}

type noLoader struct{}

func (noLoader) Load(string) (any, error) {
	return nil, errors.New("a schema can refer only to its own parts")
}

func compile(s schema.Schema) (*checker, error) {
	const location = "patchbay:///schema"
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.AssertFormat()
	for _, format := range formats {
		compiler.RegisterFormat(format)
	}
	compiler.UseLoader(noLoader{})
	if err := compiler.AddResource(location, map[string]any(s)); err != nil {
		return nil, err
	}
	compiled, err := compiler.Compile(location)
	if err != nil {
		return nil, fmt.Errorf("not a usable JSON Schema: %w", err)
	}
	text, err := json.Marshal(s)
	c := &checker{compiled: compiled, text: string(text)}
	// What a dynamic reference means depends on the whole schema, so no part can be judged alone.
	if !strings.Contains(c.text, `"$dynamicRef"`) && !strings.Contains(c.text, `"$recursiveRef"`) {
		c.screen = screen.New(compiled, MaxDepth, func(part *jsonschema.Schema, value []byte) bool {
			return len((&checker{compiled: part}).explain(value, patternFields{}, "")) == 0
		})
	}
	return c, err
}

// patternFields is what a schema has to know of the fields that a route's pattern adds to its messages.
type patternFields struct {
	// undeclared are those that the schema does not mention. They are hidden
	// from it, or one that forbids unknown keys would refuse every message.
	undeclared []string
	// needsTopic is set if it requires a topic, which senders leave to the subject.
	needsTopic bool
}

func (c *checker) fieldsOf(fields []driver.Field) (p patternFields) {
	parts := expand(nil, c.compiled)
	for _, f := range fields {
		required := slices.ContainsFunc(parts, func(s *jsonschema.Schema) bool { return slices.Contains(s.Required, f.Key) })
		if !required && !slices.ContainsFunc(parts, func(s *jsonschema.Schema) bool { return s.Properties[f.Key] != nil }) {
			p.undeclared = append(p.undeclared, f.Key)
		}
		p.needsTopic = p.needsTopic || required && f.Key == "topic"
	}
	return p
}

func (p patternFields) adjust(message map[string]any, topic string) {
	for _, key := range p.undeclared {
		if key != "topic" || message[key] == topic { // any other topic is the payload's own data
			delete(message, key)
		}
	}
	if _, has := message["topic"]; !has && p.needsTopic {
		message["topic"] = topic
	}
}

func (c *checker) check(body []byte, fields patternFields, topic string) []Problem {
	if c.screen.Passes(body, fields.undeclared, topic) {
		return nil
	}
	return c.explain(body, fields, topic)
}

// explain is the full check, by the schema library. It takes many times as long as the screen.
func (c *checker) explain(body []byte, fields patternFields, topic string) []Problem {
	value, problems := decode(body)
	if len(problems) > 0 {
		return problems
	}
	if object, ok := value.(map[string]any); ok {
		fields.adjust(object, topic)
	}
	problems = miscased(problems, expand(nil, c.compiled), value, nil)
	if failure, failed := errors.AsType[*jsonschema.ValidationError](c.compiled.Validate(value)); failed {
		problems = flatten(problems, failure)
	}
	return problems
}

// expand adds schemas, and every schema that they apply to the same value.
func expand(into []*jsonschema.Schema, schemas ...*jsonschema.Schema) []*jsonschema.Schema {
	for _, s := range schemas {
		if s == nil || slices.Contains(into, s) {
			continue
		}
		into = expand(append(into, s), s.Ref, s.RecursiveRef, s.Not, s.If, s.Then, s.Else)
		into = expand(expand(expand(into, s.AllOf...), s.AnyOf...), s.OneOf...)
		if s.DynamicRef != nil {
			into = expand(into, s.DynamicRef.Ref)
		}
		for _, dependent := range s.DependentSchemas {
			into = expand(into, dependent)
		}
		for _, dependency := range s.Dependencies {
			dependent, _ := dependency.(*jsonschema.Schema)
			into = expand(into, dependent)
		}
	}
	return into
}

// miscased finds keys such as "AMOUNT" where the schema has "amount". The schema
// would let their values through unchecked, yet Go reads them into that field.
func miscased(problems []Problem, parts []*jsonschema.Schema, value any, path []string) []Problem {
	if len(parts) == 0 {
		return problems
	}
	switch value := value.(type) {
	case map[string]any:
		for key, child := range value {
			at := append(path, key) //nolint:gocritic // read before the next key reuses it
			if meant := spelling(parts, key); meant != key {
				problems = append(problems, Problem{fieldName(at), "must be spelled " + strconv.Quote(meant)})
			} else if isContainer(child) {
				problems = miscased(problems, propertySchemas(parts, key), child, at)
			}
		}
	case []any:
		for i, child := range value {
			if isContainer(child) {
				problems = miscased(problems, itemSchemas(parts, i), child, append(path, strconv.Itoa(i)))
			}
		}
	}
	return problems
}

func isContainer(value any) bool {
	switch value.(type) {
	case map[string]any, []any:
		return true
	}
	return false
}

func spelling(parts []*jsonschema.Schema, key string) string {
	if slices.ContainsFunc(parts, func(s *jsonschema.Schema) bool { return s.Properties[key] != nil }) {
		return key
	}
	for _, s := range parts {
		for name := range s.Properties {
			if strings.EqualFold(name, key) {
				return name
			}
		}
	}
	return key
}

func propertySchemas(parts []*jsonschema.Schema, key string) (found []*jsonschema.Schema) {
	for _, s := range parts {
		found = expand(found, s.Properties[key])
		for pattern, fitting := range s.PatternProperties {
			if pattern.MatchString(key) {
				found = expand(found, fitting)
			}
		}
		if s.Properties[key] == nil {
			additional, _ := s.AdditionalProperties.(*jsonschema.Schema)
			found = expand(found, additional, s.UnevaluatedProperties)
		}
	}
	return found
}

func itemSchemas(parts []*jsonschema.Schema, i int) (found []*jsonschema.Schema) {
	for _, s := range parts {
		each, _ := s.Items.(*jsonschema.Schema)
		additional, _ := s.AdditionalItems.(*jsonschema.Schema)
		found = expand(found, each, additional, s.Items2020, s.Contains, s.UnevaluatedItems)
		tuple, _ := s.Items.([]*jsonschema.Schema)
		for _, leading := range [][]*jsonschema.Schema{tuple, s.PrefixItems} {
			if i < len(leading) {
				found = expand(found, leading[i])
			}
		}
	}
	return found
}
