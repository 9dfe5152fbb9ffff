package pattern

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/patchbay-go/patchbay/wildcard"
)

// Overlay returns the message that is the act pattern p laid over payload, with
// p's fields first. It does not read a payload whose shape cannot hold any of p's keys.
func (p *Pattern) Overlay(payload []byte, shape *Shape) ([]byte, error) {
	body := append(make([]byte, 0, len(p.opening)+len(payload)+1), p.opening...)
	if len(payload) > 2 && payload[0] == '{' && !p.touches(shape) {
		return append(body, payload[1:]...), nil
	}
	if string(payload) == "null" {
		payload = nil
	}
	m := members{data: payload}
	for m.next() {
		key := unquote(m.key)
		if f := p.field(key); f != nil {
			got := valueOf(m.value)
			if got != f.Value && !got.empty() {
				return nil, fmt.Errorf("field %q has one value in the pattern and another in the payload", f.Key)
			}
			if got != f.Value || key == f.Key {
				continue
			}
		} else if strings.EqualFold(key, TopicKey) && valueOf(m.value).empty() {
			continue // the receiver fills it in
		}
		body = append(append(body, payload[m.start:m.pos]...), ',')
	}
	return append(bytes.TrimSuffix(body, []byte(",")), '}'), m.err
}

// Opens reports whether a message starts with p's fields, as Overlay writes them.
func (p *Pattern) Opens(body []byte) bool {
	n := len(p.opening) - 1
	return len(p.Fields) == 0 || bytes.HasPrefix(body, p.opening[:n]) && (at(body, n) == ',' || at(body, n) == '}')
}

// FillTopic returns a valid message with its topic named, for a handler that reads it there.
func FillTopic(body []byte, topic string, has TopicField) []byte {
	if has == EmptyTopic {
		body, _ = Literal(topic).Overlay(body, nil) // the matcher has read it
	}
	rest := body[min(skipSpace(body, 0)+1, len(body)):]
	filled := make([]byte, 0, len(`{"topic":"",`)+len(topic)+len(rest))
	filled = appendQuoted(append(filled, `{"topic":`...), topic)
	if at(rest, skipSpace(rest, 0)) != '"' {
		return append(filled, '}')
	}
	return append(append(filled, ','), rest...)
}

func (p *Pattern) field(key string) *Field {
	for i := range p.Fields {
		if f := &p.Fields[i]; strings.EqualFold(key, f.Key) {
			return f
		}
	}
	return nil
}

func (p *Pattern) touches(shape *Shape) bool {
	for i := range p.Fields {
		if shape.has(p.Fields[i].folded) {
			return true
		}
	}
	return shape.has(TopicKey)
}

// Spares reports whether p names none of a payload's keys.
func (p *Pattern) Spares(payload map[string]any) bool {
	for key := range payload {
		if p.field(key) != nil || strings.EqualFold(key, TopicKey) {
			return false
		}
	}
	return true
}

// TopicOf returns the topic that a message names.
func TopicOf(body []byte) (string, error) {
	var topic Value
	m := members{data: body}
	for topic.Kind == Other && m.next() {
		if unquote(m.key) == TopicKey {
			topic = valueOf(m.value)
		}
	}
	if m.err != nil {
		return "", m.err
	}
	if topic.Kind != String {
		return "", errors.New(`with no pattern, the payload needs a "topic" that is text`)
	}
	wild, err := CheckTopic(topic.Text)
	if wild {
		err = errWildcard
	}
	return strings.Clone(topic.Text), err
}

// FieldOf returns the value of a message's field as text. A key in another letter case counts too.
func FieldOf(body []byte, key string) (text string, ok bool) {
	for m := (members{data: body}); m.next(); {
		if strings.EqualFold(unquote(m.key), key) {
			v := valueOf(m.value)
			return v.Text, v.Kind != Other && v.Text != ""
		}
	}
	return "", false
}

// Act returns the act pattern that has a topic and p's literal fields.
func (p *Pattern) Act(topic string) (*Pattern, error) {
	act := &Pattern{Topic: topic, Fields: slices.DeleteFunc(slices.Clone(p.Fields), func(f Field) bool { return f.re != nil })}
	if err := act.finish(); err != nil || !act.Wild {
		return act, err
	}
	return nil, errWildcard
}

// Literal returns the act pattern that holds only a topic.
func Literal(topic string) *Pattern {
	return &Pattern{Topic: topic, text: TopicKey + ":" + spell(Value{String, topic}), opening: []byte("{")}
}

// Misfit says why p does not fit a message, or returns "".
func (p *Pattern) Misfit(topic string, body []byte) string {
	if !wildcard.Covers(p.Topic, topic) {
		return "its topic differs"
	}
	values := map[string]Value{}
	for m := (members{data: body}); m.next(); {
		values[unquote(m.key)] = valueOf(m.value)
	}
	for _, f := range p.Fields {
		if v, ok := values[f.Key]; !ok {
			return fmt.Sprintf("the message has no %q", f.Key)
		} else if !f.accepts(v) {
			return fmt.Sprintf("%q is not %s", f.Key, spell(f.Value))
		}
	}
	return ""
}
