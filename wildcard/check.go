package wildcard

import (
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Check reports whether subject holds a wildcard, and what keeps it from being a
// NATS subject. An error's text lacks its grammatical subject, as in "is empty".
func Check(subject string) (wild bool, err error) {
	switch {
	case subject == "":
		return false, errors.New("is empty")
	case !Printable(subject):
		return false, errors.New("holds white space or a control character")
	}
	ended := false
	for token := range strings.SplitSeq(subject, ".") {
		if token == "" {
			return false, errors.New("has an empty part between dots")
		}
		if ended {
			return false, errors.New("goes on after the wildcard >, which must end it")
		}
		ended = token == ">"
		wild = wild || ended || token == "*"
	}
	return wild, nil
}

// Has reports whether a valid subject holds a wildcard.
func Has(subject string) bool {
	if strings.IndexByte(subject, '*') < 0 && strings.IndexByte(subject, '>') < 0 {
		return false
	}
	wild, _ := Check(subject)
	return wild
}

// Printable reports whether s is safe as one word of the NATS protocol.
func Printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool {
		return unicode.IsSpace(r) || unicode.IsControl(r)
	})
}
