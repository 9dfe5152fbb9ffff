package driver

import (
	"encoding/json"

	"github.com/patchbay-go/patchbay/internal/pattern"
)

// Field is one pair of a pattern. Value is nil if it is a regular expression.
type Field struct {
	Key    string
	Value  json.RawMessage
	Regexp string
}

// ParsePattern checks a route's pattern and returns its canonical text and its
// fields, the topic first.
func ParsePattern(text string) (canonical string, fields []Field, err error) {
	p, err := pattern.Parse(text)
	if err != nil {
		return "", nil, ErrInvalid.Withf("%w", err)
	}
	fields = []Field{{Key: pattern.TopicKey, Value: json.RawMessage(pattern.Value{Kind: pattern.String, Text: p.Topic}.JSON())}}
	for _, f := range p.Fields {
		if f.Value.Kind == pattern.Regexp {
			fields = append(fields, Field{Key: f.Key, Regexp: f.Value.Text})
		} else {
			fields = append(fields, Field{Key: f.Key, Value: json.RawMessage(f.Value.JSON())})
		}
	}
	return p.String(), fields, nil
}

// FoldKey gives one spelling to keys that differ only in letter case, which a host takes for one field.
func FoldKey(key string) string { return pattern.Fold(key) }

// Matcher picks a value for a message as a host picks an action, for a plugin
// with settings per pattern. The zero value is empty. Once it is filled, Best
// is safe for concurrent use.
type Matcher[T any] struct {
	index pattern.Index[T]
	held  map[string]bool
}

// Add gives a route's pattern its value.
func (m *Matcher[T]) Add(text string, value T) error {
	p, err := pattern.Parse(text)
	if err != nil {
		return ErrInvalid.Withf("%w", err)
	}
	if m.held[p.String()] {
		return ErrInvalid.Withf("%s is given twice", p)
	}
	if m.held == nil {
		m.held = map[string]bool{}
	}
	m.held[p.String()] = true
	m.index.Add(p, value)
	return nil
}

// Best returns the value of the most specific pattern that fits a message. A
// body that a host would refuse is matched by its topic alone.
func (m *Matcher[T]) Best(topic string, body []byte) (value T, ok bool) {
	if m.held == nil {
		return value, false
	}
	match, err := m.index.Best(pattern.Query{Topic: topic, Body: body}, pattern.Everything)
	if err != nil {
		match, _ = m.index.Best(pattern.Query{Topic: topic}, pattern.Everything) // an empty body is never refused
	}
	return match.Value, match.Pattern != nil
}
