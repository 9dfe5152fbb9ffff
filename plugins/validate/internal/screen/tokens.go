package screen

import (
	"encoding/binary"
	"math/bits"
	"strings"
)

// These take the place where a token starts, and return the place after it, or failed.

// byteAt returns 0 past the end.
func byteAt(data []byte, at int) byte {
	if at < len(data) {
		return data[at]
	}
	return 0
}

func skipSpace(data []byte, at int) int {
	for at < len(data) && data[at] <= ' ' && (data[at] == ' ' || data[at] == '\n' || data[at] == '\t' || data[at] == '\r') {
		at++
	}
	return at
}

func skipWord(data []byte, at int, word string) int {
	if end := at + len(word); end <= len(data) && string(data[at:end]) == word {
		return end
	}
	return failed
}

func skipString(data []byte, at int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for at++; ; {
		// Eight bytes at a time, up to the first quote, backslash or control character.
		for at+8 <= len(data) {
			w := binary.LittleEndian.Uint64(data[at:])
			quote, backslash, control := (w^ones*'"')-ones, (w^ones*'\\')-ones, w-ones*' '
			if special := (quote | backslash | control) &^ w & highs; special != 0 {
				at += bits.TrailingZeros64(special) / 8
				break
			}
			at += 8
		}
		switch c := byteAt(data, at); {
		case c == '"':
			return at + 1
		case c < ' ':
			return failed
		case c != '\\':
			at++
		case strings.IndexByte(`"\/bfnrt`, byteAt(data, at+1)) >= 0:
			at += 2
		case byteAt(data, at+1) == 'u' && at+6 <= len(data) && isHex(data[at+2:at+6]):
			at += 6
		default:
			return failed
		}
	}
}

func isHex(digits []byte) bool {
	for _, c := range digits {
		if c-'0' > 9 && (c|0x20)-'a' > 5 {
			return false
		}
	}
	return true
}

func skipDigits(data []byte, at int) int {
	for at < len(data) && data[at]-'0' <= 9 {
		at++
	}
	return at
}

// skipNumber fails for a number that is long, or has an exponent of three digits. Its kind is integer only if it is written as one.
func skipNumber(data []byte, start int) (end int, kind types) {
	const longest = 64
	at := start
	if data[at] == '-' {
		at++
	}
	if end, kind = skipDigits(data, at), integer; end == at || data[at] == '0' && end > at+1 {
		return failed, 0
	}
	if byteAt(data, end) == '.' {
		if at, kind = end+1, number; skipDigits(data, at) == at {
			return failed, 0
		}
		end = skipDigits(data, at)
	}
	if byteAt(data, end)|0x20 == 'e' {
		if at, kind = end+1, number; byteAt(data, at) == '+' || byteAt(data, at) == '-' {
			at++
		}
		if end = skipDigits(data, at); end == at || end > at+2 {
			return failed, 0
		}
	}
	if end-start > longest {
		return failed, 0
	}
	return end, kind
}
