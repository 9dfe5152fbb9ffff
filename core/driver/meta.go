package driver

import (
	"iter"
	"maps"
	"net/url"
	"slices"
	"strings"
)

// MaxMeta is the size of a call's metadata, in bytes on the wire.
const MaxMeta = 64 << 10

// Meta is a call's metadata in the form of a URL query, as in "a=1&b=2". It is
// kept as it travels, since most calls only pass it on.
type Meta string

// NewMeta encodes values.
func NewMeta(values map[string]string) Meta {
	pairs := make([]string, 0, len(values))
	for _, key := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, pairOf(key, values[key]))
	}
	return Meta(strings.Join(pairs, "&"))
}

// pairOf leaves a space as it is, so that reading "Bearer ..." needs no copy. A header would lose one at its end.
func pairOf(key, value string) string {
	escaped := url.QueryEscape(value)
	if !strings.HasSuffix(value, " ") {
		escaped = strings.ReplaceAll(escaped, "+", " ")
	}
	return url.QueryEscape(key) + "=" + escaped
}

// pairs yields each key with its pair as it is written.
func (m Meta) pairs() iter.Seq2[string, string] {
	return func(yield func(key, pair string) bool) {
		for pair := range strings.SplitSeq(string(m), "&") {
			if key, _, _ := strings.Cut(pair, "="); pair != "" && !yield(unescape(key), pair) {
				return
			}
		}
	}
}

func valueIn(pair string) string {
	_, value, _ := strings.Cut(pair, "=")
	return unescape(value)
}

func unescape(text string) string {
	if strings.IndexByte(text, '%') >= 0 || strings.IndexByte(text, '+') >= 0 { // rules out a long token quickly
		text, _ = url.QueryUnescape(text) // Check reports a bad one
	}
	return text
}

// Get returns the first value under key, or "".
func (m Meta) Get(key string) string {
	for name, pair := range m.pairs() {
		if name == key {
			return valueIn(pair)
		}
	}
	return ""
}

// All returns the first value under each key.
func (m Meta) All() map[string]string {
	values := map[string]string{}
	for key, pair := range m.pairs() {
		if _, seen := values[key]; !seen {
			values[key] = valueIn(pair)
		}
	}
	return values
}

// Without returns m with no value under key.
func (m Meta) Without(key string) Meta {
	var rest []string
	for name, pair := range m.pairs() {
		if name != key {
			rest = append(rest, pair)
		}
	}
	return Meta(strings.Join(rest, "&"))
}

// With returns m with value under key.
func (m Meta) With(key, value string) Meta {
	if m = m.Without(key); m != "" {
		m += "&"
	}
	return m + Meta(pairOf(key, value))
}

// Check refuses metadata that is too large or malformed.
func (m Meta) Check() *Error {
	if len(m) > MaxMeta {
		return Refuse(ErrInvalid, "the metadata has %d bytes, and the limit is %d", len(m), MaxMeta)
	}
	valid := !strings.Contains(string(m), ";")
	if valid && strings.Contains(string(m), "%") {
		_, err := url.QueryUnescape(string(m))
		valid = err == nil
	}
	if !valid {
		return Refuse(ErrInvalid, "the metadata is not of the form a=1&b=2")
	}
	return nil
}
