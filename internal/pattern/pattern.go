// Package pattern parses patterns and finds the most specific one that fits a
// JSON message. It knows nothing of NATS connections.
package pattern

import (
	"cmp"
	"regexp"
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
}

// Pattern is a parsed pattern. It never changes.
type Pattern struct {
	Topic  string
	Fields []Field // sorted by folded key
	Wild   bool    // the topic holds a wildcard

	text     string
	literals int
	hasCmd   bool
	opening  []byte // the pattern as a JSON object, without the closing brace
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
		return v.Kind == String && f.re.MatchString(v.Text)
	}
	return f.Value == v
}
