package gossip

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/wildcard"
)

// topicWatch is a topic whose announcements this host follows.
type topicWatch struct {
	topic      string
	subs       natsconn.Subs
	membership *membership // set while this host serves the topic

	opened       chan struct{} // closed once ready or err is set
	ready        bool
	err          error
	directDenied bool
	followers    int
	used, loaded atomic.Bool // loaded: the stored claims are in the table
	idleAt       time.Time
}

func (w *topicWatch) vacant() bool {
	return w.membership == nil && w.followers == 0 && (w.ready || w.err != nil)
}

// addWatch starts to learn a topic's routes in the background.
func (g *Gossip) addWatch(topic string, toServe bool) *topicWatch {
	w := &topicWatch{topic: topic, opened: make(chan struct{}), idleAt: time.Now().Add(watchIdle)}
	g.watches.Set(topic, w)
	g.watched++
	g.running.Go(func() {
		subs, err := g.open(g.life, topic, toServe)
		g.mu.Lock()
		defer g.mu.Unlock()
		w.subs, w.ready, w.err = subs, err == nil, err
		g.setCoverage(w)
		close(w.opened)
	})
	return w
}

// listenForWild subscribes, once for all watches, to the subjects on which wildcard topics are announced.
func (g *Gossip) listenForWild(ctx context.Context, topic string) error {
	g.wild.Lock()
	defer g.wild.Unlock()
	for _, subject := range wire.WildSubjects(topic) {
		if g.wild.subs[subject] == nil {
			subs, err := g.Conn.Listen(ctx, natsconn.Want{Subject: subject, Queue: g.Self.ID, Chan: g.in})
			if err != nil {
				return err
			}
			g.wild.subs[subject] = subs
		}
	}
	return nil
}

// closeUnusedWild ends those of them that no watch needs any more.
func (g *Gossip) closeUnusedWild() {
	if !g.wild.TryLock() {
		return
	}
	defer g.wild.Unlock()
	unused := maps.Clone(g.wild.subs)
	g.mu.RLock()
	for w := range g.watches.Overlapping(">") {
		for _, subject := range wire.WildSubjects(w.topic) {
			delete(unused, subject)
		}
	}
	g.mu.RUnlock()
	for subject, subs := range unused {
		subs.Close()
		delete(g.wild.subs, subject)
	}
}

func (g *Gossip) open(ctx context.Context, topic string, toServe bool) (natsconn.Subs, error) {
	subs, err := g.Conn.Listen(ctx, natsconn.Want{Subject: wire.Subject(wire.Tell, wire.All, topic), Queue: g.Self.ID, Chan: g.in})
	if err == nil {
		err = g.listenForWild(ctx, topic)
	}
	if err != nil {
		subs.Close()
		return nil, err
	}
	limit := patience
	if toServe && !g.load(ctx, topic) {
		limit = max(limit, missedBeats*g.Heartbeat) // nothing else can tell what a silent host holds
	}
	if err := g.survey(ctx, topic, limit); err != nil {
		subs.Close()
		return nil, err
	}
	if !toServe {
		g.CheckMapping(ctx, topic)
	}
	return subs, nil
}

// CheckMapping stops direct calls on a topic whose subject a server maps, since they would bypass that.
func (g *Gossip) CheckMapping(ctx context.Context, topic string) {
	if wildcard.Has(topic) || g.Table.Coverage(topic) == table.Served || len(g.Table.Rows(topic)) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if found, _ := g.Conn.Receivers(ctx, topic); found.MappedTo != "" {
		g.DisableDirect(topic, errors.New("a server maps the subject"))
	}
}

func (g *Gossip) setCoverage(w *topicWatch) {
	switch {
	case w.membership != nil:
		g.Table.SetCoverage(w.topic, table.Served)
	case w.ready && !w.directDenied:
		g.Table.SetCoverage(w.topic, table.Followed)
	default:
		g.Table.SetCoverage(w.topic, table.Unknown)
	}
}

// Watch starts to follow a topic that a host has answered on, unless it does already or follows too many.
func (g *Gossip) Watch(topic string) {
	if g.Table.Coverage(topic) != table.Unknown {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.watches.Get(topic) == nil && g.watched < maxWatched && g.life.Err() == nil {
		g.addWatch(topic, false)
	}
}

// Use notes that a topic is still being called, and returns the version of the frames that a host of it reads.
func (g *Gossip) Use(topic, host string) (version int) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if w := g.watches.Get(topic); w != nil && !w.used.Load() {
		w.used.Store(true)
	}
	if m := g.memberAt(host, topic); m != nil {
		return m.version
	}
	return 0
}

// Follow returns once the table holds a topic's routes, and keeps it so until release is called.
// A host that is about toServe the topic takes more care that it has missed none.
func (g *Gossip) Follow(ctx context.Context, topic string, toServe bool) (release func(), err error) {
	g.mu.Lock()
	w := g.watches.Get(topic)
	if w != nil && w.err != nil {
		g.closeWatch(w)
		w = nil
	}
	if g.life.Err() != nil {
		g.mu.Unlock()
		return nil, errors.New("the host has stopped")
	}
	if w == nil {
		w = g.addWatch(topic, toServe)
	}
	w.followers++
	w.used.Store(true)
	g.mu.Unlock()
	release = sync.OnceFunc(func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if w.followers--; w.vacant() && (toServe || g.watched > maxWatched) {
			g.closeWatch(w)
		}
	})
	select {
	case <-w.opened:
		err = w.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		release()
		return nil, err
	}
	if toServe {
		g.load(ctx, topic) // the topic may have been followed for calls until now
	}
	return release, nil
}

// closeWatch stops following a topic, and forgets what no other watch needs.
func (g *Gossip) closeWatch(w *topicWatch) {
	if g.watches.Get(w.topic) != w {
		return
	}
	g.subsToClose = append(g.subsToClose, w.subs...)
	g.watches.Delete(w.topic)
	g.watched--
	g.Table.SetCoverage(w.topic, table.Unknown)
	for m := range g.membersOn(w.topic) {
		if !g.follows(m.Topic) {
			g.drop(m)
		}
	}
	g.Table.Forget(w.topic, g.follows)
}

func (g *Gossip) follows(topic string) bool {
	for range g.watches.Overlapping(topic) {
		return true
	}
	return false
}

// DisableDirect stops direct calls on a topic that this host does not serve,
// after the server denied one. It reports whether they have stopped.
func (g *Gossip) DisableDirect(topic string, why error) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	w := g.watches.Get(topic)
	if w == nil || g.Table.Coverage(topic) == table.Served {
		return false
	}
	if !w.directDenied {
		w.directDenied = true
		g.setCoverage(w)
		g.Log.Warn("calling on the topic subject", "topic", topic, "reason", why)
	}
	return true
}
