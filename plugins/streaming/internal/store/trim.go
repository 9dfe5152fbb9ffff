package store

import (
	"cmp"
	"context"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/wildcard"
)

const (
	// A full stream is trimmed by this fraction of its sequences at a time.
	trimSteps = 10
	// recordOverhead is a little more than what a file store adds to each message.
	recordOverhead = 64
)

// outOfBytes reports whether err says that a stream which the plugin made for users' messages has reached max_bytes.
func (t *Stream) outOfBytes(err error) bool {
	return storeSays(err, "maximum bytes") && IsOurs(&t.Config) && !isOwnSubject(t.Config.Subjects[0])
}

// makeRoom removes a full stream's oldest handled messages, or returns ErrFull.
func (s *Store) makeRoom(ctx context.Context, t *Stream, msg *nats.Msg) error {
	need := uint64(len(msg.Subject) + format.HeaderSize(msg.Header) + len(msg.Data) + recordOverhead)
	for {
		result := s.trims.DoChan(t.Config.Name, func() (any, error) {
			return need, fault.Retry(s.writer.life, func(ctx context.Context) error { return s.trim(ctx, t.Config.Name, need) })
		})
		select {
		case r := <-result:
			if wanted, _ := r.Val.(uint64); r.Err == nil || wanted <= need { // else a larger message did not fit, and this one may
				return r.Err
			}
		case <-ctx.Done():
			return fault.ErrFull.Withf("%s: %w", t.Config.Name, ctx.Err())
		}
	}
}

// reading is how far one consumer has come with one of its filters.
type reading struct {
	filter, name string
	durable      bool
	needs        uint64 // the first sequence that it may still need
}

func (s *Store) trim(ctx context.Context, name string, need uint64) error {
	t, err := s.JS.Stream(ctx, name)
	if err != nil {
		return err
	}
	in := t.CachedInfo()
	limit, state := in.Config.MaxBytes, in.State
	if limit <= 0 || state.Bytes+need <= uint64(limit) {
		return nil
	}
	if need > uint64(limit) {
		return fault.ErrFull.Withf("%s: the message is larger than max_bytes", name)
	}
	readings, err := readingsOf(ctx, t)
	if err != nil {
		return err
	}
	removable, step := removableOf(readings), (state.LastSeq-state.FirstSeq)/trimSteps+1
	for cut := state.FirstSeq; len(removable) > 0 && cut <= state.LastSeq; {
		cut += step
		for filter, needed := range removable {
			if needed <= cut {
				delete(removable, filter)
			}
			if needed <= state.FirstSeq {
				continue // also since a purge up to sequence 0 or 1 would remove everything
			}
			if err := t.Purge(ctx, jetstream.WithPurgeSubject(filter), jetstream.WithPurgeSequence(min(cut, needed))); err != nil {
				return err
			}
		}
		if in, err = t.Info(ctx); err != nil || in.State.Bytes+need <= uint64(limit) {
			return err
		}
	}
	if len(readings) > 0 {
		if r := slices.MinFunc(readings, func(a, b reading) int { return cmp.Compare(a.needs, b.needs) }); r.needs <= state.LastSeq {
			return fault.ErrFull.Withf("%s has reached max_bytes, and %s has not acknowledged sequence %d of %q", name, r.name, r.needs, r.filter)
		}
	}
	return fault.ErrFull.Withf("%s has reached max_bytes, and no durable subscription has read its messages", name)
}

// readingsOf asks how far each consumer has come, among the messages that the stream had when it was looked up.
func readingsOf(ctx context.Context, t jetstream.Stream) (readings []reading, _ error) {
	consumers, err := Consumers(ctx, t)
	if err != nil {
		return nil, err
	}
	for _, c := range consumers {
		r := reading{name: "consumer " + c.Name, durable: c.Config.Durable != "" && c.Config.AckPolicy != jetstream.AckNonePolicy}
		if group := c.Config.Metadata[format.KeyGroup]; group != "" {
			r.name, r.durable = "group "+group, format.Kind(c.Config.Metadata[format.KeyKind]).Lasts()
		}
		filters := c.Config.FilterSubjects
		if len(filters) == 0 {
			filters = []string{cmp.Or(c.Config.FilterSubject, ">")}
		}
		for _, r.filter = range filters {
			// The consumer's count of unread messages can lag, so the stream is asked.
			if r.needs, err = First(ctx, t, r.filter, format.FloorOf(c)+1); err != nil {
				return nil, err
			}
			r.needs = cmp.Or(r.needs, t.CachedInfo().State.LastSeq+1)
			readings = append(readings, r)
		}
	}
	return readings, nil
}

// removableOf returns, for each filter that is read durably, the first sequence that must stay.
// A subject that nobody reads yet is thus left for a subscription to come.
func removableOf(readings []reading) map[string]uint64 {
	removable := map[string]uint64{}
	for _, r := range readings {
		if !r.durable {
			continue
		}
		for _, other := range readings {
			if wildcard.Overlap(r.filter, other.filter) {
				r.needs = min(r.needs, other.needs)
			}
		}
		removable[r.filter] = r.needs
	}
	return removable
}

// PurgeSettled removes the messages of a consumer's filter that it no longer needs. Deleting
// each as it is settled would leave the server with a block file for every one.
func PurgeSettled(ctx context.Context, t jetstream.Stream, c *jetstream.ConsumerInfo) error {
	floor, filter := format.FloorOf(c), c.Config.FilterSubject
	if first, err := First(ctx, t, filter, 1); err != nil || first == 0 || first > floor {
		return err
	}
	return t.Purge(ctx, jetstream.WithPurgeSubject(filter), jetstream.WithPurgeSequence(floor+1))
}
