package gossip

import (
	"iter"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/table"
)

// member is another host's presence on one topic.
type member struct {
	peer
	holder  table.Holder
	version int    // of its frames
	rev     uint64 // 0 until its routes are known
	routes  map[string]route

	heard, expires time.Time
	pinged, asked  time.Time
	digest         uint64    // of its reservations
	compared       [2]uint64 // its digest and this host's, when they last exchanged them

	partial    []route
	partialRev uint64
}

// membersOn yields the members whose topic overlaps topic.
func (g *Gossip) membersOn(topic string) iter.Seq[*member] {
	return func(yield func(*member) bool) {
		for byHost := range g.members.Overlapping(topic) {
			for _, m := range byHost {
				if !yield(m) {
					return
				}
			}
		}
	}
}

// memberAt returns a host's presence on some topic that covers subject, or nil.
func (g *Gossip) memberAt(host, subject string) *member {
	for byHost := range g.members.Overlapping(subject) {
		if m := byHost[host]; m != nil {
			return m
		}
	}
	return nil
}

func (g *Gossip) member(p peer) *member { return g.members.Get(p.Topic)[p.Host] }

// applyPresence enters a host's report of its own routes. It says whether the
// table now has all that the sender has said, or whether to ask the sender for it.
func (g *Gossip) applyPresence(r *report, now time.Time) (current, behind bool) {
	m := g.member(r.peer)
	if m == nil {
		if r.Op == opBye || r.Host == g.Self.ID || !g.follows(r.Topic) {
			return r.Op == opBye, false
		}
		m = &member{peer: r.peer, routes: map[string]route{}, holder: table.Holder{Instance: driver.Instance{ID: r.Host, Service: r.Service}, Born: now}}
		if g.members.Get(r.Topic) == nil {
			g.members.Set(r.Topic, map[string]*member{})
		}
		g.members.Get(r.Topic)[r.Host] = m
	}
	g.hear(m, r, now)
	switch {
	case r.Op == opBye:
		g.drop(m)
		return true, false
	case r.Rev <= m.rev:
	case r.Op == opFull:
		g.applyFull(m, r)
	case r.Op == opChange && m.rev > 0 && r.Rev == m.rev+1:
		for _, offered := range r.Routes {
			g.hold(m, offered)
		}
		for _, text := range r.Remove {
			g.removeRoute(m, text, time.Time{})
		}
		m.rev = r.Rev
	}
	return r.Rev <= m.rev, r.Rev > m.rev && !r.More
}

// nextQuestion returns what to ask a member whose routes this host lacks, or "". A host answers in
// order, so the list may still be on its way until a later question is answered. That one is a ping.
func (m *member) nextQuestion(isAnswer bool, now time.Time) string {
	switch {
	case isAnswer && now.Sub(m.asked) > patience:
		m.asked = now
		return opAsk
	case !isAnswer && now.Sub(m.pinged) > tick:
		m.pinged = now
		return opPing
	}
	return ""
}

func (g *Gossip) hear(m *member, r *report, now time.Time) {
	m.heard, m.expires, m.version, m.digest = now, now.Add(missedBeats*r.Every+tick), r.Version, r.Digest
	// Delay on the way only ever makes a host look younger.
	if born := now.Add(-r.Age); born.Before(m.holder.Born) {
		m.holder.Born = born
	}
	if m.holder.Cluster != r.Cluster || m.holder.Direct != r.Direct {
		m.holder.Cluster, m.holder.Direct = r.Cluster, r.Direct
		for _, held := range m.routes {
			g.hold(m, held)
		}
	}
}

func (g *Gossip) applyFull(m *member, r *report) {
	if r.Part == 0 {
		m.partial, m.partialRev = nil, r.Rev
	}
	if r.Rev != m.partialRev || r.Part != uint64(len(m.partial)) {
		return
	}
	if m.partial = append(m.partial, r.Routes...); r.More {
		return
	}
	listed := make(map[string]bool, len(m.partial))
	for _, offered := range m.partial {
		listed[offered.Pattern] = true
		g.hold(m, offered)
	}
	for text := range m.routes {
		if !listed[text] {
			g.removeRoute(m, text, time.Time{})
		}
	}
	m.rev, m.partial, m.asked = r.Rev, nil, time.Time{}
	g.wakeExchanges()
}

func (g *Gossip) hold(m *member, r route) {
	m.routes[r.Pattern] = r
	g.Table.Hold(m.holder, r.parsed, r.Offer)
}

// removeRoute takes a route from m. With a zero time, m gave it up on purpose.
func (g *Gossip) removeRoute(m *member, text string, heard time.Time) {
	if r, held := m.routes[text]; held {
		delete(m.routes, text)
		g.Table.RemoveHolder(m.holder, r.parsed, heard)
		g.reviewSoon(m.Topic)
	}
}

// drop forgets a member that has left or is dead. Its routes stay reserved.
func (g *Gossip) drop(m *member) {
	byHost := g.members.Get(m.Topic)
	if delete(byHost, m.Host); len(byHost) == 0 {
		g.members.Delete(m.Topic)
	}
	for text := range m.routes {
		g.removeRoute(m, text, m.heard)
	}
	g.wakeExchanges()
}

// Lost records that a host no longer listens on a subject.
func (g *Gossip) Lost(host, subject string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for m := g.memberAt(host, subject); m != nil; m = g.memberAt(host, subject) {
		g.drop(m)
	}
	for _, x := range g.exchanges {
		for p := range x.roster {
			if p.Host == host {
				x.roster[p] = false
			}
		}
		x.signal()
	}
}

// Suspect checks on a host that may not be answering, so that a dead or hung
// one is dropped before its heartbeats are missed.
func (g *Gossip) Suspect(host, subject string) {
	now := time.Now()
	due := func() *member {
		if m := g.memberAt(host, subject); m != nil && now.Sub(m.pinged) > answerTime {
			return m
		}
		return nil
	}
	if locked(g, due) == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if m := due(); m != nil && g.life.Err() == nil {
		if m.pinged = now; m.expires.After(now.Add(patience)) {
			m.expires = now.Add(patience)
		}
		g.running.Go(func() { g.probe(opPing, subject, []peer{m.peer}) })
	}
}

// Knows reports whether a host is a member of a topic that covers subject.
func (g *Gossip) Knows(host, subject string) bool {
	return locked(g, func() bool { return g.memberAt(host, subject) != nil })
}

// within returns a subject inside both of two overlapping topics.
func within(a, b string) string {
	subject, _ := pattern.Meet(a, b)
	return subject
}
