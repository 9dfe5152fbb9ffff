package format

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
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

	// maxStoredHeaders is JetStream's limit.
	maxStoredHeaders = 1<<16 - 1
)

// MaxReason is how much of an error a dead letter keeps.
const MaxReason = 1024

// Why a message became a dead letter.
const (
	CauseAttempts  = "attempts"
	CausePermanent = "permanent"
	CauseParse     = "parse"
	CauseCrash     = "crash"
)

// Original is a message as its publisher stored it.
type Original struct {
	Stream    string
	Subject   string
	Sequence  uint64
	Time      time.Time
	MessageID string
	Header    nats.Header
	Data      []byte
}

// Letter is a message that one subscription gave up.
type Letter struct {
	Original
	ID              uint64 // its sequence in the dead-letter stream
	Group, Consumer string
	Cause, Reason   string
	Attempts        int
	Failed          time.Time
	BodyAt          uint64 // the sequence of a body that is stored apart, or 0
}

// ReadLetter reads a dead letter or a replay.
func ReadLetter(msg *jetstream.RawStreamMsg) Letter {
	h := msg.Header
	stored, _ := time.Parse(time.RFC3339Nano, h.Get(headerTime)) // zero stands for unknown
	return Letter{
		ID: msg.Sequence, Group: h.Get(headerGroup), Consumer: msg.Subject[strings.LastIndexByte(msg.Subject, '.')+1:],
		Cause: h.Get(headerCause), Reason: h.Get(headerReason), Attempts: int(number(h, headerAttempts)), Failed: msg.Time,
		BodyAt: number(h, headerBody),
		Original: Original{
			Stream: h.Get(headerStream), Subject: h.Get(headerSubject), Sequence: number(h, headerSequence), Time: stored,
			MessageID: h.Get(headerID), Header: portable(h), Data: msg.Data,
		},
	}
}

// Message returns the letter in its stored form, under LetterPrefix or ReplayPrefix. The ID makes storing it twice harmless.
func (l Letter) Message(prefix, id string) *nats.Msg {
	h := portable(l.Header)
	for key, value := range map[string]string{
		jetstream.MsgIDHeader: id, headerGroup: l.Group, headerCause: l.Cause, headerReason: l.Reason,
		headerAttempts: strconv.Itoa(l.Attempts), headerStream: l.Stream, headerSubject: l.Subject,
		headerSequence: strconv.FormatUint(l.Sequence, 10), headerTime: l.Time.Format(time.RFC3339Nano), headerID: l.MessageID,
	} {
		if value != "" {
			h.Set(key, value)
		}
	}
	if l.BodyAt != 0 {
		h.Set(headerBody, strconv.FormatUint(l.BodyAt, 10))
		l.Data = nil
	}
	// Another client's message may have used up the room for headers. Its largest give way.
	for HeaderSize(h) > maxStoredHeaders {
		size := func(key string) int { return HeaderSize(nats.Header{key: h[key]}) }
		delete(h, slices.MaxFunc(slices.Sorted(maps.Keys(h)), func(a, b string) int { return size(a) - size(b) }))
	}
	return &nats.Msg{Subject: prefix + l.Consumer, Header: h, Data: l.Data}
}

func number(header nats.Header, key string) uint64 {
	n, _ := strconv.ParseUint(header.Get(key), 10, 63) // 0 stands for unknown
	return n
}
