package driver

import (
	"strings"

	"github.com/patchbay-go/patchbay/internal/pattern"
)

const sidePrefix = pattern.Reserved + "call."

// SideSubject returns a subject for a plugin's own messages about a call. Whoever may
// call the topic directly may publish to it. The name must be one part of a subject, and unique.
func SideSubject(name, topic string) string { return sidePrefix + name + "." + topic }

// TopicBehind returns the topic of a SideSubject.
func TopicBehind(subject string) (topic string, ok bool) {
	rest, ok := strings.CutPrefix(subject, sidePrefix)
	_, topic, _ = strings.Cut(rest, ".")
	return topic, ok && topic != ""
}
