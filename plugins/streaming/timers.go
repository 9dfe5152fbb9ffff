package streaming

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/wildcard"
)

// lastDueYear is within what the server can keep as nanoseconds.
const lastDueYear = 2250

// After delays a message. See At.
func After(d time.Duration) PublishOption {
	return func(p *publication) error { return At(time.Now().Add(d))(p) }
}

// At keeps a message as a timer, and stores it under its subject when t has come. A time in the past
// is due at once. With an ID, it replaces a pending timer of that subject and ID, and Cancel can remove it.
func At(t time.Time) PublishOption {
	return func(p *publication) error {
		if p.due = t; t.Unix() <= 0 || t.Year() > lastDueYear {
			return fmt.Errorf("a timer must be due between the years 1970 and %d", lastDueYear)
		}
		return nil
	}
}

// Cancel removes the pending timer with that subject and ID. It returns nil also
// if there is none. One that has just become due may still be delivered.
func (s *Streams) Cancel(ctx context.Context, subject, id string) (err error) {
	if err = cmp.Or(invalid(checkLiteral(subject), checkID(id)), s.ready()); err == nil {
		err = s.timers.Cancel(ctx, subject, id)
	}
	return nested(err)
}

// Timer is a delayed message that is not yet due.
type Timer struct {
	Subject string    `json:"subject"`
	ID      string    `json:"id"`
	Due     time.Time `json:"due"`
	Data    []byte    `json:"data"`
}

// Timers yields the account's pending timers, in the order in which they were set.
// The subject can hold wildcards, or be "" for all. An error ends it.
func (s *Streams) Timers(ctx context.Context, subject string) iter.Seq2[Timer, error] {
	return yielding(func(use func(Timer) error) error {
		filter := cmp.Or(subject, ">")
		if _, err := wildcard.Check(filter); err != nil || len(filter) > maxSubject {
			return invalid(checkSubject(filter))
		}
		if err := s.ready(); err != nil {
			return err
		}
		return s.timers.Each(ctx, filter, func(t format.Timer) error { return use(Timer{t.Subject, t.ID, t.Due, t.Data}) })
	})
}

var errEnough = errors.New("enough")

// yielding makes an iterator of a function that calls use until that fails.
func yielding[T any](each func(use func(T) error) error) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		err := each(func(value T) error {
			if !yield(value, nil) {
				return errEnough
			}
			return nil
		})
		if err != nil && !errors.Is(err, errEnough) {
			yield(*new(T), err)
		}
	}
}
