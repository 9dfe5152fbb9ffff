package pattern

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Reserved starts the subjects that hosts use among themselves.
const Reserved = "_PB."

// CheckTopic reports whether topic is a usable NATS subject, and whether it holds a wildcard.
func CheckTopic(topic string) (wild bool, err error) {
	switch {
	case topic == "":
		return false, errors.New("the topic is empty")
	case len(topic) > MaxTopic:
		return false, fmt.Errorf("the topic has %d bytes, and the limit is %d", len(topic), MaxTopic)
	case !Printable(topic):
		return false, errors.New("the topic holds white space or a control character")
	case strings.HasPrefix(topic, Reserved):
		return false, fmt.Errorf("topics that start with %q are reserved", Reserved)
	}
	ended := false
	for token := range strings.SplitSeq(topic, ".") {
		if token == "" {
			return false, errors.New("the topic has an empty part between dots")
		}
		if ended {
			return false, errors.New("the wildcard > must end the topic")
		}
		ended = token == ">"
		wild = wild || isWildcard(token)
	}
	return wild, nil
}

// Printable reports whether s is safe as one word of the NATS protocol.
func Printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool {
		return unicode.IsSpace(r) || unicode.IsControl(r)
	})
}

func isWildcard(token string) bool { return token == "*" || token == ">" }

// Covers reports whether a subscription to filter receives subject.
func Covers(filter, subject string) bool {
	for {
		want, filterRest, filterMore := strings.Cut(filter, ".")
		got, subjectRest, subjectMore := strings.Cut(subject, ".")
		if want == ">" {
			return true
		}
		if want != "*" && want != got {
			return false
		}
		if !filterMore || !subjectMore {
			return filterMore == subjectMore
		}
		filter, subject = filterRest, subjectRest
	}
}

// Meet returns a subject that both topics cover, if there is one.
func Meet(a, b string) (string, bool) {
	as, bs := strings.Split(a, "."), strings.Split(b, ".")
	if len(as) < len(bs) {
		as, bs = bs, as
	}
	for i, token := range as {
		if !isWildcard(token) {
			continue
		}
		as[i] = "_"
		if i < len(bs) && !isWildcard(bs[i]) {
			as[i] = bs[i]
		}
	}
	subject := strings.Join(as, ".")
	return subject, Covers(a, subject) && Covers(b, subject)
}

// MayBeWild is a quick test that is false for most literal topics and true for all others.
func MayBeWild(topic string) bool {
	return strings.IndexByte(topic, '*') >= 0 || strings.IndexByte(topic, '>') >= 0
}
