package streaming

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/patchbay-go/patchbay/core/driver"
)

const (
	// bridgeTopic is the publish action's topic, and starts the topic of every delivery.
	bridgeTopic = "natss"
	maxSubject  = 240
)

func topicOf(subject string) string { return bridgeTopic + "." + subject }

// patternOf quotes the topic where it holds the pattern language's punctuation.
func patternOf(subject string) string {
	topic := topicOf(subject)
	if strings.ContainsAny(topic, `,:"\/`) {
		topic = quote(topic)
	}
	return "topic:" + topic
}

// quote writes printable text as a JSON string.
func quote(text string) string { return `"` + quoter.Replace(text) + `"` }

var quoter = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func isWord(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
}

func checkName(setting, name string) error {
	if len(name) > driver.MaxQueueName || !isWord(name) {
		return fmt.Errorf("%s can have at most %d bytes, and no white space", setting, driver.MaxQueueName)
	}
	return nil
}

func checkSubject(subject string) error {
	first, _, _ := strings.Cut(subject, ".")
	switch {
	case subject == "":
		return errors.New("the subject is empty")
	case len(subject) > maxSubject:
		return fmt.Errorf("the subject has %d bytes, and the limit is %d", len(subject), maxSubject)
	case !isWord(subject):
		return fmt.Errorf("subject %q holds white space or a control character", subject)
	case first == "" || strings.HasSuffix(subject, ".") || strings.Contains(subject, ".."):
		return fmt.Errorf("subject %q has an empty part", subject)
	case strings.Contains(subject, ".>."):
		return fmt.Errorf("subject %q goes on after the wildcard >", subject)
	case first == "*" || first == ">":
		return fmt.Errorf("subject %q starts with a wildcard, and would capture NATS's own subjects", subject)
	case first == bridgeTopic || first[0] == '$' || first[0] == '_':
		return fmt.Errorf("subject %q is reserved, as are all that start with $, _ or %s", subject, bridgeTopic)
	}
	return nil
}

func isWild(subject string) bool {
	for token := range strings.SplitSeq(subject, ".") {
		if token == "*" || token == ">" {
			return true
		}
	}
	return false
}

func clip(text string, size int) string {
	return strings.ToValidUTF8(text[:min(len(text), size)], "")
}
