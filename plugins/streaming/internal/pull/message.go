package pull

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/plugins/streaming/internal/health"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/loss"
)

// AckPrefix starts every subject on which a message is settled.
const AckPrefix = "$JS.ACK."

// Progress keeps a message from being delivered again, when it is sent to its Reply.
var Progress = []byte("+WPI")

// Message is one that a Feed holds until it is settled.
type Message struct {
	*nats.Msg
	Feed       *Feed
	Position   uint64 // its sequence in the feed's stream
	Time       time.Time
	Deliveries int

	// Guarded by the feed's lock.
	touched time.Time
	queued  bool // the owner has it
	outage  bool // the link was down while it was held
	dropped bool // its stream no longer has it
}

// parse reads a delivery's numbers from the end of its reply subject, as
// nats.Msg.Metadata does, but without the garbage.
func parse(msg *nats.Msg) (_ *Message, delivery uint64, ok bool) {
	rest, ok := strings.CutPrefix(msg.Reply, AckPrefix)
	names := 2 // stream and consumer
	if strings.Count(rest, ".") > 6 {
		names = 4 // after the domain and the account
	}
	for range names {
		_, rest, _ = strings.Cut(rest, ".")
	}
	var numbers [4]uint64
	for i := range numbers {
		var token string
		var err error
		token, rest, _ = strings.Cut(rest, ".")
		numbers[i], err = strconv.ParseUint(token, 10, 63)
		ok = ok && err == nil
	}
	return &Message{Msg: msg, Deliveries: int(numbers[0]), Position: numbers[1], Time: time.Unix(0, int64(numbers[3])).UTC()}, numbers[2], ok
}

// answer tells the consumer about the message. An empty body acknowledges it.
func (m *Message) answer(body []byte) {
	if !m.Feed.disowned.Load() {
		_ = m.Feed.conn.Publish(m.Reply, body) // if it is lost, the message comes again
	}
}

// release stops keeping the message alive. The lock is held.
func (m *Message) release() {
	if m.Feed.held[m.Position] == m {
		delete(m.Feed.held, m.Position)
	}
}

// Ack settles the message.
func (m *Message) Ack() {
	f := m.Feed
	f.mu.Lock()
	m.release()
	f.settled.add(m)
	f.mu.Unlock()
	m.answer(nil)
}

// Retry gives the message back after so many attempts, to be delivered again after a delay.
func (m *Message) Retry(attempts int, delay time.Duration) {
	f := m.Feed
	f.mu.Lock()
	if m.release(); m.dropped {
		f.health.Report(health.Skipped, loss.Dropped(m.Position))
	} else {
		if len(f.retrying) > 2*f.config.MaxAckPending { // other members have taken those
			clear(f.retrying)
		}
		f.retrying[m.Position] = attempts
	}
	f.mu.Unlock()
	m.answer(nak(delay))
}

func nak(delay time.Duration) []byte {
	if delay == 0 {
		return []byte("-NAK")
	}
	return fmt.Appendf(nil, `-NAK {"delay":%d}`, delay)
}

// Dropped takes note that a delivered message has left its stream. One that the feed holds can still be handled.
func (f *Feed) Dropped(position uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if m := f.held[position]; m != nil {
		m.dropped = true
	} else if _, waits := f.retrying[position]; waits {
		f.health.Report(health.Skipped, loss.Dropped(position))
	}
}

// PassedRetries forgets and returns the messages up to a floor that were given to Retry and have not come back, with their attempts.
func (f *Feed) PassedRetries(floor uint64) map[uint64]int {
	f.mu.Lock()
	defer f.mu.Unlock()
	passed := map[uint64]int{}
	for position, attempts := range f.retrying {
		if position <= floor {
			passed[position] = attempts
			delete(f.retrying, position)
		}
	}
	return passed
}
