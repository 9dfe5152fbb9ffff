package claimstore

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/natsconn"
)

// How long the store is left alone after a failure that may pass, after finding no JetStream, and after a refusal.
const afterFailure, afterAbsence, afterRefusal = 2 * time.Second, 30 * time.Second, time.Hour

var (
	errNoJetStream = errors.New("the account has no JetStream")
	errContended   = errors.New("other hosts keep changing the claim")
)

type health struct {
	open       atomic.Bool // the bucket is known to exist
	expires    atomic.Bool // it can let messages expire
	lastChance atomic.Bool // has been taken
	retryAt    atomic.Int64
	pause      atomic.Int64 // the last one, so that each kind of failure is logged once
}

// Usable reports whether Load and Save are worth a try. It is false for a nil Store.
func (s *Store) Usable() bool {
	return s != nil && int64(clock.Now()) >= s.health.retryAt.Load() && s.Conn.IsConnected()
}

// LastChance ends the pause after a failure that may have passed, once. It is for a host that is stopping.
func (s *Store) LastChance() {
	if s != nil && s.health.pause.Load() == int64(afterFailure) && !s.health.lastChance.Swap(true) {
		s.health.retryAt.Store(0)
	}
}

// use runs do once the bucket exists, and learns from its failure.
func (s *Store) use(ctx context.Context, do func() error) error {
	err := s.open(ctx)
	if errors.Is(err, ErrUnusable) {
		return err
	}
	// Without a leader nobody can say whether the bucket exists, but its replicas still answer reads.
	if err == nil || passes(err) {
		err = do()
		// The subjects of a new bucket take a moment to reach other servers.
		for until := clock.Now() + time.Second; errors.Is(err, nats.ErrNoResponders) && clock.Now() < until; err = do() {
			s.Conn.Settle(ctx)
		}
		if err == nil {
			s.health.pause.Store(0)
			return nil
		}
	}
	if ctx.Err() == nil {
		s.fail(err)
	}
	return err
}

func (s *Store) fail(err error) {
	pause, log, text := afterRefusal, s.Log.Info, "reservations are not stored, so they last only while some host remembers them"
	if errors.Is(err, errNoJetStream) {
		pause, log = afterAbsence, s.Log.Debug
	} else if passes(err) {
		pause, log, text = afterFailure, s.Log.Warn, "stored reservations cannot be reached; the host goes on without them, and keeps trying"
	}
	s.health.open.Store(false)
	s.health.retryAt.Store(int64(clock.Now() + pause))
	if s.health.pause.Swap(int64(pause)) != int64(pause) {
		log(text, "reason", err)
	}
}

// passes reports whether a failure is what an outage or an election causes.
func passes(err error) bool {
	_, refused := errors.AsType[*jetstream.APIError](err)
	return natsconn.IsJetStreamTransient(err) || natsconn.HasJetStreamCode(err, jetstream.JSErrCodeStreamNotFound) ||
		!refused && !natsconn.IsDenied(err) && !errors.Is(err, errNoJetStream)
}

func (s *Store) open(ctx context.Context) error {
	s.opening.Lock()
	defer s.opening.Unlock()
	if !s.Usable() {
		return ErrUnusable
	}
	if s.health.open.Load() {
		return nil
	}
	// Any subscriber hides that nobody answers, so a server without JetStream is not given long.
	here, _ := s.Conn.ConnectedServerJetStream()
	patience := time.Second
	if !here {
		patience /= 2
	}
	if !here && s.APIPrefix == "" && s.Conn.ConnectedClusterName() == "" {
		s.fail(errNoJetStream) // a leaf reaches another server's JetStream only through a prefix
		return ErrUnusable
	}
	asking, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	config, err := s.request(asking, &nats.Msg{Subject: s.api("STREAM.INFO." + stream)})
	switch {
	case natsconn.HasJetStreamCode(err, jetstream.JSErrCodeStreamNotFound):
		config, err = s.create(ctx)
	case errors.Is(err, nats.ErrNoResponders) && !here, errors.Is(err, context.DeadlineExceeded) && !here && ctx.Err() == nil,
		natsconn.HasJetStreamCode(err, jetstream.JSErrCodeJetStreamNotEnabled, jetstream.JSErrCodeJetStreamNotEnabledForAccount):
		err = errNoJetStream
	}
	if err != nil && !passes(err) {
		s.fail(err)
		return ErrUnusable
	}
	// After a failure that may pass, reads tell. Until they do, others must not wait here in turn.
	s.health.open.Store(true)
	s.health.expires.Store(config.AllowMsgTTL)
	return err
}

func (s *Store) create(ctx context.Context) (made jetstream.StreamConfig, err error) {
	config := jetstream.StreamConfig{
		Name: stream, Description: "Which service each Patchbay pattern is reserved for", Subjects: []string{keys + ">"},
		MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, AllowDirect: true, AllowRollup: true, AllowMsgTTL: s.Conn.CanTrace(),
		Duplicates: time.Second, Metadata: map[string]string{"patchbay.format": "1"},
	}
	for _, config.Replicas = range []int{3, 1} {
		if config.Replicas > 1 && s.Conn.ConnectedClusterName() == "" {
			continue
		}
		data, _ := json.Marshal(config) // a valid configuration always encodes
		made, err = s.request(ctx, &nats.Msg{Subject: s.api("STREAM.CREATE." + stream), Data: data})
		if natsconn.HasJetStreamCode(err, jetstream.JSErrCodeStreamNameInUse) { // another host was first
			return made, nil
		}
		if err == nil || passes(err) {
			break
		}
	}
	return made, err
}
