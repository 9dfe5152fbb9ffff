package validate

import (
	"encoding/json"
	"fmt"
	"math/rand"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core/driver"
)

// maker makes schemas and messages from few parts, so that many messages fit and many just fail to.
type maker struct{ *rand.Rand }

func (m maker) pick(choices ...string) string { return choices[m.Intn(len(choices))] }

func (m maker) several(most int, one func() string) string {
	parts := make([]string, m.Intn(most+1))
	for i := range parts {
		parts[i] = one()
	}
	return strings.Join(parts, m.pick(",", ",", " ,\n"))
}

func (m maker) number() string {
	return m.pick("0", "-0", "1", "2", "-1", "1.0", "0.1", "1e0", "2.5", "1E+2", "9007199254740992", "9007199254740993", "0.10000000000000000001", "1e-99")
}

func (m maker) scalar() string {
	return m.pick(m.number(), m.number(), "null", "true", "false", `""`, `"a"`, `"t"`, `"\u0061"`, `"é"`, `"a@b.c"`, `"\ud83d\ude00"`, `"\ud800"`, `"a longer text, \"quoted\""`)
}

func (m maker) key() string {
	return m.pick(`"a"`, `"a"`, `"b"`, `"b"`, `"k"`, `"c"`, `"cmd"`, `"topic"`, `"A"`, `"\u0062"`, `"\u212a"`, `"<"`, `""`)
}

func (m maker) value(depth int) string {
	switch n := m.Intn(4); {
	case depth > 0 && n < 2:
		return "{" + m.several(3, func() string { return m.key() + m.pick(":", ":", " : ") + m.value(depth-1) }) + "}"
	case depth > 0 && n == 2:
		return "[" + m.several(3, func() string { return m.value(depth - 1) }) + "]"
	}
	return m.scalar()
}

