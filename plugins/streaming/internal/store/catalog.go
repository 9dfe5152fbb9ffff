package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/singleflight"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/wildcard"
)

// Stream is a JetStream stream as it was when it was looked up.
type Stream struct {
	jetstream.Stream // never refreshed: its Info method races with its others
	Config           jetstream.StreamConfig

	inlet  *format.Domain // set if writes go to that domain's inlet
	policy batchPolicy
}

func holds(cfg *jetstream.StreamConfig, subject string) bool {
	return slices.ContainsFunc(cfg.Subjects, func(filter string) bool { return wildcard.Covers(filter, subject) })
}

// IsOurs reports whether the plugin made a stream.
func IsOurs(cfg *jetstream.StreamConfig) bool {
	return cfg.Metadata[format.KeyFormat] == format.Version
}

func isOwnSubject(subject string) bool { return strings.HasPrefix(subject, format.OwnPrefix) }

// addressed returns msg as it is sent to the stream.
func (t *Stream) addressed(msg *nats.Msg) *nats.Msg {
	if t.inlet == nil {
		return msg
	}
	return &nats.Msg{Subject: t.inlet.Inlet(msg.Subject), Header: msg.Header, Data: msg.Data}
}

// catalog remembers which stream holds which subjects.
type catalog struct {
	domain  atomic.Pointer[format.Domain]
	lookups singleflight.Group
	names   sync.Map // of every stream that was found, also if it has gone since

	mu      sync.RWMutex
	literal map[string]*Stream
	wild    []*Stream
}

func (c *catalog) found(stream jetstream.Stream) *Stream {
	t := &Stream{Stream: stream, Config: stream.CachedInfo().Config}
	c.names.Store(t.Config.Name, true)
	return t
}

func (c *catalog) get(subject string) *Stream {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if t := c.literal[subject]; t != nil {
		return t
	}
	for _, t := range c.wild {
		if holds(&t.Config, subject) {
			return t
		}
	}
	return nil
}

func (c *catalog) put(t *Stream, subject string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Contains(t.Config.Subjects, subject) || wildcard.Has(subject) {
		c.wild = append(c.wild, t)
		return
	}
	if c.literal == nil {
		c.literal = map[string]*Stream{}
	}
	c.literal[subject] = t
}

func (c *catalog) forget(t *Stream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wild = slices.DeleteFunc(c.wild, func(other *Stream) bool { return other == t })
	for _, subject := range t.Config.Subjects {
		if c.literal[subject] == t {
			delete(c.literal, subject)
		}
	}
}

// Known returns the users' subjects that the store has written to, and the names of their streams.
func (s *Store) Known() (subjects, streams []string) {
	c := &s.catalog
	c.mu.RLock()
	defer c.mu.RUnlock()
	for subject, t := range c.literal {
		subjects, streams = append(subjects, subject), append(streams, t.Config.Name)
	}
	for _, t := range c.wild {
		if !isOwnSubject(t.Config.Subjects[0]) {
			subjects, streams = append(subjects, t.Config.Subjects...), append(streams, t.Config.Name)
		}
	}
	return subjects, streams
}

// StreamFor is Ensure that remembers its answers, and waits out an outage.
func (s *Store) StreamFor(ctx context.Context, subject string) (*Stream, error) {
	if t := s.catalog.get(subject); t != nil {
		return t, nil
	}
	found := s.catalog.lookups.DoChan(subject, func() (any, error) {
		if t := s.catalog.get(subject); t != nil {
			return t, nil
		}
		// Others may wait for this lookup, so it does not end with its first caller.
		t, err := fault.Persist(s.writer.life, func(ctx context.Context) (*Stream, error) { return s.Ensure(ctx, subject) })
		if err == nil {
			s.catalog.put(t, subject)
		}
		return t, err
	})
	select {
	case result := <-found:
		t, _ := result.Val.(*Stream)
		return t, result.Err
	case <-ctx.Done():
		return nil, fmt.Errorf("JetStream has not said which stream holds %q: %w", subject, ctx.Err())
	}
}

// Ensure asks the server for subject's stream, and makes one if there is none.
func (s *Store) Ensure(ctx context.Context, subject string) (*Stream, error) {
	if isOwnSubject(subject) {
		return s.ensureOwn(ctx, subject)
	}
	if err := s.cfg.Check(ctx, subject); err != nil {
		return nil, err
	}
	var found jetstream.Stream
	name, err := s.JS.StreamNameBySubject(ctx, subject)
	if err == nil {
		found, err = s.JS.Stream(ctx, name)
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		found, err = s.createFor(ctx, subject)
	}
	if err != nil {
		return nil, fmt.Errorf("the stream of %q: %w", subject, err)
	}
	t := s.catalog.found(found)
	switch {
	case !holds(&t.Config, subject):
		return nil, core.ErrInvalid.Withf("stream %s holds only a part of %q; list the wildcard under streams.subjects", t.Config.Name, subject)
	case t.Config.NoAck:
		return nil, core.ErrInvalid.Withf("stream %s holds %q, but does not acknowledge what it stores", t.Config.Name, subject)
	}
	return t, nil
}

// Streams lists the account's streams.
func (s *Store) Streams(ctx context.Context, opts ...jetstream.StreamListOpt) (list []*jetstream.StreamInfo, _ error) {
	streams := s.JS.ListStreams(ctx, opts...)
	for in := range streams.Info() {
		list = append(list, in)
	}
	return list, streams.Err()
}

// Consumers lists a stream's consumers.
func Consumers(ctx context.Context, t jetstream.Stream) (list []*jetstream.ConsumerInfo, _ error) {
	consumers := t.ListConsumers(ctx)
	for c := range consumers.Info() {
		list = append(list, c)
	}
	return list, consumers.Err()
}

// First returns the first sequence from a given one on that has a message of the subject, or 0.
func First(ctx context.Context, t jetstream.Stream, subject string, from uint64) (uint64, error) {
	msg, err := t.GetMsg(ctx, from, jetstream.WithGetMsgSubject(subject))
	if fault.Missing(err) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return msg.Sequence, nil
}

// Scan gives use each message of a subject that the stream had when it was looked up, the oldest first.
func Scan(ctx context.Context, t jetstream.Stream, subject string, use func(*jetstream.RawStreamMsg) error) error {
	for from, last := uint64(1), t.CachedInfo().State.LastSeq; from <= last; {
		msg, err := Get(ctx, t, from, jetstream.WithGetMsgSubject(subject))
		if fault.Missing(err) || err == nil && msg.Sequence > last {
			break
		}
		if err == nil {
			err = use(msg)
		}
		if err != nil {
			return err
		}
		from = msg.Sequence + 1
	}
	return nil
}

// Get reads one message. It tries again, since a stream that is electing its leader leaves requests unanswered.
func Get(ctx context.Context, t jetstream.Stream, sequence uint64, opts ...jetstream.GetMsgOpt) (*jetstream.RawStreamMsg, error) {
	return fault.Persist(ctx, func(ctx context.Context) (*jetstream.RawStreamMsg, error) { return t.GetMsg(ctx, sequence, opts...) })
}

// Lookup finds a stream by its name, and waits out an election.
func (s *Store) Lookup(ctx context.Context, name string) (jetstream.Stream, error) {
	return fault.Persist(ctx, func(ctx context.Context) (jetstream.Stream, error) { return s.JS.Stream(ctx, name) })
}
