package streaming

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/wildcard"
)

const (
	// maxWatchInterval is the longest that a deletion or a loss goes unnoticed.
	maxWatchInterval = 5 * time.Second
	// maxGaps is the most deleted sequences that a stream is asked to list.
	maxGaps          = 100_000
	terminatedPrefix = "$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED."
)

// position is a consumer's progress. The server moves a consumer past purged
// messages and forgets a deleted one, so a copy is the only way to notice either.
// It is a stored format.
type position struct {
	Stream  string `json:"stream"`
	Created int64  `json:"created"` // the stream, in Unix nanoseconds
	Epoch   string `json:"epoch"`   // tells the consumer from others of its name

	Floor      uint64 `json:"floor"`      // all up to here is settled
	Delivered  uint64 `json:"delivered"`  // the last sequence that the consumer has looked at
	Removed    uint64 `json:"removed"`    // all up to here has left the stream
	Deliveries uint64 `json:"deliveries"` // with redeliveries
	Unacked    uint64 `json:"unacked"`
	Unread     uint64 `json:"unread"`
}

func positionOf(in *jetstream.StreamInfo, c *jetstream.ConsumerInfo) position {
	p := position{
		Stream: in.Config.Name, Created: in.Created.UnixNano(), Epoch: epochOf(c),
		Floor: c.AckFloor.Stream, Delivered: c.Delivered.Stream, Removed: max(in.State.FirstSeq, 1) - 1,
		Deliveries: c.Delivered.Consumer, Unacked: uint64(c.NumAckPending), Unread: c.NumPending,
	}
	if p.Unacked == 0 {
		p.Floor = p.Delivered
	}
	p.Floor = max(p.Floor, max(c.Config.OptStartSeq, 1)-1)
	return p
}

func epochOf(c *jetstream.ConsumerInfo) string {
	if epoch := c.Config.Metadata[keyEpoch]; epoch != "" {
		return epoch
	}
	return strconv.FormatInt(c.Created.UnixNano(), 36) // somebody made it by hand
}

func (p position) inStream(in *jetstream.StreamInfo) bool {
	return p.Stream == in.Config.Name && p.Created == in.Created.UnixNano()
}

func (p position) passed() uint64 { return max(p.Delivered, p.Removed) }

// reportLoss compares two positions of one consumer.
func (s *Sub) reportLoss(was, now position, in *jetstream.StreamInfo, away bool) {
	if now.Deliveries < was.Deliveries || now.passed() < was.passed() {
		return // the server lost recent progress, which repeats messages
	}
	delivered := now.Deliveries - was.Deliveries
	cfg := in.Config
	alone := s.aloneIn(cfg)
	switch moved := now.passed() - was.passed(); {
	case now.Removed <= was.Floor && in.State.NumDeleted == 0:
	case alone && moved > delivered:
		s.troubles.report(troubleSkipped, ErrSkipped.Withf("stream %s dropped at least %d unread after sequence %d", now.Stream, moved-delivered, was.Floor))
	// In a stream with other subjects, only the counts can prove a loss.
	case !alone && was.Unread > delivered+now.Unread:
		s.troubles.report(troubleSkipped, ErrSkipped.Withf("stream %s dropped at least %d unread after sequence %d", now.Stream, was.Unread-delivered-now.Unread, was.Floor))
	case cfg.Retention != jetstream.LimitsPolicy:
	case !alone && now.Removed > now.Delivered && now.Removed > was.Removed && (away || now.Unread > 0),
		away && delivered == 0 && was.Unacked > 0 && now.Removed > max(was.Floor, was.Removed):
		s.troubles.report(troubleSkipped, ErrSkipped.Withf("stream %s may have dropped some between sequences %d and %d", now.Stream, was.Floor+1, now.Removed))
	}
}

// aloneIn reports whether every message of a stream is the subscription's.
func (s *Sub) aloneIn(cfg jetstream.StreamConfig) bool {
	return len(cfg.Sources) == 0 && !slices.ContainsFunc(cfg.Subjects, func(subject string) bool { return !wildcard.Covers(s.opts.Subject, subject) })
}

