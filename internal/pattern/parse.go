package pattern

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Parse reads a route's pattern, which may hold wildcards and regular expressions.
func Parse(text string) (*Pattern, error) {
	switch {
	case len(text) > MaxBytes:
		return nil, fmt.Errorf("the pattern has %d bytes, and the limit is %d", len(text), MaxBytes)
	case !utf8.ValidString(text):
		return nil, errors.New("the pattern is not UTF-8")
	}
	p := &Pattern{}
	seen := map[string]bool{}
	for rest, more := text, strings.TrimSpace(text) != ""; more; {
		var f Field
		var err error
		if f, rest, more, err = cutField(rest); err != nil {
			return nil, err
		}
		switch {
		case seen[f.folded]:
			return nil, fmt.Errorf("field %q is repeated", f.Key)
		case len(seen) == MaxFields:
			return nil, fmt.Errorf("the pattern has more than %d fields", MaxFields)
		case f.folded != TopicKey:
			p.Fields = append(p.Fields, f)
		case f.Key != TopicKey:
			return nil, fmt.Errorf("field %q must be spelled %q", f.Key, TopicKey)
		case f.Value.Kind != String:
			return nil, errors.New("the topic must be text: put it in double quotes")
		default:
			p.Topic = f.Value.Text
		}
		seen[f.folded] = true
	}
	if !seen[TopicKey] {
		return nil, errors.New(`the pattern has no topic, as in "topic:math,cmd:add"`)
	}
	if err := p.finish(); err != nil {
		return nil, err
	}
	return p, nil
}

// ParseAct reads a call's pattern, all of whose values are literal.
func ParseAct(text string) (*Pattern, error) {
	p, err := Parse(text)
	if err != nil {
		return nil, err
	}
	if p.Wild {
		return nil, errWildcard
	}
	for _, f := range p.Fields {
		if f.re != nil {
			return nil, fmt.Errorf("field %q: only a route can hold a regular expression", f.Key)
		}
	}
	return p, nil
}

var errWildcard = errors.New("the topic of a call cannot hold a wildcard")

func (p *Pattern) finish() (err error) {
	if p.Wild, err = CheckTopic(p.Topic); err != nil {
		return err
	}
	if !p.Wild {
		p.literals++
	}
	slices.SortFunc(p.Fields, func(a, b Field) int { return strings.Compare(a.folded, b.folded) })
	text := []byte(TopicKey + ":" + spell(Value{String, p.Topic}))
	p.opening = []byte("{")
	for _, f := range p.Fields {
		key := f.Key
		if !bare(key) || strings.Contains(key, ":") {
			key = quote(key)
		}
		text = fmt.Appendf(text, ",%s:%s", key, spell(f.Value))
		p.hasCmd = p.hasCmd || f.Key == "cmd"
		if f.re == nil {
			p.literals++
			p.opening = fmt.Appendf(p.opening, "%s:%s,", quote(f.Key), f.Value.JSON())
		}
	}
	// Other hosts parse the canonical text, so it has to fit too.
	if len(text) > MaxBytes {
		return fmt.Errorf("the pattern has %d bytes in canonical form, and the limit is %d", len(text), MaxBytes)
	}
	p.text = string(text)
	return nil
}

func spell(v Value) string {
	switch {
	case v.Kind == Regexp:
		return "/" + v.Text + "/"
	case v.Kind == String && bare(v.Text):
		if read, err := bareValue(v.Text); err == nil && read == v {
			return v.Text
		}
	}
	return v.JSON()
}

func bare(s string) bool {
	return s != "" && s == strings.TrimSpace(s) && s[0] != '"' && s[0] != '/' &&
		!strings.ContainsFunc(s, func(r rune) bool { return r == ',' || unicode.IsControl(r) })
}

