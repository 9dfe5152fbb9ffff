package streaming

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/singleflight"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/wildcard"
)

// stream is a JetStream stream as it was when it was looked up.
type stream struct {
	jetstream.Stream // never refreshed: its Info method races with its others
	config           jetstream.StreamConfig
	lane             lane
}

func (t *stream) holds(subject string) bool {
	return slices.ContainsFunc(t.config.Subjects, func(filter string) bool { return wildcard.Covers(filter, subject) })
}

// catalog remembers which stream holds which subjects.
type catalog struct {
	mu      sync.RWMutex
	literal map[string]*stream
	wild    []*stream
	lookups singleflight.Group
}

func (c *catalog) get(subject string) *stream {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if t := c.literal[subject]; t != nil {
		return t
	}
	for _, t := range c.wild {
		if t.holds(subject) {
			return t
		}
	}
	return nil
}

func (c *catalog) put(t *stream, subject string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !slices.Contains(t.config.Subjects, subject) || isWild(subject) {
		c.wild = append(c.wild, t)
		return
	}
	if c.literal == nil {
		c.literal = map[string]*stream{}
	}
	c.literal[subject] = t
}

func (c *catalog) forget(t *stream) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.wild = slices.DeleteFunc(c.wild, func(other *stream) bool { return other == t })
	for _, subject := range t.config.Subjects {
		if c.literal[subject] == t {
			delete(c.literal, subject)
		}
	}
}

func (c *catalog) subjects() (all []string) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for subject := range c.literal {
		all = append(all, subject)
	}
	for _, t := range c.wild {
		all = append(all, t.config.Subjects...)
	}
	return all
}

// streamFor returns the stream that holds subject, and makes one if need be.
func (s *Streams) streamFor(ctx context.Context, subject string) (*stream, error) {
	if t := s.catalog.get(subject); t != nil {
		return t, nil
	}
	found := s.catalog.lookups.DoChan(subject, func() (any, error) {
		if t := s.catalog.get(subject); t != nil {
			return t, nil
		}
		// Others may wait for this lookup, so it does not end with its first caller.
		t, err := persist(s.writer.life, func(ctx context.Context) (*stream, error) { return s.ensure(ctx, subject) })
		if err == nil {
			s.catalog.put(t, subject)
		}
		return t, err
	})
	select {
	case result := <-found:
		t, _ := result.Val.(*stream)
		return t, result.Err
	case <-ctx.Done():
		return nil, fmt.Errorf("JetStream has not said which stream holds %q: %w", subject, ctx.Err())
	}
}

// ensure asks the server for subject's stream, and makes one if there is none.
func (s *Streams) ensure(ctx context.Context, subject string) (*stream, error) {
	if err := s.checkUnserved(ctx, subject); err != nil {
		return nil, err
	}
	var found jetstream.Stream
	name, err := s.js.StreamNameBySubject(ctx, subject)
	if err == nil {
		found, err = s.js.Stream(ctx, name)
	}
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		found, err = s.create(ctx, subject)
	}
	if err != nil {
		return nil, fmt.Errorf("the stream of %q: %w", subject, err)
	}
	t := &stream{Stream: found, config: found.CachedInfo().Config}
	switch {
	case !t.holds(subject):
		return nil, core.ErrInvalid.Withf("stream %s holds only a part of %q; list the wildcard under streams.subjects before its subjects are used", t.config.Name, subject)
	case t.config.NoAck:
		return nil, core.ErrInvalid.Withf("stream %s holds %q, but does not acknowledge what it stores", t.config.Name, subject)
	}
	return t, nil
}

