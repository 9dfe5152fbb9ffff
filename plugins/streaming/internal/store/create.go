package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/wildcard"
)

const (
	defaultReplicas = 3
	// minOwnBytes is the least size of the dead-letter and state streams where the account demands a limit.
	minOwnBytes = 2 << 20
	// optionalTime bounds a request whose failure leaves things as they were.
	optionalTime = time.Second
)

func (s *Store) baseConfig(name, subject string) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: name, Subjects: []string{subject}, Storage: jetstream.FileStorage, Discard: jetstream.DiscardNew,
		Replicas: cmp.Or(s.cfg.Replicas, defaultReplicas), Metadata: map[string]string{format.KeyFormat: format.Version},
	}
}

// createFor makes the stream for a user's subject.
func (s *Store) createFor(ctx context.Context, subject string) (jetstream.Stream, error) {
	if i := slices.IndexFunc(s.cfg.Subjects, func(filter string) bool { return wildcard.Covers(filter, subject) }); i >= 0 {
		subject = s.cfg.Subjects[i]
		if err := s.cfg.Check(ctx, subject); err != nil {
			return nil, err
		}
	}
	if err := s.checkNoMirror(ctx, subject); err != nil {
		return nil, err
	}
	cfg := s.baseConfig(format.StreamName(subject), subject)
	cfg.MaxBytes, cfg.MaxMsgs, cfg.MaxAge = s.cfg.MaxBytes, s.cfg.MaxMessages, s.cfg.MaxAge
	cfg.Duplicates, cfg.AllowAtomicPublish = s.cfg.DuplicateWindow, true
	made, err := s.create(ctx, cfg)
	if natsconn.HasJetStreamCode(err, fault.CodeMaxBytesRequired) {
		err = core.ErrInvalid.Withf("set streams.max_bytes: %w", err)
	}
	return made, err
}

// create makes a stream, with fewer replicas if none were asked for and the server allows no more.
func (s *Store) create(ctx context.Context, cfg jetstream.StreamConfig) (jetstream.Stream, error) {
	if _, existed := s.catalog.names.Load(cfg.Name); existed && !fault.Sleep(ctx, natsconn.StreamDeletionTime) {
		return nil, ctx.Err()
	}
	var refusal error
	for {
		made, err := s.JS.CreateStream(ctx, cfg)
		switch {
		case errors.Is(err, jetstream.ErrStreamNameAlreadyInUse): // another host was first
			return s.JS.Stream(ctx, cfg.Name)
		case err == nil && refusal != nil && s.Conn.ConnectedClusterName() != "":
			s.cfg.Log.Warn("a new stream has fewer than three replicas", "stream", cfg.Name, "replicas", cfg.Replicas, "reason", refusal)
		case s.cfg.Replicas != 0 || cfg.Replicas == 1:
		case natsconn.HasJetStreamCode(err, fault.CodeNotClustered):
			cfg.Replicas = 1
			continue
		// A lone server checks the limits for three replicas before it says that it cannot have them.
		case natsconn.HasJetStreamCode(err, fault.CodeNoPeers, fault.CodeNoTier, fault.CodeNoStorage, fault.CodeAccountFull):
			cfg.Replicas, refusal = cfg.Replicas-1, err
			continue
		}
		return made, err
	}
}

// ownConfig describes the plugin's stream for one of its own subjects.
func (s *Store) ownConfig(subject string, domain format.Domain) jetstream.StreamConfig {
	if strings.HasPrefix(subject, format.TimerPrefix) {
		// Schedules are allowed only with DiscardOld, so this stream must never have a limit.
		cfg := s.baseConfig(format.TimerStream, domain.TimerSubjects())
		cfg.Discard, cfg.AllowMsgSchedules, cfg.AllowRollup = jetstream.DiscardOld, true, true
		return cfg
	}
	cfg := s.baseConfig(format.DeadStream, format.DeadPrefix+">")
	if !strings.HasPrefix(subject, format.DeadPrefix) {
		cfg = s.baseConfig(format.StateStream, format.StatePrefix+">")
		cfg.MaxMsgsPerSubject, cfg.AllowMsgTTL = 1, true
	}
	plain := cfg.Subjects[0]
	cfg.Subjects = append(cfg.Subjects, domain.Inlet(plain))
	cfg.SubjectTransform = &jetstream.SubjectTransformConfig{Source: domain.Inlet(plain), Destination: plain}
	return cfg
}

