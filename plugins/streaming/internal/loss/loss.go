// Package loss tells from two positions of a consumer whether its stream dropped
// messages that it had not handled. It asks no server and changes nothing.
package loss

import (
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/wildcard"
)

// Change is what became of one consumer between two looks at it.
type Change struct {
	Subject  string // the consumer's filter
	Was, Now format.Position
	Stream   *jetstream.StreamInfo // as it is now
	Away     bool                  // no member has read since Was, as far as the server shows
}

func passed(p format.Position) uint64 { return max(p.Delivered, p.Removed) }

func (c Change) delivered() uint64 { return c.Now.Deliveries - c.Was.Deliveries }

// rewound reports whether the server lost recent progress, which repeats messages.
func (c Change) rewound() bool {
	return c.Now.Deliveries < c.Was.Deliveries || passed(c.Now) < passed(c.Was)
}

// full reports whether enough is unread for a limit for each subject to have dropped some.
func (c Change) full() bool {
	cfg := c.Stream.Config
	return c.limits() && cfg.MaxMsgsPerSubject > 0 && !cfg.DiscardNewPerSubject && c.Now.Unread >= uint64(cfg.MaxMsgsPerSubject)
}

// limits reports whether the stream keeps a message that has been acknowledged.
func (c Change) limits() bool { return c.Stream.Config.Retention == jetstream.LimitsPolicy }

// alone reports whether every message of the stream is the consumer's.
func (c Change) alone() bool {
	cfg := c.Stream.Config
	return len(cfg.Sources) == 0 && cfg.Mirror == nil && cfg.SubjectTransform == nil &&
		!slices.ContainsFunc(cfg.Subjects, func(subject string) bool { return !wildcard.Covers(c.Subject, subject) })
}

// dropsOldest reports whether a limit can take the first messages of the stream, whatever their subject.
func (c Change) dropsOldest() bool {
	cfg := c.Stream.Config
	return cfg.MaxAge > 0 || cfg.AllowMsgTTL || c.limits() && cfg.Discard == jetstream.DiscardOld && (cfg.MaxMsgs > 0 || cfg.MaxBytes > 0)
}

// Detect returns ErrSkipped if the two positions show a loss.
func Detect(c Change) error {
	if c.intact() {
		return nil
	}
	return c.counted()
}

// intact reports whether the stream has all that the consumer needed.
func (c Change) intact() bool {
	state := c.Stream.State
	return max(c.Now.Removed+1, state.FirstSeq) <= c.Was.Floor+1 && state.NumDeleted == 0
}

// Contradicts reports whether the consumer shows a loss and the stream none. A purge may
// have come between the looks at the two, so Detect needs a later look at the stream.
func (c Change) Contradicts() bool { return c.intact() && c.counted() != nil }

func (c Change) counted() error {
	was, now, alone := c.Was, c.Now, c.alone()
	switch moved, delivered := passed(now)-passed(was), c.delivered(); {
	case c.rewound():
	case alone && moved > delivered:
		return fault.ErrSkipped.Withf("stream %s dropped at least %d unread after sequence %d", now.Stream, moved-delivered, was.Floor)
	// In a stream with other subjects, only the counts can prove a loss.
	case !alone && was.Unread > delivered+now.Unread:
		return fault.ErrSkipped.Withf("stream %s dropped at least %d unread after sequence %d", now.Stream, was.Unread-delivered-now.Unread, was.Floor)
	case !alone && (c.dropsOldest() || c.full()) && now.Removed > max(now.Delivered, was.Seen, was.Removed) && (c.Away || now.Unread > 0),
		c.limits() && c.Away && delivered == 0 && was.Unacked > 0 && now.Removed > max(was.Floor, was.Removed):
		return fault.ErrSkipped.Withf("stream %s may have dropped some between sequences %d and %d", now.Stream, was.Floor+1, now.Removed)
	}
	return nil
}

// Hidden reports whether a loss could have escaped Detect. In a shared stream, a message
// that came and went while nobody read changes no count of the consumer's. It
// leaves only a gap in the sequences, which does not say whose it was.
func (c Change) Hidden() bool { return c.Away && !c.alone() && !c.rewound() }

func (c Change) vanished() bool { return c.delivered() == 0 && c.Now.Unacked < c.Was.Unacked }

// DetectHidden looks for a Hidden loss. First is the first sequence that the stream has
// of the subject, or 0. Stream should list its deleted sequences. If it cannot tell whose
// messages are gone, it returns no error, and the most that there can be of them.
func DetectHidden(c Change, first uint64) (doubtful uint64, _ error) {
	if c.Now.Unread == 0 && first > c.Now.Delivered { // the server counts a message a moment after it has stored it
		c.Now.Unread, c.Now.Seen = 1, max(c.Now.Delivered, c.Was.Seen)
	}
	was, now, name, last := c.Was, c.Now, c.Now.Stream, c.Stream.State.LastSeq
	// A purge moves the consumers of its subject past what it removed, and no others.
	// Where acknowledging removes messages, a member that crashed leaves the same signs.
	purged := (now.Delivered > was.Seen || c.vanished()) && (c.limits() || was.Closed && c.delivered() == 0) && (first == 0 || first > now.Delivered)
	switch unseen := c.gaps(was.Seen, last); {
	case !purged && !c.limits():
	case purged && c.vanished():
		return 0, fault.ErrSkipped.Withf("stream %s was purged of %q, and may have dropped %d unacknowledged", name, c.Subject, was.Unacked-now.Unacked)
	case purged && c.gaps(was.Seen, now.Delivered) > c.delivered():
		return 0, fault.ErrSkipped.Withf("stream %s was purged of %q, and may have dropped some between sequences %d and %d", name, c.Subject, was.Seen+1, now.Delivered)
	case c.full() && c.gaps(now.Seen, last) > 0:
		return 0, fault.ErrSkipped.Withf("stream %s keeps %d for each subject, and may have dropped some after sequence %d", name, c.Stream.Config.MaxMsgsPerSubject, now.Seen)
	case unseen > c.delivered():
		return unseen, nil
	}
	return 0, nil
}

// gaps counts the sequences after one and up to another that the stream no
// longer has. If they are not listed, it is the most that there can be.
func (c Change) gaps(after, upTo uint64) uint64 {
	state := c.Stream.State
	n := max(min(max(state.FirstSeq, 1)-1, upTo), after) - after
	n += uint64(max(state.NumDeleted-len(state.Deleted), 0))
	for _, gap := range state.Deleted {
		if after < gap && gap <= upTo {
			n++
		}
	}
	return min(n, max(upTo, after)-after)
}

// Dropped is the error for a message that left the stream while it waited for another attempt.
func Dropped(sequence uint64) error {
	return fault.ErrSkipped.Withf("the stream dropped sequence %d before its next attempt", sequence)
}
