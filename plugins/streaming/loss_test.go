package streaming_test

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

// shared is a stream that holds "other" beside "numbers".
type shared struct {
	service
	stream jetstream.Stream
}

func (s shared) others(count int) {
	for n := range count {
		_, err := s.Publish(s.Context(), "other", n)
		require.NoError(s, err)
	}
}

func (s shared) purge(subject string, keep uint64) {
	require.NoError(s, s.stream.Purge(s.Context(), jetstream.WithPurgeSubject(subject), jetstream.WithPurgeKeep(keep)))
}

// absence runs steps between a subscription's Close and its return, and gives its verdict.
func (s shared) absence(before, meanwhile func(shared)) error {
	got, sub := s.collect(streaming.Subscription{})
	s.others(1)
	s.send(1, 1)
	got.await(s.T, 1)
	s.settle()
	if before != nil {
		before(s)
	}
	require.NoError(s, sub.Close(s.Context()))
	meanwhile(s)
	_, sub = s.collect(streaming.Subscription{})
	defer func() { require.NoError(s, sub.Close(s.Context())) }()
	return sub.Err()
}

var absences = map[string]struct {
	cfg               jetstream.StreamConfig
	before, meanwhile func(shared)
	lost              bool
}{
	"purged by subject":  {lost: true, meanwhile: func(s shared) { s.send(2, 4); s.purge("numbers", 0) }},
	"purged amid others": {lost: true, meanwhile: func(s shared) { s.others(2); s.send(2, 2); s.others(2); s.purge("numbers", 0); s.send(3, 9) }},
	"purged but for one": {lost: true, meanwhile: func(s shared) { s.send(2, 4); s.purge("numbers", 1) }},
	"purged as a whole":  {lost: true, meanwhile: func(s shared) { s.send(2, 4); s.purge("", 0) }},
	"purged from a work queue": {
		lost: true, cfg: jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy},
		meanwhile: func(s shared) { s.send(2, 4); s.purge("numbers", 0) },
	},
	"expired from a work queue": {
		lost: true, cfg: jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy},
		meanwhile: func(s shared) {
			s.send(2, 4)
			cfg := s.stream.CachedInfo().Config
			cfg.MaxAge, cfg.Duplicates = 100*time.Millisecond, 100*time.Millisecond
			js, err := jetstream.New(s.host.Conn())
			require.NoError(s, err)
			_, err = js.UpdateStream(s.Context(), cfg)
			require.NoError(s, err)
			waitFor(s.T, "the expiry", func() bool {
				in, err := s.stream.Info(s.Context())
				return err == nil && in.State.Msgs == 0
			})
		},
	},
	"only handled ones purged": {meanwhile: func(s shared) { s.others(3); s.purge("numbers", 0); s.send(2, 2) }},
	"another subject purged":   {meanwhile: func(s shared) { s.others(3); s.send(2, 2); s.purge("other", 0) }},
	"another subject purged from the front": {
		before:    func(s shared) { s.purge("numbers", 0) },
		meanwhile: func(s shared) { s.others(3); s.purge("other", 0) },
	},
	"a limit passed only what was seen": {
		cfg:       jetstream.StreamConfig{MaxMsgs: 5},
		before:    func(s shared) { s.others(10) },
		meanwhile: func(s shared) { s.others(3) },
	},
}

func TestLossesInASharedStreamWhileTheServiceIsDown(t *testing.T) {
	for name, c := range absences {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			c.cfg.Name, c.cfg.Subjects = "THEIRS", []string{"numbers", "other"}
			s := shared{w.service("a"), w.makeStream(c.cfg)}
			if err := s.absence(c.before, c.meanwhile); c.lost {
				require.ErrorIs(t, err, streaming.ErrSkipped)
			} else {
				require.NoError(t, err)
			}
			_, sub := s.collect(streaming.Subscription{})
			assert.NoError(t, sub.Err(), "a loss is reported once")
		})
	}
}

// A replicated consumer also records how far it has looked past other subjects.
func TestLossesInAReplicatedSharedStream(t *testing.T) {
	t.Parallel()
	cluster := patchbaytest.NewCluster(t)
	js, err := jetstream.New(cluster[0].Connect(t))
	require.NoError(t, err)
	w := world{t, cluster[0], js}
	s := shared{w.service("a"), w.makeStream(jetstream.StreamConfig{Name: "THEIRS", Subjects: []string{"numbers", "other"}, Replicas: 3})}
	require.NoError(t, s.absence(func(s shared) { s.others(3) }, absences["another subject purged"].meanwhile))
	require.ErrorIs(t, s.absence(nil, func(s shared) {
		absences["purged by subject"].meanwhile(s)
		name, last := s.statuses()[0].Consumer, w.stream("numbers").CachedInfo().State.LastSeq
		waitFor(t, "the purge to reach the consumer's leader", func() bool {
			c, err := s.stream.Consumer(t.Context(), name)
			return err == nil && c.CachedInfo().Delivered.Stream == last
		})
	}), streaming.ErrSkipped)
}

func TestAPurgedRetryIsReported(t *testing.T) {
	for _, when := range []string{"away", "running"} {
		t.Run(when, func(t *testing.T) {
			w := newWorld(t)
			s := shared{w.service("a"), w.makeStream(jetstream.StreamConfig{Name: "THEIRS", Subjects: []string{"numbers", "other"}})}
			got := &seen[int]{}
			sub := s.handle(streaming.Subscription{AckWait: time.Second, Backoff: time.Hour}, func(_ context.Context, n int) error {
				got.add(n)
				return errFailed
			})
			s.others(1)
			s.send(1, 2)
			got.await(t, 2) // so the first is given back
			if when == "away" {
				require.NoError(t, sub.Close(t.Context()))
			}
			if s.purge("numbers", 0); when == "away" {
				s.collect(streaming.Subscription{})
			}
			s.awaitHealth(streaming.ErrSkipped)
		})
	}
}

func TestARetryThatAnotherMemberHandlesIsNoLoss(t *testing.T) {
	w := newWorld(t)
	w.makeStream(jetstream.StreamConfig{Name: "THEIRS", Subjects: []string{"numbers"}, Retention: jetstream.WorkQueuePolicy})
	o := streaming.Subscription{Backoff: soon, MaxBackoff: soon, MaxAttempts: -1}
	s, failures := w.service("a"), &seen[int]{}
	failing := s.handle(o, func(_ context.Context, n int) error {
		failures.add(n)
		return errFailed
	})
	s.send(1, 5)
	failures.await(t, 5)
	w.service("a").collect(o)
	s.settle()
	require.NoError(t, failing.Close(t.Context())) // takes a last look
	assert.NoError(t, failing.Err())
}
