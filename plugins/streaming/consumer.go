package streaming

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/wildcard"
)

// idleLife is how long the server keeps a consumer that is not durable, once no process uses it.
const idleLife = 5 * time.Minute

// attach finds or makes the subscription's stream and consumer, and reads from it.
func (s *Sub) attach(ctx context.Context) error {
	t, err := s.streams.ensure(ctx, s.opts.Subject)
	if err != nil {
		return err
	}
	if change := t.config.SubjectTransform; change != nil && wildcard.Overlap(cmp.Or(change.Source, ">"), s.opts.Subject) {
		return core.ErrInvalid.Withf("stream %s stores %q under other subjects", t.config.Name, s.opts.Subject)
	}
	if !s.opts.Ephemeral {
		// Another member may know a later position, and an earlier process the only one.
		var stored position
		if err := s.streams.recall(ctx, positionPrefix+s.id.consumer, &stored); err != nil {
			return err
		}
		if s.saved = stored; s.position.Epoch == "" || stored.Epoch == s.position.Epoch && stored.Deliveries > s.position.Deliveries {
			s.position = stored
		}
	}
	streamInfo := t.CachedInfo()
	info, err := s.consumer(ctx, t.config.Name, s.consumerConfig(streamInfo))
	if hasCode(err, codeTooManyUnacked) {
		return core.ErrInvalid.Withf("max_in_flight is %d, which is too many for stream %s: %w", s.opts.MaxInFlight, t.config.Name, err)
	} else if err != nil {
		return err
	}
	now := positionOf(streamInfo, info)
	switch was := s.position; {
	case was.Epoch == "":
	case was.Epoch == now.Epoch:
		now.Seen = max(now.Seen, was.Seen)
		if err := s.reportAbsence(ctx, t, change{was, now, streamInfo, info.NumWaiting == 0}); err != nil {
			s.troubles.warn("it cannot be checked whether messages were lost while the subscription was closed", "error", err)
		}
	case was.inStream(streamInfo):
		s.troubles.report(troubleDeleted, ErrDeleted.Withf("consumer %s; it resumes after sequence %d, and may repeat some messages", info.Name, now.Floor))
		if streamInfo.State.FirstSeq > was.Floor+1 && was.Unacked+was.Unread > 0 {
			s.skipped("stream %s may have dropped some after sequence %d", was.Stream, was.Floor)
		}
	default:
		s.troubles.report(troubleDeleted, ErrDeleted.Withf("stream %s, with any messages not yet handled; reading starts again in stream %s", was.Stream, now.Stream))
	}
	s.position = now
	s.savePosition(ctx)
	return s.connect(&s.main, info)
}

// consumer returns the consumer that want names. One that exists keeps its
// start, which cannot change, and adopts the rest.
func (s *Sub) consumer(ctx context.Context, stream string, want jetstream.ConsumerConfig) (*jetstream.ConsumerInfo, error) {
	js := s.streams.js
	c, err := js.Consumer(ctx, stream, want.Name)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		if c, err = js.CreateConsumer(ctx, stream, want); err != nil {
			// Another member may have been first, and the server has several ways to say so.
			if made, lookupErr := js.Consumer(ctx, stream, want.Name); lookupErr == nil {
				c, err = made, nil
			}
		}
	}
	if err != nil {
		return nil, err
	}
	if have := c.CachedInfo().Config; have.AckWait != want.AckWait || have.MaxAckPending != want.MaxAckPending {
		have.AckWait, have.MaxAckPending = want.AckWait, want.MaxAckPending
		if c, err = js.UpdateConsumer(ctx, stream, have); err != nil {
			return nil, err
		}
	}
	return c.CachedInfo(), nil
}

func (s *Sub) baseConfig(filter string) jetstream.ConsumerConfig {
	return jetstream.ConsumerConfig{
		Name: s.id.consumer, Durable: s.id.consumer, FilterSubject: filter,
		AckPolicy: jetstream.AckExplicitPolicy, AckWait: s.opts.AckWait, MaxAckPending: s.opts.MaxInFlight,
		Metadata: map[string]string{keyFormat: formatVersion, keyGroup: s.id.group, keyKind: s.id.kind, keyEpoch: nuid.Next()},
	}
}

func (s *Sub) consumerConfig(in *jetstream.StreamInfo) jetstream.ConsumerConfig {
	o, cfg := s.opts, s.baseConfig(s.opts.Subject)
	if o.Ephemeral {
		cfg.InactiveThreshold = idleLife + o.HandlerTimeout
	}
	switch was := s.position; {
	case was.Epoch != "":
		// It was deleted. A new stream is read from its start, and a work queue allows nothing else.
		if was.inStream(in) && in.Config.Retention != jetstream.WorkQueuePolicy {
			cfg.DeliverPolicy, cfg.OptStartSeq = jetstream.DeliverByStartSequencePolicy, was.Floor+1
		}
	case o.Start == StartNew || o.StartSequence > in.State.LastSeq: // JetStream would skip until that number
		cfg.DeliverPolicy = jetstream.DeliverNewPolicy
	case o.Start == StartLast:
		cfg.DeliverPolicy = jetstream.DeliverLastPolicy
	case o.StartSequence != 0:
		cfg.DeliverPolicy, cfg.OptStartSeq = jetstream.DeliverByStartSequencePolicy, o.StartSequence
	case o.StartDelta != 0:
		cfg.DeliverPolicy, cfg.OptStartTime = jetstream.DeliverByStartTimePolicy, new(time.Now().Add(-o.StartDelta).UTC())
	case !o.StartTime.IsZero():
		cfg.DeliverPolicy, cfg.OptStartTime = jetstream.DeliverByStartTimePolicy, new(o.StartTime.UTC())
	}
	return cfg
}

// attachReplays reads replayed dead letters, once there are some. Most
// subscriptions never need this second consumer.
func (s *Sub) attachReplays(ctx context.Context) error {
	subject := replayPrefix + s.id.consumer
	t, err := s.streams.js.Stream(ctx, deadStream) // only the first dead letter makes it
	if err == nil {
		_, err = t.GetLastMsgForSubject(ctx, subject)
	}
	if isMissing(err) {
		s.disconnectIdleReplays()
		return nil
	} else if err != nil {
		return err
	}
	cfg := s.baseConfig(subject)
	cfg.InactiveThreshold = idleLife + s.opts.HandlerTimeout // a replay is deleted once it is settled
	info, err := s.consumer(ctx, deadStream, cfg)
	if err != nil {
		return err
	}
	return s.connect(&s.replays, info)
}
