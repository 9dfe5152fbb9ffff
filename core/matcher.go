package core

import "github.com/patchbay-go/patchbay/internal/pattern"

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

// Best returns the value of the most specific pattern that fits the request. A
// body that a host would refuse is matched by its topic alone.
func (m *Matcher[T]) Best(req *Request) (value T, ok bool) {
	anyKey := func(T) *pattern.Shape { return nil }
	match, err := m.index.Best(req.Topic, req.Body, anyKey)
	if err != nil {
		match, _ = m.index.Best(req.Topic, nil, anyKey) // an empty body is never refused
	}
	return match.Value, match.Pattern != nil
}
