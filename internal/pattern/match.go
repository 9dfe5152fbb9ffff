package pattern

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/patchbay-go/patchbay/wildcard"
)

var errOtherTopic = errors.New(`field "topic" differs from the subject`)

// Query is a message to match.
type Query struct {
	Topic string
	Body  []byte
	// Named is how many of the body's first fields are the act's pattern. The
	// others, which are its payload, can only lead to a special case of what those reach.
	Named uint8
	// Below, if set, leaves out that pattern and all more specific ones.
	Below *Pattern
	// View is passed to the Filter.
	View uint8
}

// Filter says whether a query can reach a value, and which keys its handler reads.
type Filter[T any] func(value T, view uint8) (reachable bool, reads *Shape)

// Everything is the Filter that hides nothing, and assumes that any key is read.
func Everything[T any](T, uint8) (bool, *Shape) { return true, nil }

// TopicField says what a message holds under the key "topic".
type TopicField uint8

// What a message can hold. The answer is reliable only if the winner reads that key.
const (
	NoTopic TopicField = iota
	EmptyTopic
	HasTopic
)

// Match is the outcome of a lookup.
type Match[T any] struct {
	Pattern *Pattern // nil when nothing fits
	Value   T
	Topic   TopicField
	// Prefix is how many bytes decided. With Whole, the rest was read too, and had no key that matters.
	Prefix int
	Whole  bool
}

// Best returns the most specific pattern that fits the message.
//
// It refuses a message that a decoder could read differently: one that gives
// an asked key two values, or whose winner depends on a key's letter case. What
// follows the asked keys is left to the winner's decoder, unless it could change one of them.
func (x *Index[T]) Best(q Query, filter Filter[T]) (Match[T], error) {
	s := search[T]{Query: q, filter: filter}
	err := x.search(&s)
	if err == nil && s.base != nil && !s.exact.pattern.namesKeysOf(s.base.pattern) {
		s = search[T]{Query: q, filter: filter, within: s.base.pattern}
		err = x.search(&s)
	}
	if err == nil && s.skipped && (s.exact == nil || x.needsRest(&s)) {
		s = search[T]{Query: q, filter: filter, within: s.within, thorough: true}
		err = x.search(&s)
	}
	if err != nil || s.exact == nil {
		return Match[T]{}, err
	}
	switch p := s.exact.pattern; {
	case p.Wild && s.otherTopic:
		return Match[T]{}, errOtherTopic
	case s.loose != nil && Compare(s.loose.pattern, p) < 0 && !strings.EqualFold(s.loose.pattern.text, p.text):
		return Match[T]{}, fmt.Errorf("a key of the message differs only in letter case from one of the pattern %s", s.loose.pattern)
	}
	return Match[T]{s.exact.pattern, s.exact.value, s.topicField, s.read, s.toEnd}, nil
}

// All appends the value of every pattern that fits the message.
func (x *Index[T]) All(dst []T, q Query, filter Filter[T]) ([]T, TopicField, error) {
	s := search[T]{Query: q, filter: filter, thorough: true, collect: true, all: dst}
	err := x.search(&s)
	if err == nil && len(s.all) == len(dst) && s.exact != nil {
		err = errOtherTopic // only wildcard patterns fit
	}
	return s.all, s.topicField, err
}

// needsRest reports whether the part of the message that was skipped matters to the winner.
func (x *Index[T]) needsRest(s *search[T]) bool {
	_, shape := s.filter(s.exact.value, s.View)
	if shape.HasTopic() || s.exact.pattern.Wild && shape != NoKeys {
		return true
	}
	return x.topics[s.Topic].asks(shape) ||
		slices.ContainsFunc(x.wild, func(t *table[T]) bool { return wildcard.Covers(t.topic, s.Topic) && t.asks(shape) })
}

func (t *table[T]) asks(shape *Shape) bool {
	return t != nil && t.initials&shape.initials != 0 &&
		slices.ContainsFunc(shape.keys, func(k string) bool { return t.keys[k] != nil })
}

