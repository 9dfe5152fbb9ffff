package streaming

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/store"
)

// Item is one message of PublishInOrder, with the arguments of Publish.
type Item struct {
	// Context, if set, gives the message its trace and metadata. It should be derived from the call's.
	Context context.Context
	Subject string
	Value   any
	Options []PublishOption
}

// minBatch is the number of messages from which a batch is quicker than their round trips.
const minBatch = 32

var errNotReached = core.ErrUnavailable.Withf("an earlier message was not stored")

// PublishInOrder is Publish for one item after the other, until one fails. It returns how
// many are stored, and the error of the next. Unlike PublishAsync, it keeps their order
// through any outage. Neighbours with one stream travel as an atomic batch, if it allows that.
//
// After context.DeadlineExceeded later items may be stored too, so give each an ID.
func (s *Streams) PublishInOrder(ctx context.Context, items []Item) (stored int, err error) {
	for stored < len(items) && err == nil {
		n, next := 1, items[stored]
		if size, t := s.batchSize(ctx, items[stored:]); size >= minBatch {
			n, err = s.publishBatch(ctx, t, items[stored:stored+size])
		} else if _, err = s.publish(cmp.Or(next.Context, ctx), next.Subject, next.Value, next.Options); err != nil {
			n = 0
		}
		stored += n
	}
	return stored, nested(err)
}

// batchSize counts the first items that can share a batch.
func (s *Streams) batchSize(ctx context.Context, items []Item) (n int, t *store.Stream) {
	if len(items) < minBatch || s.ready() != nil || checkLiteral(items[0].Subject) != nil {
		return 0, nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.cfg.PublishTimeout)
	defer cancel()
	t, err := s.store.StreamFor(ctx, items[0].Subject)
	for err == nil && n < min(len(items), store.MaxBatch) && t.Batches(items[n].Subject) {
		n++
	}
	return n, t
}

// member is an item of a batch. It waits within the calling side's middleware,
// so that the middleware sees how long the item took and whether it was stored.
type member struct {
	arrived chan struct{} // closed when the message is complete, or has failed
	*publication
	message *driver.Message // nil if it has failed
	err     error
}

func (s *Streams) publishBatch(ctx context.Context, t *store.Stream, items []Item) (stored int, err error) {
	members, ended := make([]member, len(items)), make(chan struct{})
	var calls sync.WaitGroup
	defer calls.Wait()
	defer close(ended)
	for i, item := range items {
		members[i].arrived = make(chan struct{})
		calls.Go(func() {
			s.join(cmp.Or(item.Context, ctx), &members[i], item, func() error {
				if <-ended; i < stored {
					return nil
				} else if i == stored {
					return err
				}
				return errNotReached
			})
		})
	}
	var batch []*nats.Msg
	for i := range members {
		<-members[i].arrived
		if msg := s.batched(t, &members[i]); msg != nil && len(batch) == i {
			batch = append(batch, msg)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, s.cfg.PublishTimeout)
	defer cancel()
	// What no batch stores goes singly. Each then gets its own answer, and its ID guards against a second copy.
	for stored = s.store.PutTogether(ctx, t, batch); stored < len(members); stored++ {
		if m := &members[stored]; m.message == nil {
			return stored, m.err
		} else if _, err = s.put(ctx, m.publication, m.message); err != nil {
			return stored, err
		}
	}
	return stored, nil
}

// join takes an item through the middleware, and waits there for its outcome.
func (s *Streams) join(ctx context.Context, m *member, item Item, outcome func() error) {
	var arrival sync.Once
	arrive := func(message *driver.Message, err error) {
		arrival.Do(func() {
			m.message, m.err = message, err
			close(m.arrived)
		})
	}
	p, err := prepare(item.Subject, item.Value, item.Options)
	if m.publication = p; err != nil {
		arrive(nil, err)
		return
	}
	call := driver.Message{Kind: core.KindDurable, Topic: topicOf(p.subject), Pattern: patternOf(p.subject), Body: p.body}
	reply := s.host.Driver().Send(ctx, call, func(_ context.Context, message driver.Message) (reply driver.Reply) {
		arrive(&message, nil)
		if err := outcome(); err != nil {
			reply.Err = core.AsError(err)
		}
		return reply
	})
	if reply.Err != nil {
		arrive(nil, reply.Err)
	} else {
		arrive(nil, errors.New("middleware has answered in the stream's place"))
	}
}

// batched returns a member as it is stored, or nil if it has to go singly.
func (s *Streams) batched(t *store.Stream, m *member) *nats.Msg {
	if m.message == nil || !m.due.IsZero() {
		return nil
	}
	header := m.headerFor(m.message)
	if size := format.HeaderSize(header); size > format.MaxHeaders || s.checkSize(size+len(m.message.Body)) != nil {
		return nil
	}
	if header.Set(jetstream.MsgIDHeader, m.random); m.id != "" {
		header.Set(jetstream.MsgIDHeader, format.StoredID(m.id, m.subject, &t.Config))
	}
	return &nats.Msg{Subject: m.subject, Header: header, Data: m.message.Body}
}
