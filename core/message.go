package core

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/internal/pattern"
)

// maxParsed bounds the cache of act patterns, which may hold changing values.
const maxParsed = 4096

type parsedPatterns struct {
	mu     sync.RWMutex
	byText map[string]*pattern.Pattern
}

func (c *parsedPatterns) get(text string) (*pattern.Pattern, error) {
	c.mu.RLock()
	p := c.byText[text]
	c.mu.RUnlock()
	if p != nil {
		return p, nil
	}
	p, err := pattern.ParseAct(text)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byText == nil || len(c.byText) == maxParsed {
		c.byText = map[string]*pattern.Pattern{}
	}
	c.byText[text] = p
	return p, nil
}

// message fills req with a pattern laid over a payload.
func (h *Host) message(req *Request, text string, in any) *Error {
	if strings.TrimSpace(text) == "" {
		return compose(req, nil, in, nil)
	}
	p, err := h.parsed.get(text)
	if err != nil {
		return refuse(ErrInvalid, "%w", err)
	}
	return compose(req, p, in, pattern.ShapeOf(reflect.TypeOf(in)))
}

func compose(req *Request, p *pattern.Pattern, in any, shape *pattern.Shape) *Error {
	payload, buffer, err := payloadOf(in)
	defer buffer.Release()
	if err == nil && p == nil {
		var topic string
		topic, err = pattern.TopicOf(payload)
		p = pattern.Literal(topic)
	}
	if err == nil {
		if fields, ok := in.(map[string]any); ok && p.Spares(fields) {
			shape = pattern.NoKeys
		}
		req.Topic, req.Pattern = p.Topic, p.String()
		req.Body, err = p.Overlay(payload, shape)
	}
	if err != nil {
		return refuse(ErrInvalid, "%w", err)
	}
	return nil
}

func payloadOf(in any) ([]byte, *codec.Buffer, error) {
	switch in := in.(type) {
	case Raw:
		return in, nil, nil // Overlay checks it
	case json.RawMessage:
		return in, nil, nil
	case []byte:
		return in, nil, nil
	}
	buffer, err := codec.Encode(in)
	if err != nil {
		return nil, nil, fmt.Errorf("the payload cannot be encoded: %w", err)
	}
	return buffer.Bytes(), buffer, nil
}

// nameTopic puts the topic into a plain client's message, for a handler that may read it there.
func nameTopic(req *Request) {
	if body, err := pattern.Literal(req.Topic).Overlay(req.Body, nil); err == nil {
		req.Body = body
	}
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

// Field is one pair of a pattern. Value is nil if it is a regular expression.
type Field struct {
	Key    string
	Value  json.RawMessage
	Regexp string
}
