package pattern

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
	"unsafe"
)

// Kind is the type of a value.
type Kind uint8

// Kinds of value. Other is null, an object or an array, which no pattern fits.
const (
	Other Kind = iota
	String
	Number
	Bool
	Regexp
)

// Value is a scalar in canonical form, so equal values are ==.
type Value struct {
	Kind Kind
	Text string
}

// JSON returns a literal value as JSON.
func (v Value) JSON() string {
	if v.Kind == String {
		return quote(v.Text)
	}
	return v.Text
}

func (v Value) empty() bool {
	switch v.Kind {
	case String:
		return v.Text == ""
	case Number:
		return v.Text == "0"
	case Bool:
		return v.Text == "false"
	default:
		return v.Text == "null"
	}
}

// valueOf reads one valid JSON value. The result may share raw's memory.
func valueOf(raw []byte) Value {
	switch raw[0] {
	case '"':
		return Value{String, unquote(raw)}
	case 't', 'f':
		return Value{Bool, view(raw)}
	case 'n', '{', '[':
		return Value{Other, view(raw)}
	}
	return Value{Number, canonicalNumber(view(raw))}
}

// view spares a copy of bytes that stay unchanged while the string is in use.
func view(b []byte) string {
	return unsafe.String(unsafe.SliceData(b), len(b)) //nolint:gosec // see above
}

// unquote reads a valid JSON string as a decoder would.
func unquote(raw []byte) string {
	inner := raw[1 : len(raw)-1]
	for _, c := range inner {
		if c != '\\' && c < utf8.RuneSelf {
			continue
		}
		if bytes.IndexByte(inner, '\\') < 0 && utf8.Valid(inner) {
			break
		}
		var s string
		_ = json.Unmarshal(raw, &s) // the scanner has checked raw
		return s
	}
	return view(inner)
}

func quote(s string) string { return string(appendQuoted(nil, s)) }

func appendQuoted(dst []byte, s string) []byte {
	if !strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
		return append(append(append(dst, '"'), s...), '"')
	}
	var b bytes.Buffer
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(s) // a string always encodes
	return append(dst, bytes.TrimSpace(b.Bytes())...)
}

// plainDigits is how many digits a canonical number has before it takes an exponent.
const plainDigits = 40

// canonicalNumber gives every spelling of a JSON number one text, without rounding.
func canonicalNumber(s string) string {
	if len(s) <= plainDigits && s != "-0" && !strings.ContainsAny(s, ".eE") {
		return s
	}
	mantissa, negative := strings.CutPrefix(s, "-")
	exp := 0
	if i := strings.IndexAny(mantissa, "eE"); i >= 0 {
		n, err := strconv.ParseInt(mantissa[i+1:], 10, 30)
		if err != nil {
			return s
		}
		mantissa, exp = mantissa[:i], int(n)
	}
	whole, fraction, _ := strings.Cut(mantissa, ".")
	padded := strings.TrimLeft(whole+fraction, "0")
	digits := strings.TrimRight(padded, "0")
	exp += len(padded) - len(digits) - len(fraction)
	point := len(digits) + exp
	switch {
	case digits == "":
		return "0"
	case exp >= 0 && point <= plainDigits:
		digits += strings.Repeat("0", exp)
	case exp < 0 && point > 0:
		digits = digits[:point] + "." + digits[point:]
	case exp < 0 && -point < plainDigits:
		digits = "0." + strings.Repeat("0", -point) + digits
	default:
		digits += "e" + strconv.Itoa(exp)
	}
	if negative {
		return "-" + digits
	}
	return digits
}

// Fold gives one spelling to all the keys that a struct decoder takes for the same.
func Fold(key string) string {
	return string(appendFolded(nil, key))
}

func isFolded(key string) bool {
	for i := range len(key) {
		if c := key[i]; c >= utf8.RuneSelf || 'A' <= c && c <= 'Z' {
			return false
		}
	}
	return true
}

func appendFolded(dst []byte, key string) []byte {
	for _, r := range key {
		if r >= utf8.RuneSelf {
			for next := unicode.SimpleFold(r); ; r, next = next, unicode.SimpleFold(next) {
				if next <= r {
					r = next
					break
				}
			}
		}
		if 'A' <= r && r <= 'Z' {
			r += 'a' - 'A'
		}
		dst = utf8.AppendRune(dst, r)
	}
	return dst
}
