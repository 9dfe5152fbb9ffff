package screen

import (
	"encoding/json"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// Screen is a compiled schema. It is safe for concurrent use.
type Screen struct {
	root     *node
	maxDepth int
	judge    Judge
}

// Judge is the full check of one well-formed value against a part of the schema.
type Judge func(s *jsonschema.Schema, value []byte) (fits bool)

// New returns nil for a schema that it could only pass on to judge. The schema must have no dynamic references.
func New(s *jsonschema.Schema, maxDepth int, judge Judge) *Screen {
	root := compiler{}.node(s)
	n := root
	for n.target != nil {
		n = n.target
	}
	if n.foreign || n.choices != nil {
		return nil
	}
	return &Screen{root, maxDepth, judge}
}

// Passes reports whether a message is known to fit. It is then also UTF-8, nests no deeper than
// the limit, has only short numbers, and has no key that is repeated or differs from the schema's only in case.
//
// The schema does not see the message's members with hidden keys. A hidden "topic" is seen unless its value is topic.
func (s *Screen) Passes(message []byte, hidden []string, topic string) bool {
	if s == nil || !utf8.Valid(message) {
		return false
	}
	p := pass{Screen: s, data: message, hidden: hidden, topic: topic}
	end := p.value(s.root, 0, 0)
	return end > 0 && skipSpace(message, end) == len(message)
}

// pass is one run over a message. Its methods take the place where a value starts, and return the place after it, or failed.
type pass struct {
	*Screen
	data   []byte
	hidden []string
	topic  string
}

const failed = 0

func (p *pass) value(n *node, at, depth int) int {
	data := p.data
	if at = skipSpace(data, at); at >= len(data) {
		return failed
	}
	var end int
	var kind types
	switch c := data[at]; {
	case n.target != nil && (c != 'n' || n.types == 0):
		return p.value(n.target, at, depth)
	case c == '"':
		end, kind = skipString(data, at), text
	case c == '-' || c-'0' <= 9:
		end, kind = skipNumber(data, at)
	case c == '{' && n.types&object != 0:
		return p.object(n, at+1, depth+1)
	case c == '[' && n.types&array != 0:
		return p.array(n, at+1, depth+1)
	case c == 't':
		end, kind = skipWord(data, at, "true"), boolean
	case c == 'f':
		end, kind = skipWord(data, at, "false"), boolean
	case c == 'n':
		end, kind = skipWord(data, at, "null"), null
	case (c == '{' || c == '[') && n.source != nil && depth > 0:
		end = p.value(anything, at, depth)
	}
	if end == failed || n.types&kind != 0 && (!n.refined || n.allows(kind, data[at:end])) || n.source != nil && p.judge(n.source, data[at:end]) {
		return end
	}
	return failed
}

// allows reports whether a scalar of a type that fits is known to meet the rest.
func (n *node) allows(kind types, value []byte) bool {
	if n.choices != nil && !n.choices[string(value)] {
		return false
	}
	switch s := n.source; {
	case kind == integer && len(value) <= exactDigits:
		f := smallInteger(value)
		return (f > n.least.value || f == n.least.value && n.least.closed) && (f < n.most.value || f == n.most.value && n.most.closed)
	case kind == integer || kind == number:
		// Rounding keeps the order, so only a number that rounds to a bound is in doubt.
		f, err := strconv.ParseFloat(string(value), 64)
		return err == nil && f > n.least.value && f < n.most.value
	case kind == text:
		value = unquote(value)
		return (s.MinLength == nil || utf8.RuneCount(value) >= *s.MinLength) && (s.MaxLength == nil || utf8.RuneCount(value) <= *s.MaxLength) &&
			(s.Pattern == nil || s.Pattern.MatchString(string(value))) && (s.Format == nil || s.Format.Validate(string(value)) == nil)
	}
	return true
}

// exactDigits is how many digits a float64 always holds.
const exactDigits = 15

func smallInteger(digits []byte) float64 {
	var n int64
	sign := int64(1)
	if digits[0] == '-' {
		digits, sign = digits[1:], -1
	}
	for _, c := range digits {
		n = n*10 + int64(c-'0')
	}
	return float64(sign * n)
}

// unquote takes a well-formed string.
func unquote(quoted []byte) []byte {
	if !slices.Contains(quoted, '\\') {
		return quoted[1 : len(quoted)-1]
	}
	var plain string
	_ = json.Unmarshal(quoted, &plain)
	return []byte(plain)
}

func (p *pass) array(n *node, at, depth int) int {
	data, count := p.data, 0
	if at = skipSpace(data, at); depth > p.maxDepth {
		return failed
	}
	for more := byteAt(data, at) != ']'; more; count++ {
		if at = p.value(n.items, at, depth); at == failed {
			return failed
		}
		if at = skipSpace(data, at); byteAt(data, at) == ',' {
			at++
		} else {
			more = false
		}
	}
	if byteAt(data, at) != ']' || count < n.fewest || count > n.full {
		return failed
	}
	return at + 1
}

var seed = maphash.MakeSeed()

func (p *pass) object(n *node, at, depth int) int {
	data, guess := p.data, &n.first
	if at = skipSpace(data, at); depth > p.maxDepth {
		return failed
	}
	var seen uint64
	var room [4]uint64
	others := room[:0] // the hashes of the keys that the schema does not name
	for more := byteAt(data, at) != '}'; more; {
		// Senders keep their order of fields, so the key is most often the one that came next last time.
		known, value := guess.Load(), anything
		if known != nil && len(data)-at > len(known.key) && string(data[at:at+len(known.key)]) == known.key {
			at += len(known.key)
		} else {
			var key []byte
			if key, at = p.key(at); at == failed {
				return failed
			}
			if known = n.byName[string(key)]; known == nil {
				others, value = append(others, maphash.Bytes(seed, key)), p.other(n, key, at, depth)
			} else if known.key != "" {
				guess.Store(known)
			}
		}
		if known != nil {
			if seen&known.bit != 0 {
				return failed
			}
			seen, value, guess = seen|known.bit, known.node, &known.next
		}
		if at = p.value(value, at, depth); at == failed {
			return failed
		}
		if at = skipSpace(data, at); byteAt(data, at) == ',' {
			at = skipSpace(data, at+1)
		} else {
			more = false
		}
	}
	if byteAt(data, at) != '}' || seen&n.required != n.required || len(others) > 1 && repeats(others) {
		return failed
	}
	return at + 1
}

func repeats(hashes []uint64) bool {
	slices.Sort(hashes)
	return len(slices.Compact(hashes)) < len(hashes)
}

// key reads a member's key and its colon.
func (p *pass) key(at int) (key []byte, end int) {
	if byteAt(p.data, at) != '"' {
		return nil, failed
	} else if end = skipString(p.data, at); end == failed {
		return nil, failed
	}
	if key, end = unquote(p.data[at:end]), skipSpace(p.data, end); byteAt(p.data, end) != ':' {
		return nil, failed
	}
	return key, end + 1
}

// other returns the schema of a member that n does not name, whose value starts at the given place.
func (p *pass) other(n *node, key []byte, at, depth int) *node {
	if depth == 1 && slices.Contains(p.hidden, string(key)) {
		if string(key) != "topic" {
			return anything
		}
		if at = skipSpace(p.data, at); byteAt(p.data, at) == '"' {
			if end := skipString(p.data, at); end != failed && string(unquote(p.data[at:end])) == p.topic {
				return anything
			}
		}
	}
	if n.isMiscased(string(key)) {
		return nothing
	}
	return n.additional
}

func (n *node) isMiscased(key string) bool {
	for _, known := range n.properties {
		if strings.EqualFold(known.name, key) {
			return true
		}
	}
	return false
}