func (s *Streams) create(ctx context.Context, subject string) (jetstream.Stream, error) {
	cfg := s.streamConfig(subject)
	if cfg.Subjects[0] != subject {
		if err := s.checkUnserved(ctx, cfg.Subjects[0]); err != nil {
			return nil, err
		}
	}
	for {
		made, err := s.js.CreateStream(ctx, cfg)
		switch {
		case errors.Is(err, jetstream.ErrStreamNameAlreadyInUse): // another host was first
			return s.js.Stream(ctx, cfg.Name)
		case s.cfg.Streams.Replicas != 0 || cfg.Replicas == 1:
		case hasCode(err, codeNotClustered):
			cfg.Replicas = 1
			continue
		case hasCode(err, codeNoPeers):
			cfg.Replicas--
			s.host.Logger().Warn("the cluster has too few servers for a new stream; trying fewer replicas", "stream", cfg.Name, "replicas", cfg.Replicas)
			continue
		}
		return made, err
	}
}

func (s *Streams) streamConfig(subject string) jetstream.StreamConfig {
	want := s.cfg.Streams
	cfg := jetstream.StreamConfig{
		Storage: jetstream.FileStorage, Discard: jetstream.DiscardNew, Replicas: cmp.Or(want.Replicas, 3),
		MaxBytes: int64(want.MaxBytes), Metadata: map[string]string{keyFormat: formatVersion},
	}
	switch {
	case strings.HasPrefix(subject, ownPrefix+"dead."):
		cfg.Name, cfg.Subjects = deadStream, []string{ownPrefix + "dead.>"}
	case strings.HasPrefix(subject, ownPrefix):
		cfg.Name, cfg.Subjects = stateStream, []string{ownPrefix + "state.>"}
		cfg.MaxMsgsPerSubject, cfg.AllowMsgTTL = 1, true
	default:
		if i := slices.IndexFunc(want.Subjects, func(filter string) bool { return wildcard.Covers(filter, subject) }); i >= 0 {
			subject = want.Subjects[i]
		}
		cfg.Name, cfg.Subjects, cfg.AllowAtomicPublish = streamName(subject), []string{subject}, true
		cfg.MaxMsgs, cfg.MaxAge, cfg.Duplicates = want.MaxMessages, want.MaxAge, want.DuplicateWindow
	}
	return cfg
}

// checkUnserved refuses a subject on which a route takes calls: the stream
// would store those calls, and answer them before the route does.
func (s *Streams) checkUnserved(ctx context.Context, subject string) error {
	if strings.HasPrefix(subject, ownPrefix) {
		return nil
	}
	if inbox := s.conn().Opts.InboxPrefix; inbox != "" && wildcard.Overlap(subject, inbox+".>") {
		return core.ErrInvalid.Withf("subject %q collides with the connection's inboxes", subject)
	}
	if err := s.checkOwnRoutes(subject); err != nil {
		return err
	}
	entries, err := s.host.Table(ctx, subject)
	switch {
	case len(entries) > 0:
		return errCollision(subject, entries[0].Pattern)
	case errors.Is(err, core.ErrForbidden): // a host need not have the right to read the table
		return nil
	case errors.Is(err, nats.ErrConnectionClosed) && !s.conn().IsClosed(): // what a flush says when the link drops
		return nats.ErrDisconnected
	}
	return err
}

func (s *Streams) checkOwnRoutes(subject string) error {
	for _, route := range s.host.Routes() {
		if err := collision(route, subject); err != nil {
			return err
		}
	}
	return nil
}

func (s *Streams) refuseCollision(route *core.Route) ([]core.RouteOption, error) {
	subjects := slices.Concat(s.catalog.subjects(), s.cfg.Streams.Subjects)
	for _, sub := range s.list() {
		subjects = append(subjects, sub.opts.Subject)
	}
	return nil, collision(route, subjects...)
}

func collision(route *core.Route, subjects ...string) error {
	info := route.Info()
	for _, subject := range subjects {
		if !info.Local && wildcard.Overlap(info.Topic, subject) {
			return errCollision(subject, info.Pattern)
		}
	}
	return nil
}

func errCollision(subject, pattern string) error {
	return core.ErrInvalid.Withf("stored subject %q collides with the served topic of %s", subject, pattern)
}
