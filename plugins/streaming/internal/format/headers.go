package format

import (
	"maps"
	"net/url"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
)

// HeaderMeta carries a call's metadata.
const HeaderMeta = "Patchbay-Meta"

// MaxHeaders is the most bytes of headers that leave room for a dead
// letter's own, within the 64 KiB that JetStream stores.
const MaxHeaders = 60 << 10

// TraceHeaders are the headers of the W3C trace context.
var TraceHeaders = []string{"traceparent", "tracestate"}

// HeaderSize returns the bytes that the headers take on the wire.
func HeaderSize(header nats.Header) int {
	size := len("NATS/1.0\r\n\r\n")
	for key, values := range header {
		for _, value := range values {
			size += len(key) + len(value) + len(": \r\n")
		}
	}
	return size
}

// StoredID is a user's message ID as the stream sees it. A stream compares IDs
// across its subjects, so the subject is part of the ID unless the stream is, or was
// made as, that subject's alone. It is also part of an ID that starts with the subject,
// which GivenID would take off.
func StoredID(id, subject string, stream *jetstream.StreamConfig) string {
	alone := len(stream.Subjects) == 1 && stream.Subjects[0] == subject || stream.Name == StreamName(subject)
	if alone && !strings.HasPrefix(id, subject+" ") {
		return id
	}
	return subject + " " + id
}

// GivenID returns the ID that a stored message's publisher gave it.
func GivenID(subject string, header nats.Header) string {
	if id := header.Get(headerTimerID); id != "" {
		return id
	}
	id := header.Get(jetstream.MsgIDHeader)
	if rest, scoped := strings.CutPrefix(id, subject); scoped && strings.HasPrefix(rest, " ") {
		return rest[1:]
	}
	return id
}

func isCredential(key string) bool { return strings.EqualFold(key, core.MetaAuthorization) }

// IsReserved reports whether users may not store a header of that name.
func IsReserved(key string) bool {
	return isCredential(key) || hasPrefixFold(key, "Nats-") || hasPrefixFold(key, "Patchbay-")
}

// EncodeMeta returns the value of HeaderMeta, without credentials.
func EncodeMeta(meta map[string]string) string {
	query := url.Values{}
	for key, value := range meta {
		if !isCredential(key) {
			query.Set(key, value)
		}
	}
	return query.Encode()
}

// DecodeMeta returns what it could read, also with an error.
func DecodeMeta(text string) (map[string]string, error) {
	if len(text) > driver.MaxMeta {
		return nil, fault.ErrParse.Withf("header %s has %d bytes, and the limit is %d", HeaderMeta, len(text), driver.MaxMeta)
	}
	query, err := url.ParseQuery(text)
	if err != nil {
		err = fault.ErrParse.Withf("header %s is not of the form a=1&b=2", HeaderMeta)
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
		return isCredential(key) || hasPrefixFold(key, "Nats-") || hasPrefixFold(key, deadHeaders) || strings.EqualFold(key, HeaderMeta)
	})
	meta, _ := DecodeMeta(header.Get(HeaderMeta)) // what cannot be read might be a credential
	if text := EncodeMeta(meta); text != "" {
		kept.Set(HeaderMeta, text)
	}
	return kept
}
