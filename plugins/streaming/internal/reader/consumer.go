package reader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/group"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/health"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/loss"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/pull"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/store"
	"github.com/patchbay-go/patchbay/wildcard"
)

// idleLife is how long the server keeps a consumer that is not durable, once no process uses it.
const idleLife = 5 * time.Minute

// attach finds or makes the subscription's stream and consumer, and reports what became of them meanwhile.
func (t *tracker) attach(ctx context.Context) error {
	r, status := t.r, t.r.cfg.Health
	stream, err := t.findStream(ctx)
	if err != nil {
		return err
	}
	var stored format.Bookmark
	if r.cfg.ID.Kind.Lasts() {
		// Another member may know a later position, and an earlier process the only one.
		if err := r.store.Recall(ctx, format.PositionPrefix+r.cfg.ID.Consumer, &stored); err != nil {
			return err
		}
		if t.saved = stored.Position; t.position.Epoch == "" || stored.Epoch == t.position.Epoch && stored.Deliveries > t.position.Deliveries {
			t.position = stored.Position
		}
	}
	c, err := t.consumer(ctx, stream)
	if err != nil {
		return err
	}
	in := stream.CachedInfo()
	now := format.PositionOf(in, c)
	switch was := t.position; {
	case was.Epoch == "":
	case was.Epoch == now.Epoch:
		now.Seen = max(now.Seen, was.Seen)
		t.found.Store(&stored)
		if err := t.reportAbsence(ctx, loss.Change{Subject: r.cfg.Subject, Was: was, Now: now, Stream: in, Away: c.NumWaiting == 0}); err != nil {
			status.Warn("it cannot be checked whether messages were lost while the subscription was closed", "error", err)
		}
	case was.InStream(in):
		status.Report(health.Deleted, fault.ErrDeleted.Withf("consumer %s; it resumes after sequence %d, and may repeat some messages", c.Name, now.Floor))
		if in.State.FirstSeq > was.Floor+1 && was.Unacked+was.Unread > 0 {
			status.Report(health.Skipped, fault.ErrSkipped.Withf("stream %s may have dropped some after sequence %d", was.Stream, was.Floor))
		}
	default:
		status.Report(health.Deleted, fault.ErrDeleted.Withf("stream %s, with any messages not yet handled; reading starts again in stream %s", was.Stream, now.Stream))
	}
	t.position = now
	t.stream.Store(&stream)
	t.save(ctx, nil)
	return r.feeds.connect(&r.feeds.main, c)
}

// returnAgain repeats the last member's hand-back, which a server that has restarted since has forgotten.
// It is for a member that is about to pull. While another pulls, it would deliver that one's messages twice.
func (t *tracker) returnAgain(ctx context.Context) {
	stored := t.found.Swap(nil)
	if stored == nil || len(stored.Returned) == 0 || t.r.members.Any(ctx, group.Pulling) {
		return
	}
	if c, err := t.lookUp(ctx); err == nil && format.EpochOf(c) == stored.Epoch && c.Delivered.Consumer == stored.Deliveries {
		pull.Requeue(t.r.store.Conn, stored.Returned)
	}
}

// findStream returns the stream that the subscription names, or else the one that holds its subject.
func (t *tracker) findStream(ctx context.Context) (jetstream.Stream, error) {
	cfg := &t.r.cfg
	if cfg.Stream == "" {
		found, err := t.r.store.Ensure(ctx, cfg.Subject)
		if err != nil {
			return nil, err
		}
		if change := found.Config.SubjectTransform; change != nil && wildcard.Overlap(cmp.Or(change.Source, ">"), cfg.Subject) {
			return nil, core.ErrInvalid.Withf("stream %s stores %q under other subjects; subscribe to %q with stream: %[1]s", found.Config.Name, cfg.Subject, change.Destination)
		}
		return found.Stream, nil
	}
	found, err := t.r.store.JS.Stream(ctx, cfg.Stream)
	if fault.Missing(err) {
		return nil, core.ErrNotFound.Withf("there is no stream %s", cfg.Stream)
	} else if err != nil {
		return nil, err
	}
	have := found.CachedInfo().Config
	subjects := slices.Clone(have.Subjects)
	if change := have.SubjectTransform; change != nil {
		if wildcard.Covers(cmp.Or(change.Source, ">"), cfg.Subject) {
			subjects = nil
		}
		subjects = append(subjects, placeholders.ReplaceAllString(change.Destination, "*"))
	}
	if have.Mirror == nil && len(have.Sources) == 0 && !slices.ContainsFunc(subjects, func(subject string) bool { return wildcard.Overlap(subject, cfg.Subject) }) {
		return nil, core.ErrInvalid.Withf("stream %s stores nothing under %q", cfg.Stream, cfg.Subject)
	}
	return found, nil
}

