package format

import (
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"
)

// Position is a consumer's progress. The server moves a consumer past purged
// messages and forgets a deleted one, so a copy is the only way to notice either.
type Position struct {
	Stream  string `json:"stream"`
	Created int64  `json:"created"` // the stream, in Unix nanoseconds
	Epoch   string `json:"epoch"`   // tells the consumer from others of its name

	Floor      uint64 `json:"floor"`      // all up to here is settled
	Delivered  uint64 `json:"delivered"`  // the last sequence that the consumer has looked at
	Seen       uint64 `json:"seen"`       // nothing up to here is unread
	Removed    uint64 `json:"removed"`    // all up to here has left the stream
	Deliveries uint64 `json:"deliveries"` // with redeliveries
	Unacked    uint64 `json:"unacked"`
	Unread     uint64 `json:"unread"`

	Closed bool `json:"closed,omitempty"` // a member recorded it as it closed, and no other waited for messages
}

// Bookmark is a Position as it is stored.
type Bookmark struct {
	Position
	// Returned has the acknowledgement subjects of what a closing member handed back, in
	// order. A server that restarts forgets that those messages are to be delivered first.
	Returned []string `json:"returned,omitempty"`
}

// PositionOf returns a consumer's position.
func PositionOf(in *jetstream.StreamInfo, c *jetstream.ConsumerInfo) Position {
	p := Position{
		Stream: in.Config.Name, Created: in.Created.UnixNano(), Epoch: EpochOf(c),
		Floor: FloorOf(c), Delivered: c.Delivered.Stream, Removed: max(in.State.FirstSeq, 1) - 1,
		Deliveries: c.Delivered.Consumer, Unacked: uint64(c.NumAckPending), Unread: c.NumPending,
	}
	if p.Seen = p.Delivered; p.Unread == 0 {
		p.Seen = max(p.Seen, in.State.LastSeq)
	}
	return p
}

// FloorOf returns the sequence up to which a consumer needs no message.
func FloorOf(c *jetstream.ConsumerInfo) uint64 {
	floor := c.AckFloor.Stream
	if c.NumAckPending == 0 {
		floor = c.Delivered.Stream
	}
	return max(floor, max(c.Config.OptStartSeq, 1)-1)
}

// EpochOf returns what tells a consumer from earlier ones of its name.
func EpochOf(c *jetstream.ConsumerInfo) string {
	if epoch := c.Config.Metadata[KeyEpoch]; epoch != "" {
		return epoch
	}
	return strconv.FormatInt(c.Created.UnixNano(), 36) // somebody made it by hand
}

// InStream reports whether the position is in that very stream, and not in an earlier one of its name.
func (p Position) InStream(in *jetstream.StreamInfo) bool {
	return p.Stream == in.Config.Name && p.Created == in.Created.UnixNano()
}

// Record is what is known of the attempts at one message.
//
// The server's delivery count cannot serve: it also rises for messages that
// only waited in the buffer of a process that stopped. A first delivery needs
// no record unless it fails, so the usual message costs no write.
type Record struct {
	Attempts int    `json:"attempts"`
	State    string `json:"state"`
	Cause    string `json:"cause,omitempty"`
	Reason   string `json:"reason,omitempty"`
}

// What became of a record's last attempt.
const (
	StateWaiting = "waiting" // it failed, or was handed back
	StateRunning = "running" // it never ended, if the message comes again
	StateAlone   = "alone"   // the same, with no other suspect running
	StateDead    = "dead"    // only the dead letter remains to be stored
)

// Crashed reports whether the last attempt never ended.
func (r Record) Crashed() bool { return r.State == StateRunning || r.State == StateAlone }

// RecordSubject is where the Record of a consumer's message is kept.
func RecordSubject(consumer, epoch string, sequence uint64) string {
	return fmt.Sprintf("%s%s.%s.%d", AttemptPrefix, consumer, epoch, sequence)
}
