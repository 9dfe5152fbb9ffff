package store

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
)

// Recall reads a subject of the state stream into value, which stays as it is if there is none.
func (s *Store) Recall(ctx context.Context, subject string, value any) error {
	t, err := s.StreamFor(ctx, subject)
	if err != nil {
		return err
	}
	msg, err := t.GetLastMsgForSubject(ctx, subject)
	if fault.Missing(err) {
		return nil
	} else if err != nil {
		return err
	}
	if err := codec.Unmarshal(msg.Data, value); err != nil {
		return fmt.Errorf("%s in stream %s: %w", subject, format.StateStream, err)
	}
	return nil
}

// Remember replaces a subject of the state stream. It is kept for good if ttl is 0, or if the stream is too old for that.
func (s *Store) Remember(ctx context.Context, subject string, value any, ttl time.Duration) error {
	data, err := codec.Marshal(value)
	if err != nil {
		return err
	}
	t, err := s.StreamFor(ctx, subject)
	if err != nil {
		return err
	}
	msg := &nats.Msg{Subject: subject, Data: data}
	if ttl > 0 && t.Config.AllowMsgTTL {
		msg.Header = nats.Header{jetstream.MsgTTLHeader: {ttl.Round(time.Second).String()}}
	}
	_, err = s.Put(ctx, msg, nil)
	return err
}

// Erase removes all that one of the plugin's own subjects holds.
func (s *Store) Erase(ctx context.Context, subject string) error {
	t, err := s.StreamFor(ctx, subject)
	if err == nil {
		err = t.Purge(ctx, jetstream.WithPurgeSubject(subject))
	}
	if fault.Missing(err) {
		return nil
	}
	return err
}