// placeholders are the parts of a subject mapping's destination that vary.
var placeholders = regexp.MustCompile(`\{\{[^}]*\}\}|\$\d+`)

// consumer returns the subscription's consumer. One that exists keeps its start, which cannot change, and adopts the rest.
func (t *tracker) consumer(ctx context.Context, stream jetstream.Stream) (*jetstream.ConsumerInfo, error) {
	cfg, isNew := &t.r.cfg, t.position.Epoch == ""
	c, err := stream.Consumer(ctx, cfg.ID.Consumer)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		if isNew && cfg.RefuseNew != nil {
			return nil, cfg.RefuseNew
		}
		if c, err = store.CreateConsumer(ctx, stream, t.consumerConfig(stream.CachedInfo())); err != nil {
			return nil, err
		}
		if n := c.CachedInfo().NumPending; isNew && n > 0 && cfg.ID.Kind.Lasts() {
			cfg.Health.Log.Info(`a new position starts with stored messages; if another group has handled them, hand its position over with the command "streams move"`, "messages", n)
		}
		if have := c.CachedInfo().Config.MaxAckPending; have != cfg.MaxInFlight && !cfg.FitInFlight && isNew {
			// It was fitted, or is another member's. Adopting tells which, and a refused subscription leaves no position.
			if _, err := t.adopt(ctx, stream, c.CachedInfo(), true); errors.Is(err, core.ErrInvalid) {
				return nil, errors.Join(err, stream.DeleteConsumer(ctx, cfg.ID.Consumer))
			}
		}
	}
	if err != nil {
		return nil, err
	}
	return t.adopt(ctx, stream, c.CachedInfo(), true)
}

// adopt gives the consumer this member's settings: all of them as it joins, and later those
// that its order depends on. It leaves one message in flight while a strict member needs that.
func (t *tracker) adopt(ctx context.Context, stream jetstream.Stream, c *jetstream.ConsumerInfo, joining bool) (*jetstream.ConsumerInfo, error) {
	cfg, have := &t.r.cfg, c.Config
	want, limit := have, cmp.Or(t.inFlightLimit, cfg.MaxInFlight)
	if joining {
		want.AckWait = cfg.AckWait
	}
	switch {
	case have.MaxAckPending == limit:
	case have.MaxAckPending == 1 && t.r.members.Any(ctx, group.Strict):
	case joining || cfg.Strict || have.MaxAckPending == 1 || cfg.Key != nil && have.MaxAckPending < limit:
		want.MaxAckPending = limit
	}
	unmarked := cfg.Key != nil && have.Metadata[format.KeyOrder] == ""
	if unmarked {
		want.Metadata = map[string]string{format.KeyOrder: "key"}
		maps.Copy(want.Metadata, have.Metadata)
	} else if want.AckWait == have.AckWait && want.MaxAckPending == have.MaxAckPending {
		return c, nil
	}
	updated, err := store.Fitted(want, func(fitted jetstream.ConsumerConfig) (jetstream.Consumer, error) {
		if fitted.MaxAckPending != want.MaxAckPending {
			if !cfg.FitInFlight {
				return nil, core.ErrInvalid.Withf("max_in_flight is %d, and stream %s allows only %d", cfg.MaxInFlight, c.Stream, fitted.MaxAckPending)
			}
			t.inFlightLimit = fitted.MaxAckPending
		}
		return stream.UpdateConsumer(ctx, fitted)
	})
	if err != nil {
		return nil, fmt.Errorf("consumer %s: %w", c.Name, err)
	}
	return updated.CachedInfo(), nil
}

