package idempotency

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/natsconn"
)

// state is how far the call with a key has come.
type state string

const (
	free        state = "free" // it failed without effect, so the key can be used again
	running     state = "running"
	done        state = "done"
	failed      state = "failed" // the body is the error
	interrupted state = "interrupted"
)

// record is the value under a key: one line of JSON, and then the body.
type record struct {
	State state `json:"state"`
	// Run tells one attempt from all others, and Message is a hash of the call's.
	Run     string        `json:"run"`
	Message string        `json:"message"`
	Lease   time.Duration `json:"lease,omitempty"`
	Header  nats.Header   `json:"header,omitempty"`

	body     []byte
	revision uint64
	written  time.Time // by the server's clock
}

// requestTime bounds one request to JetStream, whose answer a restart may lose.
const requestTime = 2 * time.Second

var (
	bucketName  = regexp.MustCompile(`^[\w-]{1,200}$`)
	errConflict = errors.New("another call has the key")
)

// store is the bucket. It uses the bucket's stream, since the key-value client can
// neither give an update a lifetime nor keep its reads away from a replica that lags.
type store struct {
	js     jetstream.JetStream
	stream jetstream.Stream
	config jetstream.StreamConfig
	keys   string // starts the stored subjects
	via    string // goes before them in a publish

	missingSince atomic.Pointer[time.Time] // set from the bucket's deletion until it is found again
}

func (s *store) open(ctx context.Context, host *core.Host, cfg Config) (err error) {
	nc := host.Conn()
	if nc == nil {
		return errors.New("the host has no NATS connection")
	}
	where, _ := core.Decoration[connect.JetStream](host)
	if where.Domain != "" {
		where.APIPrefix = "$JS." + where.Domain + ".API"
	}
	prefix := strings.TrimSuffix(cmp.Or(where.APIPrefix, host.Config().JetStreamPrefix, jetstream.DefaultAPIPrefix), ".") + "."
	if s.keys = "$KV." + cfg.Bucket + "."; prefix != jetstream.DefaultAPIPrefix {
		s.via = prefix
	}
	if s.js, err = jetstream.NewWithAPIPrefix(nc, prefix); err != nil {
		return err
	}
	s.config = jetstream.StreamConfig{
		Name: "KV_" + cfg.Bucket, Description: "The results of calls with an idempotency key", Subjects: []string{s.keys + ">"},
		MaxMsgsPerSubject: 1, MaxBytes: cmp.Or(int64(cfg.MaxBytes), -1), Discard: jetstream.DiscardNew, Replicas: cfg.Replicas,
		AllowRollup: true, AllowMsgTTL: true, DenyDelete: true, Metadata: map[string]string{"patchbay.format": "1"},
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	// A cluster that has just started needs a moment to elect a leader.
	for s.stream, err = s.find(ctx); passes(err) && pause(ctx, retryPause); {
		s.stream, err = s.find(ctx)
	}
	if err != nil {
		return fmt.Errorf("opening the JetStream bucket %s: %w", cfg.Bucket, err)
	}
	if found := s.stream.CachedInfo().Config; !found.AllowMsgTTL || found.Discard != jetstream.DiscardNew || found.MaxMsgsPerSubject != 1 {
		return fmt.Errorf("the bucket %s must have a history of 1, discard new messages and allow a lifetime for each, which needs nats-server 2.11", cfg.Bucket)
	}
	s.stream.CachedInfo().Config.AllowDirect = false // only the leader has every write
	return nil
}

// find returns the bucket's stream, which it makes if there is none.
func (s *store) find(ctx context.Context) (jetstream.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTime)
	defer cancel()
	stream, err := s.js.Stream(ctx, s.config.Name)
	if !errors.Is(err, jetstream.ErrStreamNotFound) {
		s.missingSince.Store(nil)
		return stream, err
	}
	if s.stream != nil {
		// The wait counts from the first call that noticed, since no single call may have the time for it.
		since := time.Now()
		if s.missingSince.CompareAndSwap(nil, &since); !pause(ctx, time.Until(cmp.Or(s.missingSince.Load(), &since).Add(natsconn.StreamDeletionTime))) {
			return nil, ctx.Err()
		}
		defer s.missingSince.Store(nil)
	}
	config, choices := s.config, []int{max(s.config.Replicas, 1)}
	if config.Replicas == 0 && s.js.Conn().ConnectedClusterName() != "" {
		choices = []int{3, 2, 1}
	}
	for _, config.Replicas = range choices {
		if stream, err = s.js.CreateStream(ctx, config); errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
			return s.js.Stream(ctx, config.Name)
		} else if err == nil || passes(err) {
			break
		}
	}
	return stream, err
}

// now reads the server's clock, so that the hosts' need not agree.
func (s *store) now(ctx context.Context) (time.Time, error) {
	stream, err := s.find(ctx)
	if err != nil {
		return time.Time{}, err
	}
	return stream.CachedInfo().TimeStamp, nil
}

// get returns a free record with no revision for a key that has none.
func (s *store) get(ctx context.Context, key string) (record, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	msg, err := s.stream.GetLastMsgForSubject(ctx, s.keys+key)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return record{State: free}, nil
	} else if err != nil {
		return record{}, err
	}
	r := record{State: free, revision: msg.Sequence, written: msg.Time}
	if len(msg.Data) == 0 { // an operator has deleted it
		return r, nil
	}
	var head []byte
	head, r.body, _ = bytes.Cut(msg.Data, []byte{'\n'})
	return r, codec.Unmarshal(head, &r)
}

// put replaces the given revision of a key, and returns the new one, or errConflict.
func (s *store) put(ctx context.Context, key string, revision uint64, r record, lifetime time.Duration) (uint64, error) {
	head, _ := json.Marshal(r) // only text and numbers
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	lifetime = (min(lifetime, 100*365*24*time.Hour) + time.Second - 1).Truncate(time.Second)
	ack, err := s.js.Publish(ctx, s.via+s.keys+key, slices.Concat(head, []byte{'\n'}, r.body),
		jetstream.WithExpectLastSequencePerSubject(revision), jetstream.WithMsgTTL(lifetime), jetstream.WithRetryAttempts(0))
	switch {
	case natsconn.IsJetStreamConflict(err):
		return 0, errConflict
	case errors.Is(err, jetstream.ErrNoStreamResponse):
		_, _ = s.find(ctx) // in case it was deleted; the next try tells
	}
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

// passes reports whether a failure is what a restart or an election causes.
func passes(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, jetstream.ErrNoStreamResponse) || errors.Is(err, nats.ErrDisconnected) ||
		errors.Is(err, nats.ErrReconnectBufExceeded) || natsconn.IsJetStreamTransient(err)
}

// retryPause separates two tries at the same thing.
const retryPause = 100 * time.Millisecond

// pause waits for d, and returns false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
