package pattern

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
)

var (
	errNotObject = errors.New("the message is not a JSON object")
	errMalformed = errors.New("malformed JSON")
	errTooDeep   = fmt.Errorf("the message is nested more than %d deep", MaxNesting)
)

// IsSyntaxError reports whether err says that a message is not a JSON object at all.
func IsSyntaxError(err error) bool {
	return errors.Is(err, errNotObject) || errors.Is(err, errMalformed)
}

// The skip functions return the position after what they passed, or one of these.
const (
	malformed = -1
	tooDeep   = -2
)

// members walks the top level of a JSON object and checks all that it passes.
// An empty input is an empty object.
type members struct {
	data       []byte
	pos        int
	start      int    // where the current member begins; it ends at pos
	key, value []byte // raw JSON
	err        error
}

func (m *members) next() bool {
	data := m.data
	i := skipSpace(data, m.pos)
	switch {
	case m.pos > 0 && at(data, i) == ',':
		i = skipSpace(data, i+1)
	case m.pos > 0:
		return m.end(i)
	case i == len(data):
		return false
	case data[i] != '{':
		m.err = errNotObject
		return false
	default:
		if i = skipSpace(data, i+1); at(data, i) == '}' {
			return m.end(i)
		}
	}
	keyEnd := skipString(data, i)
	if keyEnd < 0 {
		return m.fail(i)
	}
	colon := skipSpace(data, keyEnd)
	if at(data, colon) != ':' {
		return m.fail(colon)
	}
	from := skipSpace(data, colon+1)
	end := skipValue(data, from, 1)
	if end == tooDeep {
		m.err = errTooDeep
		return false
	}
	if end < 0 {
		return m.fail(from)
	}
	m.start, m.pos, m.key, m.value = i, end, data[i:keyEnd], data[from:end]
	return true
}

func (m *members) end(i int) bool {
	if at(m.data, i) != '}' || skipSpace(m.data, i+1) != len(m.data) {
		return m.fail(i)
	}
	return false
}

func (m *members) fail(i int) bool {
	m.err = fmt.Errorf("%w from byte %d", errMalformed, i)
	return false
}

func at(data []byte, i int) byte {
	if uint(i) < uint(len(data)) {
		return data[i]
	}
	return 0
}

func skipSpace(data []byte, i int) int {
	for i < len(data) && data[i] <= ' ' && (data[i] == ' ' || data[i] == '\n' || data[i] == '\r' || data[i] == '\t') {
		i++
	}
	return i
}

func skipValue(data []byte, i, depth int) int {
	switch at(data, i) {
	case '"':
		return skipString(data, i)
	case '{':
		return skipNested(data, i, depth, '}')
	case '[':
		return skipNested(data, i, depth, ']')
	case 't':
		return skipWord(data, i, "true")
	case 'f':
		return skipWord(data, i, "false")
	case 'n':
		return skipWord(data, i, "null")
	}
	return skipNumber(data, i)
}

func skipNested(data []byte, i, depth int, closer byte) int {
	if depth >= MaxNesting {
		return tooDeep
	}
	if i = skipSpace(data, i+1); at(data, i) == closer {
		return i + 1
	}
	for {
		if closer == '}' {
			if i = skipString(data, i); i < 0 {
				return i
			}
			if i = skipSpace(data, i); at(data, i) != ':' {
				return malformed
			}
			i = skipSpace(data, i+1)
		}
		if i = skipValue(data, i, depth+1); i < 0 {
			return i
		}
		switch i = skipSpace(data, i); at(data, i) {
		case ',':
			i = skipSpace(data, i+1)
		case closer:
			return i + 1
		default:
			return malformed
		}
	}
}

func skipWord(data []byte, i int, word string) int {
	if end := i + len(word); end <= len(data) && string(data[i:end]) == word {
		return end
	}
	return malformed
}

func skipString(data []byte, i int) int {
	if at(data, i) != '"' {
		return malformed
	}
	for i++; ; i++ {
		switch i = skipText(data, i); at(data, i) {
		case '"':
			return i + 1
		case '\\':
			if i = skipEscape(data, i+1); i < 0 {
				return i
			}
		default:
			return malformed
		}
	}
}

// skipText finds the next quote, backslash or control character, eight bytes at a time.
func skipText(data []byte, i int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; i+8 <= len(data); i += 8 {
		w := binary.LittleEndian.Uint64(data[i:])
		if hits := ((w ^ ones*'"' - ones) | (w ^ ones*'\\' - ones) | (w - ones*' ')) &^ w & highs; hits != 0 {
			return i + bits.TrailingZeros64(hits)/8
		}
	}
	for i < len(data) && data[i] >= ' ' && data[i] != '"' && data[i] != '\\' {
		i++
	}
	return i
}

// skipEscape returns the position of the escape's last byte.
func skipEscape(data []byte, i int) int {
	switch at(data, i) {
	case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
		return i
	case 'u':
		for n := 1; n <= 4; n++ {
			if c := at(data, i+n); !isDigit(c) && (c|0x20 < 'a' || c|0x20 > 'f') {
				return malformed
			}
		}
		return i + 4
	}
	return malformed
}

func skipNumber(data []byte, i int) int {
	if at(data, i) == '-' {
		i++
	}
	if at(data, i) == '0' {
		i++
	} else {
		i = skipDigits(data, i)
	}
	if at(data, i) == '.' {
		i = skipDigits(data, i+1)
	}
	if at(data, i)|0x20 == 'e' {
		if i++; at(data, i) == '+' || at(data, i) == '-' {
			i++
		}
		i = skipDigits(data, i)
	}
	return i
}

func skipDigits(data []byte, i int) int {
	if !isDigit(at(data, i)) {
		return malformed
	}
	for isDigit(at(data, i)) {
		i++
	}
	return i
}

func isDigit(c byte) bool { return c-'0' < 10 }
