// Package wire holds what hosts say to each other on NATS: subjects, headers
// and the frames that let several calls share a message.
package wire

import (
	"strings"

	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/wildcard"
)

// Headers of calls on the topic subject.
const (
	HeaderTimeout = "Patchbay-Timeout"
	HeaderDepth   = "Patchbay-Depth"
	HeaderMeta    = "Patchbay-Meta"
	HeaderKind    = "Patchbay-Kind"
	HeaderOnly    = "Patchbay-Only"
	HeaderHost    = "Patchbay-Host"

	// HeaderSent has the sender's clock and the end of its inbox. It is left out where there is no room for it.
	HeaderSent = "Patchbay-Sent"

	headerChain    = "Patchbay-Chain"
	headerKindName = "Patchbay-Kind-Name"
	headerMark     = "Patchbay-Mark"
	headerNamed    = "Patchbay-Named"
)

// Verbs of the subjects _PB.<verb>.<addressee>.<topic>. The topic comes last,
// so that one NATS permission guards all the ways to it.
const (
	Call   = "call"
	Cancel = "cancel"
	Tell   = "tell"
	Ask    = "ask"
	Who    = "who"
)

// All addresses every host of a topic.
const All = "all"

// Wild starts the subjects on which the hosts of wildcard topics announce themselves.
const Wild = pattern.Reserved + "wild"

// Subject joins a verb, an addressee and a topic.
func Subject(verb, addressee, topic string) string {
	return pattern.Reserved + verb + "." + addressee + "." + topic
}

// Split takes a Subject apart.
func Split(subject string) (verb, topic string) {
	verb, rest, _ := strings.Cut(strings.TrimPrefix(subject, pattern.Reserved), ".")
	_, topic, _ = strings.Cut(rest, ".")
	return verb, topic
}

// Addressee returns the part of a Subject between its verb and its topic.
func Addressee(subject string) string {
	_, rest, _ := strings.Cut(strings.TrimPrefix(subject, pattern.Reserved), ".")
	addressee, _, _ := strings.Cut(rest, ".")
	return addressee
}

// IsName reports whether s can name a service or a host.
func IsName(s string) bool {
	return s != "" && len(s) <= 128 && !strings.ContainsFunc(s, NotInName)
}

// NotInName reports whether a name cannot hold r.
func NotInName(r rune) bool {
	return r != '-' && r != '_' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
}

// ToName makes any text into a name, or "".
func ToName(s string) string {
	name := strings.Join(strings.FieldsFunc(s, NotInName), "-")
	return name[:min(len(name), 128)]
}

// ListenerQueue starts the names of listeners' default queue groups.
const ListenerQueue = "patchbay.on."

// Keys of the metadata in a host's answers to NATS micro's discovery. Package discovery reads them into its fields.
const (
	InfoPattern  = "patchbay.pattern"
	InfoKind     = "patchbay.kind"
	InfoReserved = "patchbay.reserved"
	InfoOmitted  = "patchbay.omitted"
	InfoTypes    = "patchbay.types"
	InfoWeight   = "patchbay.weight"
	InfoGuards   = "patchbay.guards"
	InfoActive   = "patchbay.active"
	InfoDropped  = "patchbay.dropped"
	InfoP50      = "patchbay.p50"
	InfoP99      = "patchbay.p99"
)

// Publishable returns a topic itself or, since nobody can publish to a wildcard,
// the subject that stands for the wildcard topics with its first part.
func Publishable(topic string) string {
	if !wildcard.Has(topic) {
		return topic
	}
	if first, _, _ := strings.Cut(topic, "."); first != "*" && first != ">" {
		return Wild + "." + first
	}
	return Wild
}

// WildSubjects lists the Publishable subjects of the wildcard topics that can overlap topic.
func WildSubjects(topic string) []string {
	if first, _, nested := strings.Cut(topic, "."); nested || first == ">" {
		return []string{Wild, Wild + "." + first}
	}
	return []string{Wild}
}
