package pattern

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"
)

var errOtherTopic = errors.New(`field "topic" differs from the subject`)

// Match is the outcome of a lookup.
type Match[T any] struct {
	Pattern  *Pattern // nil when nothing fits
	Value    T
	HasTopic bool // the message names its topic
	// Prefix, if not 0, is how many bytes decided: any message that starts with them has this outcome.
	Prefix int
}

// Best returns the most specific pattern that fits the message.
//
// It refuses a message that a decoder could read differently: one that gives
// an asked key two values, or whose winner depends on a key's letter case.
// shapeOf tells which keys the winner's decoder reads. What follows the asked
// keys is left to that decoder, unless it could change one of them.
func (x *Index[T]) Best(topic string, body []byte, shapeOf func(T) *Shape) (Match[T], error) {
	s := search[T]{}
	err := x.search(&s, topic, body)
	if err == nil && s.skipped && (s.exact == nil || x.reads(shapeOf(s.exact.value), topic)) {
		s = search[T]{thorough: true}
		err = x.search(&s, topic, body)
	}
	if err != nil || s.exact == nil {
		return Match[T]{}, err
	}
	if p := s.exact.pattern; s.loose != nil && Compare(s.loose.pattern, p) < 0 && !strings.EqualFold(s.loose.pattern.text, p.text) {
		return Match[T]{}, fmt.Errorf("a key of the message differs only in letter case from one of the pattern %s", s.loose.pattern)
	}
	return Match[T]{s.exact.pattern, s.exact.value, s.hasTopic, s.prefix()}, nil
}

// All appends the value of every pattern that fits the message.
func (x *Index[T]) All(dst []T, topic string, body []byte) (values []T, hasTopic bool, err error) {
	s := search[T]{thorough: true, collect: true, all: dst}
	err = x.search(&s, topic, body)
	return s.all, s.hasTopic, err
}

func (x *Index[T]) reads(shape *Shape, topic string) bool {
	if shape.HasTopic() {
		return true
	}
	return x.topics[topic].asks(shape) ||
		slices.ContainsFunc(x.wild, func(t *table[T]) bool { return Covers(t.topic, topic) && t.asks(shape) })
}

func (t *table[T]) asks(shape *Shape) bool {
	return t != nil && t.initials&shape.initials != 0 &&
		slices.ContainsFunc(shape.keys, func(k string) bool { return t.keys[k] != nil })
}

type search[T any] struct {
	thorough, collect bool

	exact, loose      *item[T] // loose fits only if letter case is ignored
	all               []T
	hasTopic, skipped bool
	toEnd             bool // a table needed the whole message
	read              int
}

func (s *search[T]) prefix() int {
	if s.toEnd {
		return 0
	}
	return s.read
}

// found is a field of the message that a pattern asks about.
type found struct {
	edge
	spellings uint64
}

func (x *Index[T]) search(s *search[T], topic string, body []byte) error {
	if t := x.topics[topic]; t != nil {
		if err := s.table(t, topic, body); err != nil {
			return err
		}
	}
	for _, t := range x.wild {
		if t.topic != topic && Covers(t.topic, topic) {
			if err := s.table(t, topic, body); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *search[T]) table(t *table[T], topic string, body []byte) error {
	var room [8]found
	var scratch [32]byte
	fields, settled, done := room[:0], 0, false
	m := members{data: body}
	for !done && m.next() {
		name := unquote(m.key)
		folded := name
		if !isFolded(name) {
			folded = view(appendFolded(scratch[:0], name))
		}
		if folded == TopicKey {
			if valueOf(m.value) != (Value{String, topic}) {
				return errOtherTopic
			}
			s.hasTopic = s.hasTopic || name == TopicKey
		} else if k := t.key(folded); k != nil {
			e := edge{k, valueOf(m.value)}
			i, repeated := position(fields, k)
			if !repeated {
				fields = slices.Insert(fields, i, found{edge: e})
			} else if fields[i].value != e.value {
				return fmt.Errorf("field %q is given twice with different values", k.spellings[0])
			}
			if bit := k.bit(name); fields[i].spellings&bit != bit {
				if fields[i].spellings |= bit; bits.OnesCount64(fields[i].spellings) == len(k.spellings) {
					settled++
				}
			}
		}
		done = !s.thorough && s.hasTopic && settled == len(t.keys) && m.pos < len(body)
	}
	// The byte after a number is what ends it.
	s.skipped, s.toEnd, s.read = s.skipped || done, s.toEnd || !done, max(s.read, m.pos+1)
	if m.err == nil {
		s.walk(&t.root, fields, 0)
	}
	return m.err
}

func (t *table[T]) key(folded string) *key {
	if t.initials&initial(folded) == 0 {
		return nil
	}
	return t.keys[folded]
}

func position(fields []found, k *key) (int, bool) {
	return slices.BinarySearchFunc(fields, k, func(f found, k *key) int {
		return strings.Compare(f.key.folded, k.folded)
	})
}

func (s *search[T]) walk(n *node[T], fields []found, from int) {
	for _, it := range n.items {
		s.consider(it, fields)
	}
	for i := from; i < len(fields) && len(n.next) > 0; i++ {
		if child := n.next[fields[i].edge]; child != nil {
			s.walk(child, fields, i+1)
		}
	}
}

func (s *search[T]) consider(it *item[T], fields []found) {
	best := &s.exact
	for n, k := range it.keys {
		f := &it.pattern.Fields[n]
		i, ok := position(fields, k)
		if !ok || f.re != nil && !f.accepts(fields[i].value) {
			return
		}
		if fields[i].spellings&k.bit(f.Key) == 0 {
			best = &s.loose
		}
	}
	if s.collect && best == &s.exact {
		s.all = append(s.all, it.value)
	}
	if *best == nil || Compare(it.pattern, (*best).pattern) < 0 {
		*best = it
	}
}
