package settings

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
)

var reference = regexp.MustCompile(`^\$\{([A-Za-z_]\w*)(\}|:-)`)

var errReference = errors.New("${ must begin ${NAME} or ${NAME:-default}; write $${ for the text itself")

// expand replaces ${NAME} and ${NAME:-default}. Any other $ stays, as in $SYS
// or a bcrypt hash, and a variable's value is never expanded again.
func expand(text string) (string, error) {
	var out strings.Builder
	var errs []error
	// One entry for each default that is open: whether it is the value.
	var open []bool
	taken := func() bool { return len(open) == 0 || open[len(open)-1] }
	emit := func(s string) {
		if taken() {
			out.WriteString(s)
		}
	}
	for text != "" {
		switch {
		case strings.HasPrefix(text, "$${"):
			emit("${")
			text = text[3:]
		case strings.HasPrefix(text, "${"):
			match := reference.FindStringSubmatch(text)
			if match == nil {
				return "", errReference
			}
			value, set := os.LookupEnv(match[1])
			emit(value)
			if match[2] == ":-" {
				open = append(open, taken() && value == "")
			} else if !set && taken() {
				errs = append(errs, fmt.Errorf("the variable %s is not set", match[1]))
			}
			text = text[len(match[0]):]
		case text[0] == '}' && len(open) > 0:
			open, text = open[:len(open)-1], text[1:]
		default:
			emit(text[:1])
			text = text[1:]
		}
	}
	if len(open) > 0 {
		return "", errReference
	}
	return out.String(), errors.Join(errs...)
}
