package streaming

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// maxWatchInterval is the longest that a deletion or a loss goes unnoticed.
const maxWatchInterval = 5 * time.Second

// position is a consumer's progress. The server moves a consumer past purged
// messages and forgets a deleted one, so a copy is the only way to notice either.
// It is a stored format.
type position struct {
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

func positionOf(in *jetstream.StreamInfo, c *jetstream.ConsumerInfo) position {
	p := position{
		Stream: in.Config.Name, Created: in.Created.UnixNano(), Epoch: epochOf(c),
		Floor: c.AckFloor.Stream, Delivered: c.Delivered.Stream, Removed: max(in.State.FirstSeq, 1) - 1,
		Deliveries: c.Delivered.Consumer, Unacked: uint64(c.NumAckPending), Unread: c.NumPending,
	}
	if p.Unacked == 0 {
		p.Floor = p.Delivered
	}
	if p.Seen = p.Delivered; p.Unread == 0 {
		p.Seen = max(p.Seen, in.State.LastSeq)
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
	now.Floor, now.Seen = max(now.Floor, s.position.Floor), max(now.Seen, s.position.Seen)
	now.Closed = s.life.Err() != nil && c.CachedInfo().NumWaiting == 0
	since := change{was: s.position, now: now, in: t.CachedInfo()}
	s.reportLoss(since)
	s.reportPurgedRetries(ctx, since)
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
	// The answer also shows that the acknowledgements sent before have reached the server.
	if found, _ := s.observe(ctx); found {
		s.savePosition(ctx)
	}
}
