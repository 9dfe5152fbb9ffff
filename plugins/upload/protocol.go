package upload

import (
	"net/url"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/wildcard"
)

// The request names an inbox. The receiver sends its credit there, as it reads and at
// every beat: the number of chunks that it can take in all. The sender answers each with
// the count of chunks so far, and sends the chunks to the same reply subject. Since both
// numbers are totals, a lost credit does no harm and a lost chunk is noticed.
const (
	headerOffer = "Patchbay-Upload" // on the request
	headerChunk = "Patchbay-Chunk"  // the chunk's number, from 1
	headerBeat  = "Patchbay-Beat"   // chunks so far
	headerEnd   = "Patchbay-End"    // chunks in all
	headerRead  = "Patchbay-Read"   // on a credit: bytes that the handler has read

	maxChunk = 128 << 10
	// chunkHeadroom is what a chunk's header takes of max_payload.
	chunkHeadroom = 64
	// window is how many chunks the sender may be ahead of the handler.
	window = 8
	// missedBeats is how many beats of silence make the receiver give up.
	missedBeats = 9

	forever = 100 * 365 * 24 * time.Hour
)

func encodeOffer(inbox string, file File) string {
	return url.Values{"inbox": {inbox}, "name": {file.Name}, "type": {file.ContentType}, "size": {decimal(file.Size)}}.Encode()
}

func parseOffer(text string) (inbox string, file File, _ error) {
	values, err := url.ParseQuery(text)
	size, sizeErr := strconv.ParseInt(values.Get("size"), 10, 64)
	inbox = values.Get("inbox")
	if wild, subjectErr := wildcard.Check(inbox); err != nil || sizeErr != nil || size < 0 || subjectErr != nil || wild || len(inbox) > 256 || inbox[0] == '$' {
		return "", file, core.ErrInvalid.Withf("header %s must hold an inbox and a size", headerOffer)
	}
	return inbox, File{Name: values.Get("name"), ContentType: values.Get("type"), Size: size}, nil
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

// post takes a message from the sender to the receiver. It does not keep the data.
type post func(header nats.Header, data []byte) error

// localSenders lets a host's handlers read its own uploads without NATS. It maps an inbox to its *sender.
type localSenders struct{ sync.Map }
