package natsrpc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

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
	backlogged    atomic.Bool // the replier holds replies
	anyone        *caller     // stands for all plain clients
	discoverySubs natsconn.Subs

	mu         sync.Mutex
	cancelSubs map[*topic]*cancelSub
	callers    map[string]*caller // by inbox
	listeners  map[*group]listening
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
	routes map[driver.Route]bool
}

// listening is a group of listeners, as it was when it last changed.
type listening group

// cancelSub hears a topic's cancellations. It outlives the topic's last actions until their calls have ended.
type cancelSub struct {
	subs natsconn.Subs
	last []driver.Route
}

func newServer(s *shared) *server {
	srv := &server{
		shared: s, topics: map[string]*topic{}, replies: newOutbox[reply](),
		cancelSubs: map[*topic]*cancelSub{}, callers: map[string]*caller{}, listeners: map[*group]listening{},
	}
	srv.anyone = &caller{server: srv}
	return srv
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
			t.groups[key] = &group{routes: map[driver.Route]bool{}}
		}
		if g := t.groups[key]; count > 0 {
			g.routes[r] = true
		} else {
			delete(g.routes, r)
		}
		if changes[t] == nil {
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
	s.mu.Lock()
	defer s.mu.Unlock()
	for t := range changes {
		for key, g := range t.groups {
			if len(g.routes) == 0 {
				delete(t.groups, key)
				delete(s.listeners, g)
			} else if key.listener {
				s.listeners[g] = listening{g.subs, maps.Clone(g.routes)}
			}
		}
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
	var own natsconn.Subs
	if t.actions > 0 && t.direct == nil {
		own, err = s.Conn.Listen(ctx,
			natsconn.Want{Subject: wire.Subject(wire.Cancel, wire.All, t.name), Queue: s.Self.ID, Handler: s.onCancel},
			natsconn.Want{Subject: wire.Subject(wire.Call, s.Self.ID, t.name), Queue: s.Self.ID, Handler: s.onDirect, Length: backlogLength, Bytes: backlogBytes},
			s.Gossip.Questions(s.Self.ID, t.name))
		if err != nil {
			return err
		}
		// A swap of subscriptions can lose a message. So these two merge before any caller knows them, and end together.
		s.Conn.Merge(ctx, wire.Subject("*", s.Self.ID, t.name), own[1:]...)
		s.mu.Lock()
		if old := s.cancelSubs[t]; old != nil {
			old.subs.Close()
		}
		s.cancelSubs[t], t.direct = &cancelSub{subs: own[:1]}, own[1:]
		s.mu.Unlock()
	}
	if len(c.patterns) > 0 {
		if err := s.Gossip.Share(ctx, t.name, c.patterns); err != nil {
			return err
		}
	}
	if own != nil {
		s.Gossip.MergeSubscriptions(ctx, t.name, own[0])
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

// Leave implements driver.Transport. It closes the topic subjects, turns callers to
// the other holders, and then takes what they had already sent.
func (s *server) Leave(ctx context.Context, routes []driver.Route, forGood bool) error {
	var unread atomic.Int64
	vacated := map[*topic][]driver.Route{} // the topics that have no more actions, with their last ones
	err := s.eachTopic(routes, -1, func(t *topic, c *change) (err error) {
		var ending natsconn.Subs
		for _, g := range t.groups {
			if len(g.routes) == 0 {
				ending = append(ending, g.subs...)
			}
		}
		unread.Add(int64(s.Conn.Drain(ctx, ending)))
		if forGood && len(c.patterns) > 0 {
			err = s.Gossip.Unshare(ctx, t.name, c.patterns)
		}
		if t.actions == 0 && t.direct != nil {
			s.mu.Lock()
			vacated[t] = c.routes
			s.mu.Unlock()
			err = errors.Join(err, s.Gossip.Leave(ctx, t.name))
		}
		return err
	})
	if err != nil && !forGood {
		s.Log.Warn("other hosts may not know yet that this one stops", "error", err)
		err = nil
	}
	var direct natsconn.Subs
	for t := range vacated {
		if direct == nil && s.Conn.IsConnected() {
			s.Gossip.AwaitFollowers(ctx, t.name)
		}
		direct, t.direct = append(direct, t.direct...), nil
	}
	if direct != nil && !forGood {
		s.turnCallersAway(ctx)
	}
	if n := unread.Add(int64(s.Conn.Drain(ctx, direct))); n > 0 {
		err = errors.Join(err, fmt.Errorf("abandoned %d calls that were not yet read: %w", n, ctx.Err()))
	}
	for t, last := range vacated {
		if forGood {
			s.Gossip.Vacate(t.name)
			s.mu.Lock()
			s.cancelSubs[t].last = last
			s.mu.Unlock()
		}
	}
	s.closeIdleCancels()
	return err
}

// countDropped tells listeners of the events that nats.go had no room for.
func (s *server) countDropped() {
	s.mu.Lock()
	groups := slices.Collect(maps.Values(s.listeners))
	s.mu.Unlock()
	for _, g := range groups {
		n := g.subs.Dropped()
		for r := range g.routes {
			s.Receiver.Dropped(r, n)
		}
	}
}

func (s *server) closeIdleCancels() {
	var idle natsconn.Subs
	s.mu.Lock()
	for t, c := range s.cancelSubs {
		if c.last != nil && !slices.ContainsFunc(c.last, func(r driver.Route) bool { return r.Stats().Active > 0 }) {
			idle = append(idle, c.subs...)
			delete(s.cancelSubs, t)
		}
	}
	s.mu.Unlock()
	idle.Close()
}
