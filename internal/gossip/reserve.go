package gossip

import (
	"context"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/wildcard"
)

// question returns a question about a subject. One for reservations passes on this host's.
func (g *Gossip) question(op, subject string) report {
	r := g.newReport(op, subject)
	if op != opSync {
		return r
	}
	return r.with(slices.DeleteFunc(g.Table.Reserved(subject), func(c table.Claim) bool { return c.Parsed.Topic != subject }))
}

// differs reports whether the sender of a report has other reservations than this
// host, and the two have not compared them since either changed.
func (g *Gossip) differs(r *report) bool {
	m := g.member(r.peer)
	if m == nil || m.version < 1 || r.Op == opRetire {
		return false
	}
	own := g.Table.Digest(m.Topic)
	return own != m.digest && m.compared != [2]uint64{m.digest, own}
}

func (g *Gossip) merge(r *report, from table.Source, now time.Time) {
	for _, c := range r.claims(now) {
		if g.follows(c.Parsed.Topic) {
			g.Table.Merge(c, from)
			g.reviewSoon(c.Parsed.Topic)
		}
	}
}

// serviceIsBack releases what a service has come back without. A replica that is older
// than the last holder proves nothing: it may be the version before. Nor does the lack
// of a route that was added after the start: the replica may be about to add it.
func (g *Gossip) serviceIsBack(r *report, now time.Time) {
	for _, c := range g.Table.Reserved(r.Topic) {
		if c.Service == r.Service && !c.Late && wildcard.Covers(c.Parsed.Topic, r.Topic) && !now.Add(-r.Age).Before(c.Born) {
			g.Table.Release(c.Parsed)
			g.reviewSoon(c.Parsed.Topic)
			for _, m := range g.membershipsOn(c.Parsed.Topic) {
				m.beatAt = now // callers learn of it from the digest
			}
		}
	}
}

func (g *Gossip) retire(r *report, now time.Time) {
	g.merge(r, table.FromHost, now)
	for _, text := range r.Remove {
		if p, err := pattern.Parse(text); err == nil && p.Topic == r.Topic {
			g.Table.Release(p)
		}
	}
	g.reviewSoon(r.Topic)
}

// Recheck asks a reserved route's service whether it is back, with or without the route.
func (g *Gossip) Recheck(ctx context.Context, service, subject string) {
	g.consult(ctx, wire.Subject(wire.Who, service, subject), opAsk, subject, opHere)
}

// Compare exchanges reservations with the hosts of a subject.
func (g *Gossip) Compare(ctx context.Context, subject string) {
	g.consult(ctx, askSubject(subject), opSync, subject, opReserved)
}

// Retire releases a reserved pattern in the store, and on every host of its topic, which this host must follow.
func (g *Gossip) Retire(ctx context.Context, p *pattern.Pattern) error {
	g.load(ctx, p.Topic)
	g.checkHolders(ctx, p)
	if err := g.Table.Releasable(p); err != nil {
		return err
	}
	order := g.newReport(opRetire, p.Topic)
	order.Remove = []string{p.String()}
	for _, c := range g.Table.Reserved(p.Topic) {
		if c.Released = true; c.Pattern == p.String() {
			order = order.with([]table.Claim{c})
		}
	}
	send := func(reply string) error { return g.send(tellSubject(p.Topic), reply, order) }
	missing, err := g.confirm(ctx, p.Topic, send, send)
	if err != nil {
		return err
	}
	if g.save(ctx, p.Topic); len(missing) > 0 {
		g.Log.Warn("hosts did not confirm a retirement; they will catch up", "pattern", p.String(), "hosts", len(missing))
	}
	return nil
}

// checkHolders finds out now whether the holders of p are alive.
func (g *Gossip) checkHolders(ctx context.Context, p *pattern.Pattern) {
	since := time.Now()
	unheard := func() (peers []peer) {
		for _, m := range g.members.Get(p.Topic) {
			if _, holds := m.routes[p.String()]; holds && m.heard.Before(since) {
				peers = append(peers, m.peer)
			}
		}
		return peers
	}
	x, done := g.newExchange("")
	defer done()
	g.probe(opPing, p.Topic, locked(g, unheard))
	g.await(ctx, x, patience, func() bool { return len(unheard()) == 0 }, x.signal)
}

// LoadIfUnserved reads a followed topic's stored claims, if no host is there to pass them on.
func (g *Gossip) LoadIfUnserved(ctx context.Context, topic string) {
	if wildcard.Has(topic) || locked(g, func() bool { return len(g.members.Get(topic)) == 0 }) {
		g.load(ctx, topic)
	}
}

// load reads a followed topic's stored claims, once. The store logs its own failures.
func (g *Gossip) load(ctx context.Context, topic string) (found bool) {
	w := locked(g, func() *topicWatch { return g.watches.Get(topic) })
	if w == nil || w.loaded.Load() || !g.Store.Usable() {
		return false
	}
	claims, err := g.Store.Load(ctx, topic)
	for _, c := range claims {
		g.Table.Merge(c, table.FromStore)
	}
	w.loaded.Store(err == nil)
	return len(claims) > 0
}

// save stores the topic's claims that have changed. What fails, or takes too long, is tried again after a heartbeat.
func (g *Gossip) save(ctx context.Context, topic string) {
	if !g.Store.Usable() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, patience+answerTime) // longer than the store waits for one answer
	defer cancel()
	own := func(c table.Claim) bool { return !c.Released && c.Born.Equal(g.born) }
	if claims := g.Table.Unsaved(topic); len(claims) > 0 {
		_ = g.Store.Save(ctx, claims, own, func(c table.Claim) { g.Table.Merge(c, table.FromStore) })
	}
}
