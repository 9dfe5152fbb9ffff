package feed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/singleflight"

	"github.com/patchbay-go/patchbay/wildcard"
)

const (
	// requestTime bounds a question to JetStream, and one batch of a replay.
	requestTime = 5 * time.Second
	retryTime   = 500 * time.Millisecond
	// quietTime is how long a consumer may be silent before it is checked.
	quietTime = 2 * time.Second
	// consumerLife is how long the server keeps a consumer whose reader has gone.
	consumerLife = 30 * time.Second
	// prefetch is how many messages a consumer asks for at once.
	prefetch = 512
)

// Store feeds a hub from a stored subject. All viewers share one consumer. One that
// resumes reads what it missed in batches, and holds no consumer while it is written to.
type Store struct {
	js      jetstream.JetStream
	subject string
	hub     *Hub
	frame   Framer

	stream  atomic.Pointer[string] // its name
	ready   chan struct{}
	replays chan struct{}
	shared  singleflight.Group // of replays
}

// Framer returns a message's frame and the key of its viewers.
type Framer func(subject string, body []byte, at Position) (key string, f *Frame)

// NewStore returns the store of a subject, which may hold wildcards and lies within one stream.
func NewStore(subject string, hub *Hub, frame Framer) *Store {
	return &Store{subject: subject, hub: hub, frame: frame, ready: make(chan struct{}), replays: make(chan struct{}, maxReplays)}
}

// Start begins to follow the subject, and tells warn whenever it cannot. The returned function ends that, and waits.
func (s *Store) Start(js jetstream.JetStream, warn func(error)) (stop func()) {
	s.js = js
	ctx, cancel := context.WithCancel(context.Background())
	var following sync.WaitGroup
	following.Go(func() {
		for warned := ""; ctx.Err() == nil; {
			if err := s.follow(ctx); err != nil && ctx.Err() == nil && err.Error() != warned {
				warned = err.Error()
				warn(err)
			}
			select {
			case <-ctx.Done():
			case <-time.After(retryTime):
			}
		}
	})
	return func() { cancel(); following.Wait() }
}

// Ready is closed once the hub has its first position.
func (s *Store) Ready() <-chan struct{} { return s.ready }

func (s *Store) isReady() bool {
	select {
	case <-s.ready:
		return true
	default:
		return false
	}
}

func (s *Store) follow(ctx context.Context) error {
	stream, err := s.find(ctx)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		if !s.isReady() {
			close(s.ready) // the first publish may make it
		}
		return nil
	} else if err != nil {
		return err
	}
	info := stream.CachedInfo()
	s.stream.Store(&info.Config.Name)
	if epoch := epochOf(info); !s.isReady() {
		s.hub.restart(Position{epoch, info.State.LastSeq})
		close(s.ready)
	} else if s.hub.Position().Epoch != epoch {
		s.hub.restart(Position{Epoch: epoch})
	} else if first := info.State.FirstSeq; first > s.hub.Position().Sequence+1 {
		s.hub.restart(Position{epoch, first - 1}) // the viewers' replays then find the gap
	}
	return s.read(ctx, stream, s.subject, s.hub.Position(), func(key string, f *Frame, _ bool) bool {
		s.hub.Publish(key, f)
		return true
	})
}

func (s *Store) find(ctx context.Context) (jetstream.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	name, err := s.js.StreamNameBySubject(ctx, s.subject)
	if err != nil {
		return nil, err
	}
	stream, err := s.js.Stream(ctx, name)
	if err == nil && !slices.ContainsFunc(stream.CachedInfo().Config.Subjects, func(own string) bool { return wildcard.Covers(own, s.subject) }) {
		err = fmt.Errorf("stream %s holds only a part of %s; list that subject under the publishers' streams.subjects", name, s.subject)
	}
	return stream, err
}

func epochOf(info *jetstream.StreamInfo) uint64 {
	return uint64(info.Created.UnixMicro()) //nolint:gosec // after 1970
}

var errLost = errors.New("a message was lost on its way from the server")

// read passes the messages after a position to take, in order and with none left out, until
// take returns false. Last says that the stream has no more for now.
func (s *Store) read(ctx context.Context, stream jetstream.Stream, subject string, after Position, take func(key string, f *Frame, last bool) bool) error {
	consumer, err := ask(ctx, func(ctx context.Context) (jetstream.Consumer, error) {
		return stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
			FilterSubject: subject, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: after.Sequence + 1,
			AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: consumerLife,
		})
	})
	if err != nil {
		return err
	}
	name := consumer.CachedInfo().Name
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), retryTime)
		defer cancel()
		_ = stream.DeleteConsumer(ctx, name) // else it expires
	}()
	messages, err := consumer.Messages(jetstream.PullMaxMessagesWithBytesLimit(prefetch, 2*int(max(s.js.Conn().MaxPayload(), maxBatch))))
	if err != nil {
		return err
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()
	for count := uint64(0); ; {
		msg, err := messages.Next(jetstream.NextMaxWait(quietTime))
		if errors.Is(err, nats.ErrTimeout) {
			// Nothing else would show that the newest message was lost, or the consumer.
			if info, err := ask(ctx, consumer.Info); err != nil {
				return err
			} else if info.Delivered.Consumer != count {
				return nil
			}
			continue
		} else if err != nil {
			return err
		}
		meta, err := msg.Metadata()
		if count++; err != nil || meta.Sequence.Consumer != count {
			return errLost
		}
		if key, f := s.frame(msg.Subject(), msg.Data(), Position{after.Epoch, meta.Sequence.Stream}); !take(key, f, meta.NumPending == 0) {
			return nil
		}
	}
}

func ask[T any](ctx context.Context, question func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTime)
	defer cancel()
	return question(ctx)
}
