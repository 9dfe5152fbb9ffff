package streaming

import (
	"context"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/wildcard"
)

const (
	// maxGaps is the most deleted sequences that a stream is asked to list.
	maxGaps          = 100_000
	terminatedPrefix = "$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED."
)

// change is what became of one consumer between two looks at it.
type change struct {
	was, now position
	in       *jetstream.StreamInfo
	away     bool // no member has read since was, as far as the server shows
}

func (c change) delivered() uint64 { return c.now.Deliveries - c.was.Deliveries }

// rewound reports whether the server lost recent progress, which repeats messages.
func (c change) rewound() bool {
	return c.now.Deliveries < c.was.Deliveries || c.now.passed() < c.was.passed()
}

// full reports whether enough is unread for a limit for each subject to have dropped some.
func (c change) full() bool {
	cfg := c.in.Config
	return cfg.Retention == jetstream.LimitsPolicy && cfg.MaxMsgsPerSubject > 0 && !cfg.DiscardNewPerSubject && c.now.Unread >= uint64(cfg.MaxMsgsPerSubject)
}

func (s *Sub) skipped(format string, args ...any) {
	s.troubles.report(troubleSkipped, ErrSkipped.Withf(format, args...))
}

// reportLoss reports what two positions show, and whether there was anything.
func (s *Sub) reportLoss(c change) bool {
	was, now, cfg := c.was, c.now, c.in.Config
	alone := s.aloneIn(cfg)
	switch moved, delivered := now.passed()-was.passed(), c.delivered(); {
	case c.rewound() || now.Removed <= was.Floor && c.in.State.NumDeleted == 0:
		return false
	case alone && moved > delivered:
		s.skipped("stream %s dropped at least %d unread after sequence %d", now.Stream, moved-delivered, was.Floor)
	// In a stream with other subjects, only the counts can prove a loss.
	case !alone && was.Unread > delivered+now.Unread:
		s.skipped("stream %s dropped at least %d unread after sequence %d", now.Stream, was.Unread-delivered-now.Unread, was.Floor)
	case !alone && (dropsOldest(cfg) || c.full()) && now.Removed > max(now.Delivered, was.Seen, was.Removed) && (c.away || now.Unread > 0),
		cfg.Retention == jetstream.LimitsPolicy && c.away && delivered == 0 && was.Unacked > 0 && now.Removed > max(was.Floor, was.Removed):
		s.skipped("stream %s may have dropped some between sequences %d and %d", now.Stream, was.Floor+1, now.Removed)
	default:
		return false
	}
	return true
}

// aloneIn reports whether every message of a stream is the subscription's.
func (s *Sub) aloneIn(cfg jetstream.StreamConfig) bool {
	return len(cfg.Sources) == 0 && !slices.ContainsFunc(cfg.Subjects, func(subject string) bool { return !wildcard.Covers(s.opts.Subject, subject) })
}

// dropsOldest reports whether a limit can take the first messages of a stream, whatever their subject.
func dropsOldest(cfg jetstream.StreamConfig) bool {
	return cfg.MaxAge > 0 || cfg.AllowMsgTTL ||
		cfg.Retention == jetstream.LimitsPolicy && cfg.Discard == jetstream.DiscardOld && (cfg.MaxMsgs > 0 || cfg.MaxBytes > 0)
}

