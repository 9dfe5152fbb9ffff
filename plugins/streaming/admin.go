package streaming

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/wildcard"
)

// Status is a subscription as the server sees it.
type Status struct {
	Subject  string `json:"subject"`
	Group    string `json:"group"`
	Kind     string `json:"kind"` // durable, queue, ephemeral, ephemeral-queue or fan-out
	Stream   string `json:"stream"`
	Consumer string `json:"consumer"`
	// Lag counts the messages that are not settled, InFlight of them delivered.
	Lag         uint64 `json:"lag"`
	InFlight    int    `json:"inFlight"`
	Redelivered int    `json:"redelivered"`
	DeadLetters uint64 `json:"deadLetters"`
	// Replays counts replayed dead letters that are not settled.
	Replays uint64 `json:"replays"`
}

// Subscriptions lists the subscriptions of every service in the account, running or not.
func (s *Streams) Subscriptions(ctx context.Context) ([]Status, error) {
	if err := s.ready(); err != nil {
		return nil, err
	}
	return persist(ctx, s.subscriptions)
}

func (s *Streams) subscriptions(ctx context.Context) ([]Status, error) {
	var names []string
	streams := s.js.ListStreams(ctx)
	for in := range streams.Info() {
		if in.State.Consumers > 0 || in.Config.Name == deadStream {
			names = append(names, in.Config.Name)
		}
	}
	if err := streams.Err(); err != nil {
		return nil, err
	}
	list, letters := []Status{}, map[string]uint64{}
	for _, name := range names {
		t, err := s.js.Stream(ctx, name)
		if isMissing(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		if name == deadStream {
			in, err := t.Info(ctx, jetstream.WithSubjectFilter(ownPrefix+">"))
			if err != nil {
				return nil, err
			}
			letters = in.State.Subjects
			continue
		}
		consumers := t.ListConsumers(ctx)
		for c := range consumers.Info() {
			if meta := c.Config.Metadata; meta[keyFormat] == formatVersion {
				list = append(list, Status{
					Subject: c.Config.FilterSubject, Group: meta[keyGroup], Kind: meta[keyKind], Stream: name, Consumer: c.Name,
					Lag: c.NumPending + uint64(c.NumAckPending), InFlight: c.NumAckPending, Redelivered: c.NumRedelivered,
				})
			}
		}
		if err := consumers.Err(); err != nil {
			return nil, err
		}
	}
	for i := range list {
		list[i].DeadLetters, list[i].Replays = letters[letterPrefix+list[i].Consumer], letters[replayPrefix+list[i].Consumer]
	}
	slices.SortFunc(list, func(a, b Status) int {
		return cmp.Or(cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Consumer, b.Consumer))
	})
	return list, nil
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
	return func(yield func(DeadLetter, error) bool) {
		err := s.eachLetter(ctx, f, func(_ jetstream.Stream, l DeadLetter) error {
			if !yield(l, nil) {
				return errEnough
			}
			return nil
		})
		if err != nil && !errors.Is(err, errEnough) {
			yield(DeadLetter{}, err)
		}
	}
}

var errEnough = errors.New("enough")

func (s *Streams) eachLetter(ctx context.Context, f Filter, use func(jetstream.Stream, DeadLetter) error) error {
	if err := s.ready(); err != nil {
		return err
	}
	t, err := persist(ctx, func(ctx context.Context) (jetstream.Stream, error) { return s.js.Stream(ctx, deadStream) })
	switch {
	case isMissing(err) && len(f.IDs) > 0:
		return errNoLetter(f.IDs[0])
	case isMissing(err):
		return nil
	case err != nil:
		return err
	}
	// A stream that is still electing its leader leaves requests unanswered.
	get := func(seq uint64, opts ...jetstream.GetMsgOpt) (*jetstream.RawStreamMsg, error) {
		return persist(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) { return t.GetMsg(ctx, seq, opts...) })
	}
	// next returns the first letter from a number on, with ID 0 if there is none.
	next := func(from uint64) (DeadLetter, error) {
		msg, err := get(from, jetstream.WithGetMsgSubject(letterPrefix+"*"))
		if isMissing(err) {
			return DeadLetter{}, nil
		} else if err != nil {
			return DeadLetter{}, err
		}
		return readLetter(msg), nil
	}
	offer := func(l DeadLetter) error {
		if f.Subject != "" && !wildcard.Covers(f.Subject, l.Subject) || f.Group != "" && f.Group != l.Group {
			return nil
		}
		if l.bodyAt != 0 {
			body, err := get(l.bodyAt)
			if err != nil {
				return fmt.Errorf("the body of dead letter %d: %w", l.ID, err)
			}
			l.Data = body.Data
		}
		return use(t, l)
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(f.IDs))) {
		l, err := next(max(id, 1))
		if err == nil && (l.ID != id || id == 0) {
			err = errNoLetter(id)
		}
		if err == nil {
			err = offer(l)
		}
		if err != nil {
			return err
		}
	}
	// A replay that fails again is a new letter, which this pass must not meet.
	for from, last := uint64(1), t.CachedInfo().State.LastSeq; len(f.IDs) == 0; {
		l, err := next(from)
		if err != nil || l.ID == 0 || l.ID > last {
			return err
		}
		if err := offer(l); err != nil {
			return err
		}
		from = l.ID + 1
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
	err = s.eachLetter(ctx, f, func(t jetstream.Stream, l DeadLetter) error {
		ctx, cancel := context.WithTimeout(ctx, s.cfg.PublishTimeout)
		defer cancel()
		if _, known := exists[l.Consumer]; !known {
			_, err := s.js.Consumer(ctx, l.Stream, l.Consumer)
			if err != nil && !isMissing(err) {
				return err
			}
			exists[l.Consumer] = err == nil
		}
		if !exists[l.Consumer] {
			orphans++
			return nil
		}
		if err := s.storeLetter(ctx, replayPrefix, fmt.Sprintf("replay.%d", l.ID), l); err != nil {
			return err
		}
		_ = s.conn().Publish(membersPrefix+l.Consumer, nil) // members also look by themselves
		n++
		progress(n)
		return discard(ctx, t, l.ID, l.bodyAt)
	})
	if err == nil && orphans > 0 {
		err = core.ErrNotFound.Withf("%d dead letters stay, because their subscription no longer exists", orphans)
	}
	return n, err
}

// Purge deletes dead letters for good. It returns how many, also with an error.
func (s *Streams) Purge(ctx context.Context, f Filter) (int, error) {
	return s.purge(ctx, f, func(int) {})
}

func (s *Streams) purge(ctx context.Context, f Filter, progress func(int)) (n int, err error) {
	err = s.eachLetter(ctx, f, func(t jetstream.Stream, l DeadLetter) error {
		if err := discard(ctx, t, l.ID, l.bodyAt); err != nil {
			return err
		}
		n++
		progress(n)
		return nil
	})
	return n, err
}
