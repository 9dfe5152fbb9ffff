// Package format holds the names, subjects, headers and records that streaming
// stores. They outlive a release: a change must be one that older readers ignore.
package format

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/patchbay-go/patchbay/core/driver"
)

// Version is the stored format's.
const Version = "1"

// The plugin's own streams.
const (
	DeadStream  = "PATCHBAY1_DEAD"
	StateStream = "PATCHBAY1_STATE"
	TimerStream = "PATCHBAY1_TIMERS"
)

// Prefixes of the plugin's own subjects. From LetterPrefix on, each goes on with a consumer's name.
const (
	OwnPrefix   = "$PATCHBAY.1."
	DeadPrefix  = OwnPrefix + "dead."
	StatePrefix = OwnPrefix + "state."
	TimerPrefix = OwnPrefix + "timer."

	LetterPrefix   = DeadPrefix + "letter."
	BodyPrefix     = DeadPrefix + "body."
	ReplayPrefix   = DeadPrefix + "replay."
	PositionPrefix = StatePrefix + "position."
	AttemptPrefix  = StatePrefix + "attempt."
	MembersPrefix  = OwnPrefix + "members." // not stored
)

// Keys of the metadata of streams and consumers.
const (
	KeyFormat = "patchbay.format"
	KeyGroup  = "patchbay.group"
	KeyKind   = "patchbay.kind"
	KeyEpoch  = "patchbay.epoch"
	// KeyOrder is on a consumer that members have read in order of keys.
	KeyOrder = "patchbay.order"
)

// Clip shortens text to at most size bytes of valid UTF-8.
func Clip(text string, size int) string {
	return strings.ToValidUTF8(text[:min(len(text), size)], "")
}

func label(text string) string {
	return Clip(strings.Map(func(r rune) rune {
		if r == '-' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' {
			return r
		}
		return '_'
	}, text), 32)
}

// name is a label that people can read, and a hash that keeps it unique.
func name(text string, identity ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(identity, "\x00")))
	return fmt.Sprintf("%s_%x", label(text), sum[:8])
}

// StreamName names the stream that is made for a subject.
func StreamName(subject string) string { return "PATCHBAY1_" + name(subject, subject) }

// Domain is the name of a JetStream domain, or "" for none.
type Domain string

// Token returns the domain as one part of a subject.
func (d Domain) Token() string { return cmp.Or(string(d), "_") }

// Inlet returns the subject under which one of the plugin's own reaches this domain's stream
// alone. A leaf link carries the plain subject to the stream of every domain.
func (d Domain) Inlet(subject string) string {
	return OwnPrefix + "in." + d.Token() + "." + strings.TrimPrefix(subject, OwnPrefix)
}

// Kind says who shares a position, and how long it lasts.
type Kind string

// The kinds of position.
const (
	Durable        Kind = "durable"
	Queue          Kind = "queue"
	Ephemeral      Kind = "ephemeral"
	EphemeralQueue Kind = "ephemeral-queue"
	FanOut         Kind = "fan-out"
)

// Lasts reports whether the position outlives its members.
func (k Kind) Lasts() bool { return k == Durable || k == Queue }

// Identity says whose position a consumer keeps.
type Identity struct {
	Kind     Kind
	Group    string // for people
	Consumer string
}

// Identify names a position. The scope is the group, except for a fan-out, whose scope is its process.
func Identify(kind Kind, group, scope, durable, subject string) Identity {
	if durable != "" && durable != group {
		group += ":" + durable
	}
	return Identity{kind, Clip(group, driver.MaxQueueName), name(group, string(kind), scope, durable, subject)}
}

// Metadata returns the metadata of a new consumer for the position.
func (id Identity) Metadata(epoch string) map[string]string {
	return map[string]string{KeyFormat: Version, KeyGroup: id.Group, KeyKind: string(id.Kind), KeyEpoch: epoch}
}
