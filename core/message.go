package core

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"github.com/patchbay-go/patchbay/core/driver"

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

// compose fills req with a pattern laid over a payload.
func (h *Host) compose(req *Request, text string, in any) *Error {
	if strings.TrimSpace(text) == "" {
		return overlay(req, nil, in, nil)
	}
	p, err := h.parsed.get(text)
	if err != nil {
		return driver.Refuse(ErrInvalid, "%w", err)
	}
	return overlay(req, p, in, pattern.ShapeOf(reflect.TypeOf(in)))
}

func overlay(req *Request, p *pattern.Pattern, in any, shape *pattern.Shape) *Error {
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
		req.Topic, req.Pattern, req.act = p.Topic, p.String(), p
		req.Body, err = p.Overlay(payload, shape)
	}
	if err != nil {
		return driver.Refuse(ErrInvalid, "%w", err)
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

// named returns how many of the body's first fields are the act's pattern.
func (r *Request) named() uint8 {
	if r.act == nil {
		return 0
	}
	return uint8(len(r.act.Fields))
}

// restorePattern puts the act's pattern first again, in a body that middleware has rewritten.
// If middleware changed the pattern's own fields, the body counts as a whole message.
func (r *Request) restorePattern() {
	if r.act == nil || r.act.Opens(r.Body) {
		return
	}
	if body, err := r.act.Overlay(r.Body, nil); err == nil {
		r.Body = body
	} else {
		r.act = nil
	}
}

// message returns a pattern laid over a payload, for a lookup.
func (h *Host) message(text string, in any) (driver.Message, *Error) {
	var req Request
	err := h.compose(&req, text, in)
	return driver.Message{Topic: req.Topic, Pattern: req.Pattern, Body: req.Body, Named: req.named()}, err
}