// reportAbsence looks for what was lost before the subscription opened. In a
// shared stream, a message that came and went meanwhile changes no count of the
// consumer's, and leaves only a gap in the sequences that does not say whose it was.
func (s *Sub) reportAbsence(ctx context.Context, t jetstream.Stream, c change) error {
	was, now, cfg := c.was, c.now, c.in.Config
	if s.reportLoss(c) || s.aloneIn(cfg) || c.rewound() || !c.away {
		return nil
	}
	// A purge moves the consumers of its subject past what it removed, and no others.
	moved, vanished := now.Delivered > was.Seen, c.delivered() == 0 && now.Unacked < was.Unacked
	// Where acknowledging removes messages, a member that crashed leaves the same signs.
	purged := (moved || vanished) && (cfg.Retention == jetstream.LimitsPolicy || was.Closed && c.delivered() == 0)
	if purged {
		first, err := t.GetMsg(ctx, 1, jetstream.WithGetMsgSubject(s.opts.Subject))
		if err != nil && !isMissing(err) {
			return err
		}
		purged = err != nil || first.Sequence > now.Delivered
	}
	if !purged && cfg.Retention != jetstream.LimitsPolicy {
		return nil
	}
	gaps, err := s.gaps(ctx, c.in)
	if err != nil {
		return err
	}
	switch unseen := gaps(was.Seen, c.in.State.LastSeq); {
	case purged && vanished:
		s.skipped("stream %s was purged of %q, and may have dropped %d unacknowledged", cfg.Name, s.opts.Subject, was.Unacked-now.Unacked)
	case purged && gaps(was.Seen, now.Delivered) > c.delivered():
		s.skipped("stream %s was purged of %q, and may have dropped some between sequences %d and %d", cfg.Name, s.opts.Subject, was.Seen+1, now.Delivered)
	case c.full() && gaps(now.Seen, c.in.State.LastSeq) > 0:
		s.skipped("stream %s keeps %d for each subject, and may have dropped some after sequence %d", cfg.Name, cfg.MaxMsgsPerSubject, now.Seen)
	case unseen > c.delivered():
		s.troubles.warn("messages of unknown subjects came and went while the subscription was closed", "stream", cfg.Name, "after", was.Seen, "up_to", unseen)
	}
	return nil
}

// gaps returns a count of the sequences after one and up to another that a
// stream no longer has. If there are too many to list, it is the most that there can be.
func (s *Sub) gaps(ctx context.Context, in *jetstream.StreamInfo) (func(after, upTo uint64) uint64, error) {
	if n := in.State.NumDeleted; n > 0 && n <= maxGaps {
		t, err := s.streams.js.Stream(ctx, in.Config.Name)
		if err == nil {
			in, err = t.Info(ctx, jetstream.WithDeletedDetails(true))
		}
		if err != nil {
			return nil, err
		}
	}
	state := in.State
	return func(after, upTo uint64) uint64 {
		n := max(min(max(state.FirstSeq, 1)-1, upTo), after) - after
		n += uint64(max(state.NumDeleted-len(state.Deleted), 0))
		for _, gap := range state.Deleted {
			if after < gap && gap <= upTo {
				n++
			}
		}
		return min(n, max(upTo, after)-after)
	}, nil
}

// reportPurgedRetries looks at failed messages that the consumer has passed
// without bringing them back here. A purge sends no advisory, but a member that
// had such a message would have recorded its attempt, unless it forwards.
func (s *Sub) reportPurgedRetries(ctx context.Context, c change) {
	passed := map[uint64]int{}
	s.mu.Lock()
	f := s.main
	for sequence, attempts := range f.retrying {
		if sequence <= c.now.Floor {
			passed[sequence] = attempts
			delete(f.retrying, sequence)
		}
	}
	s.mu.Unlock()
	for sequence, attempts := range passed {
		if s.opts.Forward || sequence > c.now.Removed && c.in.State.NumDeleted == 0 {
			continue
		}
		var r record
		if s.streams.recall(ctx, s.recordSubject(f, sequence), &r) != nil {
			return
		}
		if r.State == stateWaiting && r.Attempts == attempts {
			s.reportDropped(sequence)
			return
		}
	}
}

// onTerminated hears of delivered messages that left the stream before they
// were acknowledged. One that this process has is still handled.
func (s *Sub) onTerminated(msg *nats.Msg) {
	var advisory struct {
		Stream   string `json:"stream"`
		Sequence uint64 `json:"stream_seq"`
		Reason   string `json:"reason"`
	}
	if codec.Unmarshal(msg.Data, &advisory) != nil || advisory.Stream == deadStream || !strings.Contains(advisory.Reason, "deleted") {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.main == nil {
		return
	}
	if d := s.main.held[advisory.Sequence]; d != nil {
		d.dropped = true
	} else if _, waits := s.main.retrying[advisory.Sequence]; waits {
		s.reportDropped(advisory.Sequence)
	}
}

func (s *Sub) reportDropped(sequence uint64) {
	s.skipped("the stream dropped sequence %d before its next attempt", sequence)
}