// cutField reads one key:value pair and the comma after it.
func cutField(s string) (f Field, rest string, more bool, err error) {
	if f.Key, s, err = cutKey(strings.TrimSpace(s)); err != nil {
		return f, "", false, err
	}
	f.folded = Fold(f.Key)
	if f.Value, s, err = cutValue(strings.TrimSpace(s)); err == nil && f.Value.Kind == Regexp {
		if f.re, err = regexp.Compile(f.Value.Text); err == nil {
			tree, _ := syntax.Parse(f.Value.Text, syntax.Perl) // it has compiled
			f.needle = needleOf(tree)
		}
	}
	if err != nil {
		return f, "", false, fmt.Errorf("field %q: %w", f.Key, err)
	}
	rest, more = strings.CutPrefix(strings.TrimSpace(s), ",")
	if !more && rest != "" {
		return f, "", false, fmt.Errorf("field %q: text follows the value (a value that starts with / or \" needs double quotes around it)", f.Key)
	}
	return f, rest, more, nil
}

// needleOf returns the longest text that every match must hold. Looking for that first is far cheaper than matching.
func needleOf(re *syntax.Regexp) (needle string) {
	switch re.Op {
	case syntax.OpLiteral:
		varies := func(r rune) bool {
			return r == utf8.RuneError || re.Flags&syntax.FoldCase != 0 && unicode.SimpleFold(r) != r
		}
		return slices.MaxFunc(append(strings.FieldsFunc(string(re.Rune), varies), ""), func(a, b string) int { return len(a) - len(b) })
	case syntax.OpConcat, syntax.OpCapture, syntax.OpPlus:
		for _, sub := range re.Sub {
			if inner := needleOf(sub); len(inner) > len(needle) {
				needle = inner
			}
		}
	}
	return needle
}

func cutKey(s string) (key, rest string, err error) {
	if strings.HasPrefix(s, "{") {
		return "", "", errors.New(`a pattern has no braces: write it as "topic:math,cmd:add"`)
	}
	if strings.HasPrefix(s, `"`) {
		if key, rest, err = cutQuoted(s); err != nil {
			return "", "", err
		}
	} else if i := strings.IndexAny(s, ":,"); i >= 0 {
		key, rest = strings.TrimSpace(s[:i]), s[i:]
	}
	rest, ok := strings.CutPrefix(strings.TrimSpace(rest), ":")
	switch {
	case !ok || key == "":
		return "", "", errors.New("each part between commas must be key:value")
	case strings.HasSuffix(key, "$"):
		return "", "", fmt.Errorf("field %q: a key cannot end in $; pass an option instead", key)
	case key[0] == '{':
		return "", "", fmt.Errorf("field %q: a key cannot start with a brace", key)
	}
	return key, rest, nil
}

func cutQuoted(s string) (text, rest string, err error) {
	raw := []byte(s)
	end := skipString(raw, 0)
	if end < 0 {
		return "", "", errors.New("text in double quotes must be a JSON string")
	}
	return strings.Clone(unquote(raw[:end])), s[end:], nil
}

func cutValue(s string) (v Value, rest string, err error) {
	if strings.HasPrefix(s, `"`) {
		text, rest, err := cutQuoted(s)
		return Value{String, text}, rest, err
	}
	if strings.HasPrefix(s, "/") {
		for i := 1; i < len(s); i++ {
			switch s[i] {
			case '\\':
				i++
			case '/':
				return Value{Regexp, s[1:i]}, s[i+1:], nil
			}
		}
		return v, "", errors.New("the regular expression has no closing slash (a path needs double quotes)")
	}
	end := strings.IndexByte(s, ',')
	if end < 0 {
		end = len(s)
	}
	v, err = bareValue(strings.TrimSpace(s[:end]))
	return v, s[end:], err
}

func bareValue(s string) (Value, error) {
	switch {
	case s == "":
		return Value{}, errors.New(`the value is empty (write "" for empty text)`)
	case s == "null" || s[0] == '{' || s[0] == '[':
		return Value{}, errors.New("null, objects and arrays cannot be matched")
	case s == "true" || s == "false":
		return Value{Bool, s}, nil
	case skipNumber([]byte(s), 0) == len(s):
		return Value{Number, canonicalNumber(s)}, nil
	}
	return Value{String, s}, nil
}