// reportOverwritten looks for what a limit for each subject has dropped while
// nobody read. In a shared stream that changes no count of the consumer's: it
// leaves only a subject that is full of unread messages, and gaps before them.
func (s *Sub) reportOverwritten(ctx context.Context, now position, in *jetstream.StreamInfo) {
	cfg := in.Config
	if cfg.MaxMsgsPerSubject <= 0 || now.Unread < uint64(cfg.MaxMsgsPerSubject) || in.State.NumDeleted == 0 ||
		cfg.DiscardNewPerSubject || cfg.Retention != jetstream.LimitsPolicy || s.aloneIn(cfg) {
		return
	}
	if in.State.NumDeleted <= maxGaps {
		t, err := s.streams.js.Stream(ctx, cfg.Name)
		if err == nil {
			in, err = t.Info(ctx, jetstream.WithDeletedDetails(true))
		}
		if err == nil && !slices.ContainsFunc(in.State.Deleted, func(gap uint64) bool { return gap > now.Delivered }) {
			return
		}
	}
	s.troubles.report(troubleSkipped, ErrSkipped.Withf("stream %s keeps %d for each subject, and may have dropped some after sequence %d", cfg.Name, cfg.MaxMsgsPerSubject, now.Delivered))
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
	s.troubles.report(troubleSkipped, ErrSkipped.Withf("the stream dropped sequence %d before its next attempt", sequence))
}

func (s *Sub) checkSoon() {
	select {
	case s.nudge <- struct{}{}:
	default:
	}
}

// watch checks the consumer now and then, and whenever something looks wrong.
func (s *Sub) watch() {
	interval := min(max(s.opts.AckWait, 2*retryPause), maxWatchInterval)
	timer := time.NewTimer(interval)
	defer timer.Stop()
	for failures := 0; ; {
		select {
		case <-s.intake.Done():
			return
		case <-s.nudge:
		case <-timer.C:
		}
		ctx, cancel := context.WithTimeout(s.intake, requestTime)
		err := s.check(ctx)
		cancel()
		if timer.Reset(interval); err == nil {
			failures = 0
			s.troubles.set(troubleServer, nil)
		} else if s.intake.Err() == nil {
			failures++
			s.troubles.set(troubleServer, fmt.Errorf("its consumer cannot be reached: %w", err))
			timer.Reset(min(interval, time.Duration(failures)*retryPause))
		}
		pause(s.intake, retryPause)
	}
}

func (s *Sub) check(ctx context.Context) error {
	if nc := s.streams.conn(); !nc.IsConnected() {
		return fmt.Errorf("the connection is %s", nc.Status())
	}
	found, err := s.observe(ctx)
	if err == nil && !found {
		s.disown()
		err = s.attach(ctx)
	}
	if err != nil {
		return err
	}
	s.savePosition(ctx)
	return s.attachReplays(ctx)
}

// observe brings the position up to date, if the consumer is still the same one.
func (s *Sub) observe(ctx context.Context) (found bool, err error) {
	// The stream first: what it drops between the two calls then does not look unread.
	t, err := s.streams.js.Stream(ctx, s.position.Stream)
	var c jetstream.Consumer
	if err == nil {
		c, err = t.Consumer(ctx, s.id.consumer)
	}
	if isMissing(err) || err == nil && epochOf(c.CachedInfo()) != s.position.Epoch {
		return false, nil
	} else if err != nil {
		return false, err
	}
	now := positionOf(t.CachedInfo(), c.CachedInfo())
	now.Floor = max(now.Floor, s.position.Floor)
	s.reportLoss(s.position, now, t.CachedInfo(), false)
	s.position = now
	return true, s.connect(&s.main, c.CachedInfo())
}

func (s *Sub) savePosition(ctx context.Context) {
	if s.opts.Ephemeral || s.position == s.saved {
		return
	}
	err := s.streams.remember(ctx, positionPrefix+s.id.consumer, s.position, 0)
	if err == nil {
		s.saved = s.position
	}
	s.noteState(err)
}

func (s *Sub) savePositionAtClose(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, memberWait)
	defer cancel()
	// The answer also shows that the server has the acknowledgements sent before.
	if found, _ := s.observe(ctx); found {
		s.savePosition(ctx)
	}
}