func (t *tracker) baseConfig(filter string) jetstream.ConsumerConfig {
	cfg := &t.r.cfg
	return jetstream.ConsumerConfig{
		Name: cfg.ID.Consumer, Durable: cfg.ID.Consumer, FilterSubject: filter, Metadata: cfg.ID.Metadata(nuid.Next()),
		AckPolicy: jetstream.AckExplicitPolicy, AckWait: cfg.AckWait, MaxAckPending: cfg.MaxInFlight,
		InactiveThreshold: idleLife + min(cfg.HandlerTimeout, 24*time.Hour),
	}
}

func (t *tracker) consumerConfig(in *jetstream.StreamInfo) jetstream.ConsumerConfig {
	cfg, want := &t.r.cfg, t.baseConfig(t.r.cfg.Subject)
	if cfg.ID.Kind.Lasts() {
		want.InactiveThreshold = 0
	}
	// If it was deleted, a new stream is read from its start, and a work queue allows nothing else.
	switch was := t.position; {
	case was.Epoch == "":
		cfg.Start(&want, in.State.LastSeq)
	case was.InStream(in) && in.Config.Retention != jetstream.WorkQueuePolicy:
		want.DeliverPolicy, want.OptStartSeq = jetstream.DeliverByStartSequencePolicy, was.Floor+1
	}
	return want
}

// attachReplays counts the dead letters. It reads replayed ones, once there are some, and
// removes the settled ones. Most subscriptions never need this second consumer.
func (t *tracker) attachReplays(ctx context.Context) error {
	r, subject := t.r, format.ReplayPrefix+t.r.cfg.ID.Consumer
	letters, err := r.store.JS.Stream(ctx, format.DeadStream) // only the first dead letter makes it
	in := &jetstream.StreamInfo{}
	if err == nil && letters.CachedInfo().State.Msgs > 0 {
		in, err = letters.Info(ctx, jetstream.WithSubjectFilter(format.DeadPrefix+"*."+r.cfg.ID.Consumer))
	}
	if err != nil && !fault.Missing(err) {
		return err
	} else if in == nil {
		in = &jetstream.StreamInfo{}
	}
	t.letters.Store(in.State.Subjects[format.LetterPrefix+r.cfg.ID.Consumer])
	if t.replaying = in.State.Subjects[subject] > 0; !t.replaying {
		r.feeds.disconnectIdleReplays()
		return nil
	}
	c, err := letters.Consumer(ctx, r.cfg.ID.Consumer)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		c, err = store.CreateConsumer(ctx, letters, t.baseConfig(subject))
	}
	if err == nil && (r.Closing() || time.Since(t.purged) > purgeInterval) {
		t.purged, err = time.Now(), store.PurgeSettled(ctx, letters, c.CachedInfo())
	}
	if err != nil {
		return err
	}
	return r.feeds.connect(&r.feeds.replays, c.CachedInfo())
}

// deleteIfLast deletes the position, unless another member shares it.
func (t *tracker) deleteIfLast(ctx context.Context) error {
	r, name := t.r, t.r.cfg.ID.Consumer
	if err := r.store.Conn.Sync(ctx); err != nil || r.members.Any(ctx, group.Member, group.Pulling) {
		return err
	}
	if r.cfg.ID.Kind.Lasts() {
		if err := r.store.Erase(ctx, format.PositionPrefix+name); err != nil {
			return err
		}
	}
	if err := r.store.JS.DeleteConsumer(ctx, r.Stream(), name); !fault.Missing(err) {
		return err
	}
	return nil
}