// message is sometimes damaged.
func (m maker) message() []byte {
	text := m.value(3)
	if at := m.Intn(len(text)); m.Intn(4) == 0 {
		text = text[:at] + m.pick("", ",", "}", "]", `"`, `\`, "0", ".", "e999", "-", ":", "\n", "\x00", "\xff", " ") + text[at+m.Intn(2):]
	}
	return []byte(text)
}

func (m maker) schema(depth int) string {
	if depth == 0 || m.Intn(8) == 0 {
		return m.pick("true", "{}", "{}", "false", `{"$ref":"#"}`, `{"anyOf":[{"$ref":"#"},{"type":"null"}]}`, `{"type":"integer"}`, `{"type":"string"}`)
	}
	inner := func() string { return m.schema(depth - 1) }
	properties := func() string { return fmt.Sprintf(`"properties":{%s:%s,%s:%s}`, m.key(), inner(), m.key(), inner()) }
	keywords := []func() string{
		properties, properties, properties,
		func() string {
			return `"type":` + m.pick(`"object"`, `["array","null"]`, `"integer"`, `["number","string"]`, `["object","boolean"]`)
		},
		func() string { return `"required":[` + m.key() + `]` },
		func() string { return m.pick(`"additionalProperties":`, `"items":`) + inner() },
		func() string { return m.pick(`"additionalProperties":`, `"items":`) + inner() },
		func() string {
			return m.pick(`"minimum":`, `"maximum":`, `"exclusiveMinimum":`, `"exclusiveMaximum":`) + m.number()
		},
		func() string {
			return m.pick(`"minimum":`, `"maximum":`, `"exclusiveMinimum":`, `"exclusiveMaximum":`) + m.number()
		},
		func() string {
			return m.pick(`"minLength":`, `"maxLength":`, `"minItems":`, `"maxItems":`) + m.pick("1", "2")
		},
		func() string { return m.pick(`"enum":[`+m.value(1)+","+m.scalar()+"]", `"const":`+m.scalar()) },
		func() string {
			return m.pick(`"pattern":"^a"`, `"format":"email"`, `"format":"regex"`, `"description":"x"`)
		},
		func() string {
			return m.pick(`"uniqueItems":true`, `"multipleOf":2`, `"maxProperties":1`, `"not":`+inner(), `"oneOf":[`+inner()+","+inner()+"]",
				`"anyOf":[`+inner()+`,{"type":"null"}]`, `"patternProperties":{"^a":`+inner()+"}", `"prefixItems":[`+inner()+"]", `"unevaluatedProperties":false`)
		},
	}
	return "{" + m.several(3, func() string { return keywords[m.Intn(len(keywords))]() }) + "}"
}

func TestTheScreenAgreesWithTheLibrary(t *testing.T) {
	t.Parallel()
	m := maker{rand.New(rand.NewSource(1))}
	_, patternKeys, err := driver.ParsePattern("topic:t,cmd:x")
	require.NoError(t, err)
	var fitting, passed, refused int
	for range 1500 {
		draft := m.pick("", "", `"$schema":"http://json-schema.org/draft-07/schema#",`)
		text := `{` + draft + `"title":"x",` + strings.TrimPrefix(m.schema(3), "{")
		c, err := compileText([]byte(strings.Replace(text, `"x",}`, `"x"}`, 1)))
		if err != nil || c.screen == nil {
			continue
		}
		fields := c.fieldsOf(patternKeys)
		for range 60 {
			message := m.message()
			problems, passes := c.explain(message, fields, "t"), c.screen.Passes(message, fields.undeclared, "t")
			if passes && len(problems) > 0 {
				require.Failf(t, "the screen passes a bad message", "%s\n%q\n%v", text, message, problems)
			} else if len(problems) > 0 {
				refused++
			} else if fitting++; passes {
				passed++
			}
		}
	}
	assert.Greater(t, min(fitting, refused), 10_000)
	assert.Greater(t, passed, fitting*97/100, "it should be in doubt only rarely")
}

func TestTheScreenKeepsTheLimits(t *testing.T) {
	t.Parallel()
	c, err := compileText([]byte(`{"additionalProperties":{"uniqueItems":true}}`))
	require.NoError(t, err)
	nested := func(depth int) string {
		return `{"a":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + "}"
	}
	var keys strings.Builder
	for i := range 100 {
		fmt.Fprintf(&keys, `"%d":0,`, i)
	}
	for message, fits := range map[string]bool{
		nested(MaxDepth): true, nested(MaxDepth + 1): false, `{"a":1e401}`: false, `{"a":` + strings.Repeat("1", MaxDigits+1) + `}`: false,
		"{" + keys.String() + `"x":0}`: true, "{" + keys.String() + `"\u0037":0}`: false, `{"a":[1,1.0]}`: false, ``: false, `{} {}`: false,
	} {
		assert.Equal(t, fits, c.screen.Passes([]byte(message), nil, ""), "%.40s", message)
	}
}

type invoice struct {
	Customer string `json:"customer" jsonschema:"minLength=1"`
	Lines    []struct {
		SKU      string  `json:"sku"`
		Quantity int     `json:"quantity" jsonschema:"minimum=1"`
		Price    float64 `json:"price"`
		Gift     *bool   `json:"gift"`
	} `json:"lines"`
	Replaces *invoice `json:"replaces"`
}

func invoiceOf(t testing.TB, lines int) (*checker, []byte) {
	c, err := derive(reflect.TypeFor[invoice]())
	require.NoError(t, err)
	line := `{"sku":"article-1234","quantity":3,"price":19.99,"gift":null}`
	message := []byte(`{"cmd":"add","customer":"Müller","lines":[` + strings.Repeat(line+",", lines-1) + line + `],"replaces":{"customer":"a","lines":null}}`)
	require.True(t, json.Valid(message))
	return c, message
}

func TestAValidMessageIsNotDecoded(t *testing.T) {
	c, message := invoiceOf(t, 100)
	fields := patternFields{undeclared: []string{"topic", "cmd"}}
	var problems []Problem
	assert.Zero(t, testing.AllocsPerRun(20, func() { problems = c.check(message, fields, "t") }))
	assert.Empty(t, problems)
}

func BenchmarkCheck(b *testing.B) {
	for _, lines := range []int{1, 16, 1100} {
		c, message := invoiceOf(b, lines)
		for _, way := range []struct {
			name string
			run  func()
		}{
			{"screen", func() { c.check(message, patternFields{}, "") }},
			{"library", func() { c.explain(message, patternFields{}, "") }},
			{"decoding", func() { _ = codec.Unmarshal(message, new(invoice)) }},
		} {
			b.Run(fmt.Sprintf("%dB/%s", len(message), way.name), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					way.run()
				}
			})
		}
	}
}
