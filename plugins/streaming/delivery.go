package streaming

import (
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// Delivery describes the stored message that a handler has. Do not change its fields.
type Delivery struct {
	Subject  string
	Sequence uint64    // in its stream
	Time     time.Time // when it was stored
	ID       string    // the publisher's, or a random one; "" if another client gave none
	Header   nats.Header
	// Deliveries counts how often the server has sent it, also to processes that stopped before they came to it.
	Deliveries int
	// Attempt counts how often a handler has had it, with this time.
	Attempt int
	// Replayed is set if it was a dead letter.
	Replayed bool

	sub      *Sub
	feed     *feed
	position uint64 // in the feed's stream, which is not Sequence for a replay
	reply    string
	data     []byte
	origin   string // its stream
	bodyAt   uint64 // where a large replay's body is

	// The worker's.
	record          record // before this attempt
	meta            driver.Meta
	recorded, alone bool
	decoded         bool // a typed handler got it, so it is valid
	took            time.Duration

	deadline atomic.Int64 // on the clock of driver.Now while a handler runs, else 0 or takenOver
	settled  atomic.Bool

	// Guarded by queue.mu.
	key     string
	next    *Delivery
	touched time.Time
	outage  bool        // the link was down while it was held
	dropped bool        // its stream no longer has it
	expiry  *time.Timer // for a manual acknowledgement
}

const takenOver = -1

var errSettled = errors.New("the message is already settled, or its time is up")

// Ack acknowledges the message, from any goroutine. It is for ManualAck:
// otherwise a handler's return does that. If the acknowledgement does not reach
// the server, the message comes again.
func (d *Delivery) Ack() error {
	if d.settled.Swap(true) {
		return errSettled
	}
	d.sub.letGo(d, false)
	d.answer(nil)
	if d.Replayed {
		d.sub.discardReplay(d)
	}
	return nil
}

// Fail ends the attempt as if the handler had returned cause. It is for ManualAck.
func (d *Delivery) Fail(cause error) error {
	if cause == nil {
		cause = errors.New("the handler gave no reason")
	}
	return d.fail(driver.Failure(cause, core.Hop{}))
}

func (d *Delivery) fail(cause error) error {
	if d.settled.Swap(true) {
		return errSettled
	}
	d.sub.fail(d, cause)
	return nil
}

// answer tells the consumer about the message. An empty body acknowledges it.
func (d *Delivery) answer(body []byte) {
	if !d.feed.disowned.Load() {
		_ = d.sub.streams.conn().Publish(d.reply, body) // if it is lost, the message comes again
	}
}

// trace yields the stored trace context.
func (d *Delivery) trace(yield func(key, value string) bool) {
	for _, key := range traceHeaders {
		if value := d.Header.Get(key); value != "" && !yield(key, value) {
			return
		}
	}
}

func (s *Sub) newDelivery(f *feed, msg *nats.Msg, meta *nats.MsgMetadata) *Delivery {
	d := &Delivery{
		Subject: msg.Subject, Sequence: meta.Sequence.Stream, Time: meta.Timestamp.UTC(), Header: msg.Header,
		ID: msg.Header.Get(jetstream.MsgIDHeader), Deliveries: int(meta.NumDelivered),
		sub: s, feed: f, position: meta.Sequence.Stream, reply: msg.Reply, data: msg.Data, origin: f.stream, touched: time.Now(),
	}
	if rest, scoped := strings.CutPrefix(d.ID, d.Subject); scoped && strings.HasPrefix(rest, " ") {
		d.ID = rest[1:]
	}
	if f.replays {
		l := readLetter(&jetstream.RawStreamMsg{Subject: msg.Subject, Header: msg.Header})
		d.Subject, d.Sequence, d.Time, d.ID, d.Header = l.Subject, l.Sequence, l.Time, l.MessageID, l.Header
		d.origin, d.bodyAt, d.Replayed = l.Stream, l.bodyAt, true
	}
	return d
}

func number(header nats.Header, key string) uint64 {
	n, _ := strconv.ParseUint(header.Get(key), 10, 63) // 0 stands for unknown
	return n
}
