// Package pattern parses patterns and finds the most specific one that fits a
// JSON message. It knows nothing of NATS connections.
package pattern

import (
	"cmp"
	"hash/fnv"
	"regexp"
	"slices"
	"strings"
)

// Limits on patterns and messages.
const (
	MaxBytes   = 8192
	MaxFields  = 64
	MaxTopic   = 1024
	MaxNesting = 10000
)

// TopicKey is the field that holds the NATS subject.
const TopicKey = "topic"

// Field is one key:value pair other than the topic.
type Field struct {
	Key    string
	Value  Value
	folded string
	re     *regexp.Regexp
	needle string // text that every match of re holds
}

// Pattern is a parsed pattern. It never changes.
type Pattern struct {
	Topic  string
	Fields []Field // sorted by folded key
	Wild   bool    // the topic holds a wildcard

	text     string
	literals int
	hasCmd   bool
	opening  []byte // "{" and the literal fields as JSON, each followed by a comma
}

// String returns the canonical text: the topic, then the other fields by key.
func (p *Pattern) String() string { return p.text }

// Compare is negative when a is the more specific.
func Compare(a, b *Pattern) int {
	order, _ := Rank(a, b)
	return order
}

// Rank is Compare with the rule that decided.
func Rank(a, b *Pattern) (order int, rule string) {
	switch {
	case len(a.Fields) != len(b.Fields):
		return cmp.Compare(len(b.Fields), len(a.Fields)), "it has fewer fields"
	case a.literals != b.literals:
		return cmp.Compare(b.literals, a.literals), "it has fewer literal fields"
	case a.hasCmd != b.hasCmd:
		order = 1
		if a.hasCmd {
			order = -1
		}
		return order, "it has no cmd"
	}
	return strings.Compare(a.text, b.text), "its text sorts later"
}

func (f *Field) accepts(v Value) bool {
	if f.re != nil {
		return v.Kind == String && strings.Contains(v.Text, f.needle) && f.re.MatchString(v.Text)
	}
	return f.Value == v
}

func (p *Pattern) namesKeysOf(other *Pattern) bool {
	return p == other || !slices.ContainsFunc(other.Fields, func(want Field) bool {
		return !slices.ContainsFunc(p.Fields, func(f Field) bool { return f.Key == want.Key })
	})
}

// Specializes reports whether p is a special case of general. That takes the same
// topic, the same cmd or none on either side, and all of general's other fields.
func (p *Pattern) Specializes(general *Pattern) bool {
	return p.Topic == general.Topic && p.hasCmd == general.hasCmd && len(p.Fields) > len(general.Fields) &&
		!slices.ContainsFunc(general.Fields, func(want Field) bool {
			return !slices.ContainsFunc(p.Fields, func(f Field) bool { return f.Key == want.Key && f.Value == want.Value })
		})
}

// Digest is a hash of a text that is the same in every process.
func Digest(text string) uint64 {
	sum := fnv.New64a()
	_, _ = sum.Write([]byte(text)) // a hash takes everything
	return sum.Sum64()
}
