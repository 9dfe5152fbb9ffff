package validate

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Limits on a message, past which checking it would take far longer than reading it.
const (
	// MaxDepth is how deep objects and arrays can nest.
	MaxDepth = 128
	// MaxDigits bounds a number's length, and its exponent.
	MaxDigits = 400
)

// decode reads JSON for the schema library. It refuses a repeated key: Go merges
// repeated objects, so a handler could see values that the schema did not.
func decode(body []byte) (any, []Problem) {
	if !utf8.Valid(body) {
		return nil, []Problem{{Reason: "is not UTF-8"}}
	} else if !json.Valid(body) {
		return nil, []Problem{{Reason: "is not valid JSON"}}
	}
	r := reader{Decoder: json.NewDecoder(bytes.NewReader(body))}
	r.UseNumber()
	value := r.value()
	return value, r.problems
}

// reader reads text that is known to be valid.
type reader struct {
	*json.Decoder
	path     []string
	problems []Problem
	givenUp  bool
}

func (r *reader) refuse(reason string) {
	r.problems = append(r.problems, Problem{fieldName(r.path), reason})
	r.givenUp = len(r.problems) > MaxProblems
}

func (r *reader) value() any {
	token, _ := r.Token()
	if number, ok := token.(json.Number); ok && !isModest(string(number)) {
		r.refuse(fmt.Sprintf("has a length or an exponent above %d", MaxDigits))
	}
	opening, nests := token.(json.Delim)
	if !nests {
		return token
	}
	if len(r.path) >= MaxDepth {
		r.refuse(fmt.Sprintf("nests deeper than %d", MaxDepth))
		r.givenUp = true
		return nil
	}
	defer r.Token() //nolint:errcheck // the closing bracket
	if opening == '[' {
		items := []any{}
		for !r.givenUp && r.More() {
			items = append(items, r.child(strconv.Itoa(len(items)), false))
		}
		return items
	}
	object := map[string]any{}
	for !r.givenUp && r.More() {
		token, _ := r.Token()
		key, _ := token.(string)
		_, repeated := object[key]
		object[key] = r.child(key, repeated)
	}
	return object
}

func (r *reader) child(name string, repeated bool) any {
	r.path = append(r.path, name)
	defer func() { r.path = r.path[:len(r.path)-1] }()
	if repeated {
		r.refuse("is given more than once")
	}
	return r.value()
}

func isModest(number string) bool {
	if at := strings.IndexAny(number, "eE"); at >= 0 {
		if exponent, err := strconv.Atoi(number[at+1:]); err != nil || exponent > MaxDigits || exponent < -MaxDigits {
			return false
		}
	}
	return len(number) <= MaxDigits
}