// ensureOwn finds or makes the dead-letter, state or timer stream.
func (s *Store) ensureOwn(ctx context.Context, subject string) (*Stream, error) {
	domain, err := s.Domain(ctx)
	if err != nil {
		return nil, err
	}
	want := s.ownConfig(subject, domain)
	found, err := s.JS.Stream(ctx, want.Name)
	if err == nil {
		found = s.upgrade(ctx, found, want)
	} else if fault.Missing(err) {
		found, err = s.create(ctx, want)
		if natsconn.HasJetStreamCode(err, fault.CodeMaxBytesRequired) && want.Discard == jetstream.DiscardNew {
			want.MaxBytes = max(s.cfg.MaxBytes/20, minOwnBytes)
			found, err = s.create(ctx, want)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("stream %s: %w", want.Name, err)
	}
	t := s.catalog.found(found)
	if !holds(&t.Config, subject) {
		return nil, core.ErrInvalid.Withf("stream %s does not hold %s", want.Name, want.Subjects[0])
	}
	if holds(&t.Config, domain.Inlet(subject)) {
		t.inlet = &domain
	}
	return t, nil
}

// upgrade gives a stream that an earlier release or server made what it lacks. If that is refused, the stream works as it did.
func (s *Store) upgrade(ctx context.Context, found jetstream.Stream, want jetstream.StreamConfig) jetstream.Stream {
	cfg := found.CachedInfo().Config
	lacksTTL := want.AllowMsgTTL && !cfg.AllowMsgTTL && s.Conn.CanTrace() // both came with nats-server 2.11
	if !IsOurs(&cfg) || want.SubjectTransform == nil || slices.Equal(cfg.Subjects, want.Subjects) && !lacksTTL {
		return found
	}
	ctx, cancel := context.WithTimeout(ctx, optionalTime)
	defer cancel()
	cfg.Subjects, cfg.SubjectTransform, cfg.AllowMsgTTL = want.Subjects, want.SubjectTransform, cfg.AllowMsgTTL || want.AllowMsgTTL
	limit := cfg.MaxBytes
	if limit == s.cfg.MaxBytes { // it was meant for the users' streams
		cfg.MaxBytes = -1
	}
	updated, err := s.JS.UpdateStream(ctx, cfg)
	if natsconn.HasJetStreamCode(err, fault.CodeMaxBytesRequired) {
		cfg.MaxBytes = limit
		updated, err = s.JS.UpdateStream(ctx, cfg)
	}
	if err != nil {
		s.cfg.Log.Warn("a stream could not be brought up to date", "stream", cfg.Name, "error", err)
		return found
	}
	return updated
}

// Widen gives each listed wildcard to the one stream that the plugin has made for a part of it.
func (s *Store) Widen(ctx context.Context) error {
	for _, subject := range s.cfg.Subjects {
		if err := fault.Retry(ctx, func(ctx context.Context) error { return s.widen(ctx, subject) }); err != nil {
			return fmt.Errorf("streams.subjects %q: %w", subject, err)
		}
	}
	return nil
}

func (s *Store) widen(ctx context.Context, subject string) error {
	list, err := s.Streams(ctx, jetstream.WithStreamListSubject(subject))
	if err != nil || len(list) == 0 {
		return err
	}
	if len(list) > 1 {
		var names []string
		for _, in := range list {
			names = append(names, fmt.Sprintf("%s (%s)", in.Config.Name, strings.Join(in.Config.Subjects, ", ")))
		}
		return core.ErrInvalid.Withf("its subjects already have the streams %s, which cannot be merged; list narrower wildcards, or delete all but one", strings.Join(names, " and "))
	}
	cfg := list[0].Config
	if holds(&cfg, subject) || !IsOurs(&cfg) {
		return nil
	}
	if err := s.cfg.Check(ctx, subject); err != nil {
		return err
	}
	cfg.Subjects = append(slices.DeleteFunc(cfg.Subjects, func(part string) bool { return wildcard.Covers(subject, part) }), subject)
	if _, err := s.JS.UpdateStream(ctx, cfg); err != nil {
		return fmt.Errorf("widening stream %s: %w", cfg.Name, err)
	}
	s.cfg.Log.Info("a stream now holds a wider subject", "stream", cfg.Name, "subject", subject)
	return nil
}
