package natsrpc

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/natsconn"
)

// parallelTopics is how many topics are joined or left at once.
const parallelTopics = 64

// server is the serving side. The host never calls Serve and Leave at the same time.
type server struct {
	*shared
	topics        map[string]*topic
	replies       *outbox[reply]
	discoverySubs natsconn.Subs

	mu         sync.Mutex
	cancelSubs map[*topic]*cancelSub
}

// topic holds the subscriptions behind one topic's routes.
type topic struct {
	name    string
	actions int
	direct  natsconn.Subs
	groups  map[groupKey]*group
}

type groupKey struct {
	queue    string
	listener bool
}

type group struct {
	subs   natsconn.Subs
	routes int
}

// cancelSub hears a topic's cancellations. It outlives the topic's last actions until their calls have ended.
type cancelSub struct {
	subs natsconn.Subs
	last []driver.Route
}

func newServer(s *shared) *server {
	return &server{shared: s, topics: map[string]*topic{}, replies: newOutbox[reply](), cancelSubs: map[*topic]*cancelSub{}}
}

// change is what Serve or Leave does to one topic.
type change struct {
	routes   []driver.Route
	patterns []*pattern.Pattern // of the actions
}

// eachTopic counts routes in or out, and then runs do for each of their topics.
func (s *server) eachTopic(routes []driver.Route, count int, do func(*topic, *change) error) error {
	changes := map[*topic]*change{}
	for _, r := range routes {
		info := r.Info()
		if s.topics[info.Topic] == nil {
			s.topics[info.Topic] = &topic{name: info.Topic, groups: map[groupKey]*group{}}
		}
		t, key := s.topics[info.Topic], groupKey{info.Queue, info.Listener}
		if t.groups[key] == nil {
			t.groups[key] = &group{}
		}
		if t.groups[key].routes += count; changes[t] == nil {
			changes[t] = &change{}
		}
		if c := changes[t]; !info.Listener {
			p, _ := pattern.Parse(info.Pattern) // the host has checked it
			t.actions, c.routes, c.patterns = t.actions+count, append(c.routes, r), append(c.patterns, p)
		}
	}
	var tasks errgroup.Group
	tasks.SetLimit(parallelTopics)
	for t, c := range changes {
		tasks.Go(func() error { return do(t, c) })
	}
	err := tasks.Wait()
	for t := range changes {
		if len(t.groups) == 0 {
			delete(s.topics, t.name)
		}
	}
	return err
}

// Serve implements driver.Transport.
func (s *server) Serve(ctx context.Context, routes []driver.Route) error {
	return s.eachTopic(routes, +1, func(t *topic, c *change) error {
		if err := s.join(ctx, t, c); err != nil {
			return driver.AsError(fmt.Errorf("serving topic %q: %w", t.name, err))
		}
		return nil
	})
}

// join opens the direct subject, tells the other hosts, and only then takes messages on the topic subject.
func (s *server) join(ctx context.Context, t *topic, c *change) (err error) {
	if t.actions > 0 && t.direct == nil {
		subs, err := s.Conn.Listen(ctx,
			natsconn.Want{Subject: wire.Subject(wire.Cancel, wire.All, t.name), Queue: s.Self.ID, Handler: s.onCancel},
			natsconn.Want{Subject: wire.Subject(wire.Call, s.Self.ID, t.name), Queue: s.Self.ID, Handler: s.onDirect, Length: backlogLength, Bytes: backlogBytes})
		if err != nil {
			return err
		}
		s.mu.Lock()
		if old := s.cancelSubs[t]; old != nil {
			old.subs.Close()
		}
		s.cancelSubs[t], t.direct = &cancelSub{subs: subs[:1]}, subs[1:]
		s.mu.Unlock()
	}
	if len(c.patterns) > 0 {
		if err := s.Gossip.Share(ctx, t.name, c.patterns); err != nil {
			return err
		}
	}
	fresh := false
	for key, g := range t.groups {
		if g.subs != nil {
			continue
		}
		want := natsconn.Want{Subject: t.name, Queue: key.queue, Handler: s.onTopic, Length: backlogLength, Bytes: backlogBytes}
		if key.listener {
			want = natsconn.Want{Subject: t.name, Queue: key.queue, Handler: s.onEvent}
		}
		if g.subs, err = s.Conn.Listen(ctx, want); err != nil {
			return err
		}
		fresh = true
	}
	if fresh {
		s.Conn.Settle(ctx)
	}
	return nil
}

// Leave implements driver.Transport. It closes the topic subject, turns callers to
// the other holders, and then takes what they had already sent.
func (s *server) Leave(ctx context.Context, routes []driver.Route, forGood bool) error {
	return s.eachTopic(routes, -1, func(t *topic, c *change) (err error) {
		var ending natsconn.Subs
		for key, g := range t.groups {
			if g.routes == 0 {
				ending = append(ending, g.subs...)
				delete(t.groups, key)
			}
		}
		unread := s.Conn.Drain(ctx, ending)
		if forGood && len(c.patterns) > 0 {
			err = s.Gossip.Unshare(ctx, t.name, c.patterns)
		}
		if t.actions == 0 && t.direct != nil {
			err = errors.Join(err, s.Gossip.Leave(ctx, t.name))
			s.Conn.Settle(ctx)
			unread, t.direct = unread+s.Conn.Drain(ctx, t.direct), nil
			if forGood {
				s.Gossip.Vacate(t.name)
				s.mu.Lock()
				s.cancelSubs[t].last = c.routes
				s.mu.Unlock()
				s.closeIdleCancels()
			}
		}
		if err != nil && !forGood {
			s.Log.Warn("other hosts may not know yet that this one stops", "error", err)
			err = nil
		}
		if unread > 0 {
			err = errors.Join(err, fmt.Errorf("abandoned %d calls on topic %q: %w", unread, t.name, ctx.Err()))
		}
		return err
	})
}

func (s *server) closeIdleCancels() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for t, c := range s.cancelSubs {
		if c.last != nil && !slices.ContainsFunc(c.last, func(r driver.Route) bool { return r.Stats().Active > 0 }) {
			c.subs.Close()
			delete(s.cancelSubs, t)
		}
	}
}
