package store

import (
	"context"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/patchbay-go/patchbay/wildcard"
)

// MaxBatch is the most messages that PutTogether should be given.
const MaxBatch = maxBatch

// Batches reports whether a subject's messages can go to the stream in an atomic batch.
// One that cannot tell a copy cannot, since a batch with no answer is sent again singly.
func (t *Stream) Batches(subject string) bool {
	return canBatch(&t.Config) && t.Config.Duplicates > 0 &&
		slices.ContainsFunc(t.Config.Subjects, func(filter string) bool { return wildcard.Covers(filter, subject) })
}

// PutTogether stores messages in atomic batches, in order, and returns how many are
// confirmed. It gives up on the first batch that is not, which may yet be stored.
func (s *Store) PutTogether(ctx context.Context, t *Stream, msgs []*nats.Msg) (stored int) {
	asking, cancel := context.WithTimeout(ctx, resendAfter)
	defer cancel()
	if now, err := s.JS.Stream(asking, t.Config.Name); err != nil || !canBatch(&now.CachedInfo().Config) {
		s.catalog.forget(t)
		return 0
	}
	var waiting batchPolicy
	for _, msg := range msgs {
		waiting.queue = append(waiting.queue, newWrite(t.addressed(msg)))
	}
	w := &s.writer
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(waiting.queue) > 1 && ctx.Err() == nil {
		b := batch{id: nuid.Next()}
		if b.take(&waiting, maxBatch); w.commit(&b).err != nil {
			break
		}
		stored += len(b.writes)
	}
	return stored
}
