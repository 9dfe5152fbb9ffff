package requestmany

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// A stream is one act. Its request names an inbox, where the sender publishes
// an opening, numbered chunks, beats and an end. Their reply subject takes the
// caller's credit: the cost of all that it has read. The act's own reply
// carries the count or the error.
const (
	headerStream = "Patchbay-Stream" // an order, on the request
	headerOpen   = "Patchbay-Open"   // an opening
	headerChunk  = "Patchbay-Chunk"  // the chunk's number, from 1
	headerBeat   = "Patchbay-Beat"   // chunks so far
	headerEnd    = "Patchbay-End"    // chunks in all

	// stopWord takes the place of credit when the caller has left.
	stopWord = "stop"
	// chunkHeadroom is what a chunk's header takes of max_payload.
	chunkHeadroom = 64

	minWindow = 1 << 10
	maxWindow = 32 << 20 // half of what a server holds for one connection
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

// errAfterEnd is among a handler's errors once it has sent the end. The caller
// then waits for that, since the error can overtake chunks.
var errAfterEnd = errors.New("the stream has sent its end")

type endedError struct{ error }

func (e endedError) Unwrap() []error { return []error{errAfterEnd, e.error} }

func errMissingChunk(n int64) error { return ErrTruncated.Withf("chunk %d is missing", n) }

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
	if !isSubject(o.inbox) || o.inbox[0] == '$' || o.window < minWindow || o.window > maxWindow || o.beat < minBeat || o.beat > maxBeat {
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
	return topic, ok && isSubject(creditSubject)
}

var epoch = time.Now()

// now reads the monotonic clock.
func now() time.Duration { return time.Since(epoch) }
