package gossip

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/natsconn"
)

// membership is this host's presence on a topic. Changes to one must not overlap.
type membership struct {
	topic  string
	rev    uint64
	offers map[string]route
	subs   natsconn.Subs // for questions to all hosts
	gone   bool          // it has said goodbye, and only finishes its calls

	beatAt, reviewAt time.Time
	pause            time.Duration
}

// membershipsOn returns this host's memberships whose topic overlaps topic.
func (g *Gossip) membershipsOn(topic string) (list []*membership) {
	for w := range g.watches.Overlapping(topic) {
		if w.membership != nil {
			list = append(list, w.membership)
		}
	}
	return list
}

func (g *Gossip) membershipOf(topic string) *membership {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if w := g.watches.Get(topic); w != nil {
		return w.membership
	}
	return nil
}

// Questions describes the subscription for a topic's questions to one host, or to wire.All.
func (g *Gossip) Questions(to, topic string) natsconn.Want {
	return natsconn.Want{Subject: wire.Subject(wire.Ask, to, topic), Queue: g.Self.ID, Chan: g.in}
}

// Share offers actions that the table has, on a topic that this host follows and takes its own
// Questions on, and returns once its other hosts know them. After an error they still need Unshare.
func (g *Gossip) Share(ctx context.Context, topic string, patterns []*pattern.Pattern) error {
	change := report{Op: opChange}
	for _, p := range patterns {
		change.Routes = append(change.Routes, route{Offer: g.Table.Share(p, g.born), parsed: p})
	}
	m := g.membershipOf(topic)
	if m == nil {
		var err error
		if m, err = g.join(ctx, topic, change); err != nil {
			return err
		}
		change = report{Op: opFull}
	}
	err := g.announce(ctx, m, change)
	if err == nil {
		g.save(ctx, topic)
	}
	return err
}

func (g *Gossip) join(ctx context.Context, topic string, first report) (*membership, error) {
	// Revisions never repeat, even if the host leaves the topic and comes back.
	m := &membership{topic: topic, rev: uint64(time.Since(g.born).Microseconds()), offers: map[string]route{}, pause: tick}
	m.beatAt, m.reviewAt = time.Now().Add(patience), time.Now().Add(patience)
	m.apply(first)
	g.mu.Lock()
	w := g.watches.Get(topic)
	w.membership = m
	g.watched--
	g.setCoverage(w)
	g.mu.Unlock()
	subs, err := g.Conn.Listen(ctx, g.Questions(wire.All, topic))
	if err != nil {
		return nil, err
	}
	g.Conn.Settle(ctx)
	g.mu.Lock()
	defer g.mu.Unlock()
	m.subs, m.beatAt, m.reviewAt = subs, time.Now().Add(tick), time.Now().Add(tick)
	return m, nil
}

// announce applies a change to the membership and tells the topic's hosts.
func (g *Gossip) announce(ctx context.Context, m *membership, change report) error {
	applied := false
	tell := func(op string) func(string) error {
		return func(reply string) error {
			g.speak.Lock()
			defer g.speak.Unlock()
			if !applied {
				applied = true
				g.mu.Lock()
				m.apply(change)
				g.mu.Unlock()
			}
			out := g.describe(op, m)
			if op == opChange || op == opBye {
				out.Routes, out.Remove = change.Routes, change.Remove
			}
			return g.send(tellSubject(m.topic), reply, out)
		}
	}
	repeat := opBeat
	if change.Op == opBye {
		repeat = opBye
	}
	if !g.Conn.IsConnected() && len(change.Routes) == 0 && change.Op != opFull {
		_ = tell(change.Op)("") // the others catch up after the reconnect
		return nil
	}
	missing, err := g.confirm(ctx, m.topic, tell(change.Op), tell(repeat))
	if err == nil && len(missing) > 0 {
		g.Log.Warn("hosts did not confirm a change of routes; they will catch up", "topic", m.topic, "hosts", len(missing))
	}
	return err
}

func (m *membership) apply(change report) {
	m.rev++
	m.gone = change.Op == opBye
	for _, r := range change.Routes {
		m.offers[r.Pattern] = r
	}
	for _, text := range change.Remove {
		delete(m.offers, text)
	}
}

// describe reports a membership's state. The caller holds speak.
func (g *Gossip) describe(op string, m *membership) report {
	out := g.newReport(op, m.topic)
	g.mu.RLock()
	defer g.mu.RUnlock()
	out.Rev, out.Digest = m.rev, g.Table.Digest(m.topic)
	if op == opFull {
		out.Routes = slices.Collect(maps.Values(m.offers))
	}
	return out
}

// MergeSubscriptions serves a topic's gossip from the same subscription as its cancellations.
func (g *Gossip) MergeSubscriptions(ctx context.Context, topic string, cancels *natsconn.Sub) {
	w := locked(g, func() *topicWatch { return g.watches.Get(topic) })
	g.Conn.Merge(ctx, wire.Subject("*", wire.All, topic), w.subs[0], w.membership.subs[0], cancels)
}

// AwaitFollowers returns once what this host has told the followers of a topic has reached their servers.
func (g *Gossip) AwaitFollowers(ctx context.Context, topic string) {
	g.Conn.Settle(ctx)
	_, _ = g.hostsAt(ctx, tellSubject(topic)) // a trace takes a round trip to the farthest
}

// Unshare gives up actions of one topic for good, and returns once its other hosts know.
func (g *Gossip) Unshare(ctx context.Context, topic string, patterns []*pattern.Pattern) (err error) {
	m, change := g.membershipOf(topic), report{Op: opChange}
	if m == nil {
		return nil
	}
	for _, p := range patterns {
		change.Remove = append(change.Remove, p.String())
	}
	err = g.announce(ctx, m, change)
	for _, p := range patterns {
		g.Table.Unshare(p)
	}
	g.save(ctx, topic)
	return err
}

// Leave tells the topic's hosts to send no more calls. The routes that this
// host still has become reserved, unless someone else holds them.
func (g *Gossip) Leave(ctx context.Context, topic string) error {
	m := g.membershipOf(topic)
	if m == nil || m.gone {
		return nil
	}
	defer m.subs.Close()
	defer g.save(ctx, topic)
	g.Store.LastChance()
	return g.announce(ctx, m, report{Op: opBye})
}

// Vacate ends this host's say on a topic that it has left and has no routes on.
func (g *Gossip) Vacate(topic string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if w := g.watches.Get(topic); w != nil && w.membership != nil {
		w.membership = nil
		g.watched++
		g.setCoverage(w)
	}
}
