package store

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
)

// PutLetter stores a dead letter or a replay, as Letter.Message describes it.
func (s *Store) PutLetter(ctx context.Context, prefix, id string, l format.Letter) error {
	l.BodyAt = 0
	_, err := s.Put(ctx, l.Message(prefix, id), nil)
	if !errors.Is(err, core.ErrTooLarge) {
		return err
	}
	// The message fitted, but not with the letter's headers: its body is stored apart.
	body, err := s.Put(ctx, &nats.Msg{Subject: format.BodyPrefix + l.Consumer, Data: l.Data}, nil)
	if err != nil {
		return err
	}
	l.BodyAt = body.Sequence
	_, err = s.Put(ctx, l.Message(prefix, id), nil)
	return err
}

// Letters returns the dead-letter stream, and makes it if there is none.
func (s *Store) Letters(ctx context.Context) (*Stream, error) {
	return s.StreamFor(ctx, format.LetterPrefix+">")
}

// Discard deletes messages of the dead-letter stream. Sequence 0 is none.
func Discard(ctx context.Context, t jetstream.Stream, sequences ...uint64) error {
	for _, sequence := range sequences {
		if sequence == 0 {
			continue
		}
		if err := t.DeleteMsg(ctx, sequence); err != nil {
			if _, lookupErr := t.GetMsg(ctx, sequence); !fault.Missing(lookupErr) { // else someone was first
				return err
			}
		}
	}
	return nil
}
