package stream

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/wildcard"
)

// The formats of a stream's chunks.
const (
	FormatJSON  = "json"
	FormatBytes = "bytes"
)

// Forever stands for no time limit.
const Forever = 100 * 365 * 24 * time.Hour

// Kind is that of a stream's act.
var Kind = driver.NewKind("stream", driver.LongLived)

// A stream is one act. Its request names an inbox, where the sender publishes an
// opening, numbered chunks, beats and an end. Their reply subject takes the caller's
// credit, which is the cost of all that it has read, and after it the sum of its
// grants: see budget. The act's own reply carries the count or the error.
const (
	// HeaderChunk has a chunk's number, from 1.
	HeaderChunk = "Patchbay-Chunk"

	headerStream = "Patchbay-Stream" // an order, on the request
	headerGrant  = "Patchbay-Grant"  // the first grant, on the request
	headerOpen   = "Patchbay-Open"   // an opening
	headerBeat   = "Patchbay-Beat"   // chunks so far
	headerEnd    = "Patchbay-End"    // chunks in all
	headerUsage  = "Patchbay-Usage"  // a usage, on all but chunks, from a sender that keeps to its grants
	// headerHeaders has the handler's headers as a URL query, on a beat before the first
	// chunk. That chunk or the end then has headersSent there, so that their loss shows.
	headerHeaders = "Patchbay-Headers"
	headersSent   = "-"

	// stopWord takes the place of credit when the caller has left.
	stopWord = "stop"
	// chunkHeadroom is what a chunk's header takes of max_payload.
	chunkHeadroom = 64

	// MinWindow and MaxWindow bound a window. The latter is half of what a server holds for one connection.
	MinWindow = 1 << 10
	MaxWindow = 32 << 20
	// windowChunks is how many chunks fit in a window, however small they are.
	windowChunks = 1024

	minBeat = 10 * time.Millisecond
	maxBeat = time.Second
	// missedBeats is how many beats of silence make one side give the other up.
	missedBeats = 9
)

// summary is the reply to a stream's act.
type summary struct {
	Chunks int64  `json:"chunks"`
	Sender string `json:"patchbay.sender"` // its subject for credit, which tells it from an earlier try
}

// order is what a caller asks of a sender.
type order struct {
	inbox  string
	window int64
	beat   time.Duration
}

func (o order) header() string { return fmt.Sprintf("%s %d %s", o.inbox, o.window, o.beat) }

// cost is what a chunk takes of the window.
func (o order) cost(chunk []byte) int64 { return max(int64(len(chunk)), o.window/windowChunks) }

func (o order) silence() time.Duration { return missedBeats * o.beat }

func parseOrder(text string) (o order, err error) {
	if parts := strings.Split(text, " "); len(parts) == 3 {
		o.inbox = parts[0]
		o.window, _ = strconv.ParseInt(parts[1], 10, 64) // 0 is out of range
		o.beat, _ = time.ParseDuration(parts[2])
	}
	if !wildcard.Publishable(o.inbox) || o.inbox[0] == '$' || o.window < MinWindow || o.window > MaxWindow || o.beat < minBeat || o.beat > maxBeat {
		return order{}, core.ErrInvalid.Withf("header %s must hold an inbox, a window and a beat", headerStream)
	}
	return o, nil
}

// opening is what a sender tells its caller first.
type opening struct {
	format string
	idle   time.Duration // the route's, or 0
	timed  bool          // the call has a deadline of its own
	tapped bool          // credit may also come on the topic subject
}

func (o opening) header() string {
	return fmt.Sprintf("%s %s %t %t", o.format, o.idle, o.timed, o.tapped)
}

func parseOpening(text string) (o opening, ok bool) {
	parts := strings.Split(text, " ")
	if len(parts) != 4 {
		return o, false
	}
	idle, err := time.ParseDuration(parts[1])
	o = opening{parts[0], idle, parts[2] == "true", parts[3] == "true"}
	return o, err == nil && idle >= 0 && (o.format == FormatJSON || o.format == FormatBytes)
}

func topicOf(creditSubject string) (topic string, ok bool) {
	topic, ok = driver.TopicBehind(creditSubject)
	return topic, ok && wildcard.Publishable(creditSubject)
}

// usage is what a sender says about its grants.
type usage struct {
	used int64 // the weight of its chunks, and what it has given back
	want int64 // the weight of a chunk that waits for a grant, or 0
}

func (u usage) header() string { return decimal(u.used) + " " + decimal(u.want) }

func parseUsage(text string) (u usage, ok bool) {
	used, want, _ := strings.Cut(text, " ")
	var usedOK bool
	u.used, usedOK = parseCount(used)
	u.want, ok = parseCount(want)
	return u, ok && usedOK
}

// parseCount takes no number so large that sums could overflow.
func parseCount(text string) (int64, bool) {
	n, err := strconv.ParseUint(text, 10, 60)
	return int64(n), err == nil //nolint:gosec // it has 60 bits
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }
