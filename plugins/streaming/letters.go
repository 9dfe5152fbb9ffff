package streaming

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/store"
	"github.com/patchbay-go/patchbay/wildcard"
)

// Cause says why a message became a dead letter.
type Cause string

// The causes.
const (
	CauseAttempts  Cause = format.CauseAttempts  // the last attempt failed
	CausePermanent Cause = format.CausePermanent // the handler returned a Permanent error
	CauseParse     Cause = format.CauseParse     // the message does not decode or validate
	CauseCrash     Cause = format.CauseCrash     // the last attempt ended the process
)

// DeadLetter is a message that one subscription gave up.
type DeadLetter struct {
	// ID is the letter's number in the dead-letter stream.
	ID       uint64    `json:"id"`
	Group    string    `json:"group"`
	Consumer string    `json:"consumer"`
	Cause    Cause     `json:"cause"`
	Reason   string    `json:"reason"`
	Attempts int       `json:"attempts"`
	Failed   time.Time `json:"failed"`

	// The message, as it was stored.
	Stream    string      `json:"stream"`
	Subject   string      `json:"subject"`
	Sequence  uint64      `json:"sequence"`
	Time      time.Time   `json:"time"`
	MessageID string      `json:"messageId,omitempty"`
	Header    nats.Header `json:"header,omitempty"`
	Data      []byte      `json:"data"`
}

// Filter chooses dead letters. The zero value chooses all of the account's, those of other services too.
type Filter struct {
	Subject string // may hold wildcards
	Group   string
	IDs     []uint64
}

// DeadLetters yields the dead letters that are there when it starts, the
// oldest first. An error ends it. An ID that names no letter is core.ErrNotFound.
func (s *Streams) DeadLetters(ctx context.Context, f Filter) iter.Seq2[DeadLetter, error] {
	return yielding(func(use func(DeadLetter) error) error {
		return s.eachLetter(ctx, format.LetterPrefix+"*", f, func(_ jetstream.Stream, l format.Letter) error {
			return use(DeadLetter{
				ID: l.ID, Group: l.Group, Consumer: l.Consumer, Cause: Cause(l.Cause), Reason: l.Reason, Attempts: l.Attempts, Failed: l.Failed,
				Stream: l.Stream, Subject: l.Subject, Sequence: l.Sequence, Time: l.Time, MessageID: l.MessageID, Header: l.Header, Data: l.Data,
			})
		})
	})
}

// eachLetter gives use the chosen letters that are stored under a subject of the dead-letter
// stream, with their bodies. A replay that fails again is a new letter, which it does not meet.
func (s *Streams) eachLetter(ctx context.Context, under string, f Filter, use func(jetstream.Stream, format.Letter) error) error {
	if err := s.ready(); err != nil {
		return err
	}
	t, err := s.store.Lookup(ctx, format.DeadStream)
	switch {
	case fault.Missing(err) && len(f.IDs) > 0:
		return errNoLetter(f.IDs[0])
	case fault.Missing(err):
		return nil
	case err != nil:
		return err
	}
	offer := func(msg *jetstream.RawStreamMsg) error {
		l := format.ReadLetter(msg)
		if f.Subject != "" && !wildcard.Covers(f.Subject, l.Subject) || f.Group != "" && f.Group != l.Group {
			return nil
		}
		if l.BodyAt != 0 {
			body, err := store.Get(ctx, t, l.BodyAt)
			if err != nil {
				return fmt.Errorf("the body of dead letter %d: %w", l.ID, err)
			}
			l.Data = body.Data
		}
		return use(t, l)
	}
	if len(f.IDs) == 0 {
		return store.Scan(ctx, t, under, offer)
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(f.IDs))) {
		msg, err := store.Get(ctx, t, max(id, 1))
		if id == 0 || fault.Missing(err) || err == nil && !wildcard.Covers(under, msg.Subject) {
			return errNoLetter(id)
		}
		if err == nil {
			err = offer(msg)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func errNoLetter(id uint64) error { return core.ErrNotFound.Withf("there is no dead letter %d", id) }

// Replay gives dead letters back to the subscriptions that failed, and to no
// other, with all their attempts anew. A subscription that is not running gets
// them when it next does. It returns how many it replayed, also with an error.
//
// Letters whose subscription no longer exists stay, and make it return core.ErrNotFound at the end.
func (s *Streams) Replay(ctx context.Context, f Filter) (int, error) {
	return s.replay(ctx, f, func(int) {})
}

func (s *Streams) replay(ctx context.Context, f Filter, progress func(int)) (n int, err error) {
	exists, orphans := map[string]bool{}, 0
	err = s.eachLetter(ctx, format.LetterPrefix+"*", f, func(t jetstream.Stream, l format.Letter) error {
		ctx, cancel := context.WithTimeout(ctx, s.cfg.PublishTimeout)
		defer cancel()
		_, known := exists[l.Consumer]
		if !known {
			_, err := s.store.JS.Consumer(ctx, l.Stream, l.Consumer)
			if err != nil && !fault.Missing(err) {
				return err
			}
			exists[l.Consumer] = err == nil
		}
		if !exists[l.Consumer] {
			orphans++
			return nil
		}
		if err := s.refile(ctx, t, l, format.ReplayPrefix, "replay"); err != nil {
			return err
		}
		if !known { // a member then reads replays until there are no more
			s.nudge(ctx, l.Consumer)
		}
		n++
		progress(n)
		return nil
	})
	for consumer := range exists {
		s.nudge(ctx, consumer)
	}
	if orphans > 0 {
		err = errors.Join(err, core.ErrNotFound.Withf("%d dead letters stay, because their subscription no longer exists", orphans))
	}
	return n, err
}

// refile stores a letter again, under a prefix and its consumer, and then deletes it. Why makes the copy's ID.
func (s *Streams) refile(ctx context.Context, t jetstream.Stream, l format.Letter, prefix, why string) error {
	if err := s.store.PutLetter(ctx, prefix, fmt.Sprintf("%s.%d", why, l.ID), l); err != nil {
		return err
	}
	return store.Discard(ctx, t, l.ID, l.BodyAt)
}

func (s *Streams) nudge(ctx context.Context, consumer string) {
	if members, err := s.members(ctx, consumer); err == nil { // they also look by themselves
		members.Nudge()
	}
}

// Purge deletes dead letters for good. It returns how many, also with an error.
func (s *Streams) Purge(ctx context.Context, f Filter) (int, error) {
	return s.purge(ctx, f, func(int) {})
}

func (s *Streams) purge(ctx context.Context, f Filter, progress func(int)) (n int, err error) {
	err = s.eachLetter(ctx, format.LetterPrefix+"*", f, func(t jetstream.Stream, l format.Letter) error {
		if err := store.Discard(ctx, t, l.ID, l.BodyAt); err != nil {
			return err
		}
		n++
		progress(n)
		return nil
	})
	return n, err
}
