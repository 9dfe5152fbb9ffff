package streaming

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/url"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// Everything in this file is stored, and outlives a release. A change needs a new version.
const (
	formatVersion = "1"

	deadStream  = "PATCHBAY1_DEAD"
	stateStream = "PATCHBAY1_STATE"

	ownPrefix = "$PATCHBAY.1."
	// Each of these goes on with a consumer's name.
	letterPrefix   = ownPrefix + "dead.letter."
	bodyPrefix     = ownPrefix + "dead.body."
	replayPrefix   = ownPrefix + "dead.replay."
	positionPrefix = ownPrefix + "state.position."
	attemptPrefix  = ownPrefix + "state.attempt."
	membersPrefix  = ownPrefix + "members." // not stored

	headerMeta = "Patchbay-Meta"

	deadHeaders    = "Patchbay-Dead-"
	headerSubject  = deadHeaders + "Subject"
	headerStream   = deadHeaders + "Stream"
	headerSequence = deadHeaders + "Sequence"
	headerTime     = deadHeaders + "Time"
	headerID       = deadHeaders + "Id"
	headerGroup    = deadHeaders + "Group"
	headerCause    = deadHeaders + "Cause"
	headerReason   = deadHeaders + "Reason"
	headerAttempts = deadHeaders + "Attempts"
	headerBody     = deadHeaders + "Body"

	// Keys of the metadata of streams and consumers.
	keyFormat = "patchbay.format"
	keyGroup  = "patchbay.group"
	keyKind   = "patchbay.kind"
	keyEpoch  = "patchbay.epoch"
)

var traceHeaders = []string{"traceparent", "tracestate"}

// storedName is a label that people can read, and a hash that keeps it unique.
func storedName(label string, identity ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(identity, "\x00")))
	label = strings.Map(func(r rune) rune {
		if r == '-' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' {
			return r
		}
		return '_'
	}, label)
	return fmt.Sprintf("%s_%x", clip(label, 32), sum[:8])
}

func streamName(subject string) string { return "PATCHBAY1_" + storedName(subject, subject) }

// identity says whose position a consumer keeps.
type identity struct {
	kind     string
	group    string // for people
	consumer string
}

func identify(o Subscription, client, instance string) identity {
	kind, scope, group := "durable", client, client
	switch {
	case o.FanOut:
		kind, scope = "fan-out", instance
	case o.Queue != "" && o.Ephemeral:
		kind, scope, group = "ephemeral-queue", o.Queue, o.Queue
	case o.Queue != "":
		kind, scope, group = "queue", o.Queue, o.Queue
	case o.Ephemeral:
		kind = "ephemeral"
	}
	if o.Durable != "" && o.Durable != group {
		group += ":" + o.Durable
	}
	return identity{kind, clip(group, driver.MaxQueueName), storedName(group, kind, scope, o.Durable, o.Subject)}
}

// storedID is a user's message ID as the stream sees it. A stream compares IDs
// across its subjects, so where it has several the subject is part of the ID.
// So it is of an ID that starts with the subject, which a reader would take off.
func storedID(id, subject string, streamSubjects []string) string {
	if len(streamSubjects) == 1 && streamSubjects[0] == subject && !strings.HasPrefix(id, subject+" ") {
		return id
	}
	return subject + " " + id
}

func isCredential(key string) bool { return strings.EqualFold(key, core.MetaAuthorization) }

func encodeMeta(meta map[string]string) string {
	query := url.Values{}
	for key, value := range meta {
		if !isCredential(key) {
			query.Set(key, value)
		}
	}
	return query.Encode()
}

// decodeMeta returns what it could read, also with an error.
func decodeMeta(text string) (map[string]string, error) {
	if len(text) > driver.MaxMeta {
		return nil, ErrParse.Withf("header %s has %d bytes, and the limit is %d", headerMeta, len(text), driver.MaxMeta)
	}
	query, err := url.ParseQuery(text)
	if err != nil {
		err = ErrParse.Withf("header %s is not of the form a=1&b=2", headerMeta)
	}
	meta := make(map[string]string, len(query))
	for key := range query {
		if !isCredential(key) {
			meta[key] = query.Get(key)
		}
	}
	return meta, err
}

func hasPrefixFold(text, prefix string) bool {
	return len(text) >= len(prefix) && strings.EqualFold(text[:len(prefix)], prefix)
}

// portable copies a message's headers for storing elsewhere: without
// credentials, a dead letter's own, or those that instruct the server.
func portable(header nats.Header) nats.Header {
	kept := nats.Header{}
	maps.Copy(kept, header)
	maps.DeleteFunc(kept, func(key string, _ []string) bool {
		return isCredential(key) || hasPrefixFold(key, "Nats-") || hasPrefixFold(key, deadHeaders) || strings.EqualFold(key, headerMeta)
	})
	meta, _ := decodeMeta(header.Get(headerMeta)) // what cannot be read might be a credential
	if text := encodeMeta(meta); text != "" {
		kept.Set(headerMeta, text)
	}
	return kept
}
