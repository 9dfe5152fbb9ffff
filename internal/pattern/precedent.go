package pattern

import (
	"bytes"
	"slices"

	"github.com/patchbay-go/patchbay/wildcard"
)

const (
	// maxRechecked is the largest message that a Precedent reads to its end. For a larger
	// one the reading is all the cost of a lookup, and a miss would double it.
	maxRechecked = 512
	maxAskedKeys = 64
)

// Precedent is the part of a query that decided its match. While the
// index stays as it is, every query that it fits has the same match.
type Precedent struct {
	query Query
	// absent, unless nil, has the keys that the rest of a message must not have.
	absent *Shape
}

// Precedent returns what decided a match of Best, and false if that is not worth keeping.
func (x *Index[T]) Precedent(q Query, match Match[T]) (p Precedent, ok bool) {
	if match.Pattern == nil || q.Below != nil || match.Prefix > len(q.Body) || match.Whole && len(q.Body) > maxRechecked {
		return p, false
	}
	if match.Whole {
		tables, asked := make([]*table[T], 0, 4), 0
		for _, group := range [][]*table[T]{x.wild, {x.topics[q.Topic]}} {
			for _, t := range group {
				if t != nil && wildcard.Covers(t.topic, q.Topic) {
					tables, asked = append(tables, t), asked+len(t.keys)
				}
			}
		}
		if asked >= maxAskedKeys {
			return p, false
		}
		p.absent = &Shape{}
		p.absent.add(TopicKey)
		for _, t := range tables {
			for key := range t.keys {
				p.absent.add(key)
			}
		}
	}
	q.Body = slices.Clone(q.Body[:match.Prefix])
	p.query = q
	return p, true
}

// Fits reports whether q has the precedent's match.
func (p *Precedent) Fits(q *Query) bool {
	known := &p.query
	return known.Topic == q.Topic && known.View == q.View && known.Named == q.Named && q.Below == nil &&
		bytes.HasPrefix(q.Body, known.Body) && (p.absent == nil || p.fitsRest(q.Body))
}

func (p *Precedent) fitsRest(body []byte) bool {
	if len(body) > maxRechecked {
		return false
	}
	var scratch [32]byte
	m := members{data: body}
	for m.next() {
		if m.pos >= len(p.query.Body) && p.absent.has(foldInto(scratch[:0], unquote(m.key))) {
			return false
		}
	}
	return m.err == nil
}