type search[T any] struct {
	Query
	filter            Filter[T]
	within            *Pattern // if set, only patterns that name all of its keys count
	thorough, collect bool

	exact, loose *item[T] // loose fits only if letter case is ignored
	base         *item[T] // the best that fits the act's pattern alone
	all          []T
	topicField   TopicField
	otherTopic   bool // the body's topic is not the subject
	skipped      bool
	toEnd        bool // a table needed the whole message
	read         int  // up to the last key that mattered
}

// found is a field of the message that a pattern asks about.
type found struct {
	edge
	spellings uint64
	named     bool // by the act's pattern
}

func (x *Index[T]) search(s *search[T]) error {
	if t := x.topics[s.Topic]; t != nil {
		if err := s.table(t); err != nil {
			return err
		}
	}
	for _, t := range x.wild {
		if t.topic != s.Topic && wildcard.Covers(t.topic, s.Topic) {
			if err := s.table(t); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *search[T]) table(t *table[T]) error {
	if !s.thorough && len(t.keys) == 0 && at(s.Body, 0) == '{' {
		s.skipped, s.read = true, max(s.read, 1)
		s.walk(&t.root, nil, 0)
		return nil
	}
	var room [8]found
	var scratch [32]byte
	fields, settled, mattered, done := room[:0], 0, 0, false
	m := members{data: s.Body}
	for n := 0; !done && m.next(); n++ {
		name := unquote(m.key)
		if folded := foldInto(scratch[:0], name); folded == TopicKey {
			s.noteTopic(valueOf(m.value))
			mattered = m.pos
		} else if k := t.key(folded); k != nil {
			mattered = m.pos
			e := edge{k, valueOf(m.value)}
			i, repeated := position(fields, k)
			if !repeated {
				fields = slices.Insert(fields, i, found{edge: e, named: n < int(s.Named)})
			} else if fields[i].value != e.value {
				return fmt.Errorf("field %q is given twice with different values", k.spellings[0])
			}
			if bit := k.bit(name); fields[i].spellings&bit != bit {
				if fields[i].spellings |= bit; bits.OnesCount64(fields[i].spellings) == len(k.spellings) {
					settled++
				}
			}
		}
		done = !s.thorough && settled == len(t.keys) && m.pos < len(s.Body)
	}
	if done {
		mattered = m.pos
	}
	// The byte after a number is what ends it.
	s.skipped, s.toEnd, s.read = s.skipped || done, s.toEnd || !done, max(s.read, mattered+1)
	if m.err == nil {
		s.walk(&t.root, fields, 0)
	}
	return m.err
}

// foldInto folds a key, in room if it has to change.
func foldInto(room []byte, key string) string {
	if isFolded(key) {
		return key
	}
	return view(appendFolded(room, key))
}

func (s *search[T]) noteTopic(v Value) {
	if v.empty() {
		s.topicField = max(s.topicField, EmptyTopic)
	} else {
		s.topicField, s.otherTopic = HasTopic, s.otherTopic || v != Value{String, s.Topic}
	}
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
	if reachable, _ := s.filter(it.value, s.View); !reachable || s.within != nil && !it.pattern.namesKeysOf(s.within) {
		return
	}
	if s.Below != nil && Compare(it.pattern, s.Below) <= 0 {
		return
	}
	exact, named := true, s.Named > 0
	for n, k := range it.keys {
		f := &it.pattern.Fields[n]
		i, ok := position(fields, k)
		if !ok || f.re != nil && !f.accepts(fields[i].value) {
			return
		}
		exact, named = exact && fields[i].spellings&k.bit(f.Key) != 0, named && fields[i].named
	}
	if !exact {
		s.loose = better(s.loose, it)
		return
	}
	if s.exact = better(s.exact, it); named {
		s.base = better(s.base, it)
	}
	if s.collect && (!it.pattern.Wild || !s.otherTopic) {
		s.all = append(s.all, it.value)
	}
}

func better[T any](best, other *item[T]) *item[T] {
	if best == nil || Compare(other.pattern, best.pattern) < 0 {
		return other
	}
	return best
}
