package gossip

import (
	"time"

	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/natsconn"
)

// maintain does all that is due: heartbeats, expiry and the review of reservations.
func (g *Gossip) maintain(now time.Time) {
	connected := g.Conn.IsConnected()
	g.mu.Lock()
	beats, reviews := g.due(now, connected)
	closing := g.subsToClose
	g.subsToClose = nil
	g.mu.Unlock()

	if closing.Close(); len(closing) > 0 {
		g.closeUnusedWild()
	}
	if !connected {
		return
	}
	g.review(reviews)
	for _, m := range beats {
		g.tell(opBeat, m)
	}
}

// due drops what has expired, and returns the memberships to repeat and the topics to review.
func (g *Gossip) due(now time.Time, connected bool) (beats []*membership, reviews []string) {
	for m := range g.membersOn(">") {
		if !connected { // silence says nothing about the others while this host is cut off
			m.expires = now.Add(missedBeats * g.Heartbeat)
		} else if now.After(m.expires) {
			g.Log.Warn("host went silent", "peer", m.holder.Service, "instance", m.Host, "topic", m.Topic)
			g.drop(m)
		}
	}
	for w := range g.watches.Overlapping(">") {
		m := w.membership
		if m != nil && !now.Before(m.beatAt) {
			// The first beats come quickly, for hosts that joined elsewhere at the same moment.
			// Among many hosts or topics they come later, since they would be a flood.
			crowd := len(g.members.Get(w.topic)) + g.watches.Len()/50
			m.pause = min(max(3*m.pause, time.Duration(crowd)*tick/4), g.Heartbeat)
			m.beatAt, beats = now.Add(m.pause), append(beats, m)
		}
		if m != nil && !now.Before(m.reviewAt) {
			m.reviewAt, reviews = now.Add(g.Heartbeat), append(reviews, w.topic)
		}
		if w.vacant() && now.After(w.idleAt) {
			if w.idleAt = now.Add(watchIdle); !w.used.Swap(false) || w.err != nil && !natsconn.IsDenied(w.err) {
				g.closeWatch(w)
			}
		}
	}
	return beats, reviews
}

// reviewSoon has the next tick look at a topic's reservations, which have changed.
func (g *Gossip) reviewSoon(topic string) {
	for _, m := range g.membershipsOn(topic) {
		m.reviewAt = time.Time{}
	}
}

// review asks the services of reserved routes whether they are back, and brings the store up to date.
func (g *Gossip) review(topics []string) {
	asked := map[string]bool{}
	for _, topic := range topics {
		for _, c := range g.Table.Reserved(topic) {
			subject := within(c.Parsed.Topic, topic)
			if to := wire.Subject(wire.Who, c.Service, subject); !asked[to] {
				asked[to] = true
				g.mention(to, g.inbox+".who", g.newReport(opAsk, subject))
			}
		}
	}
	if len(topics) > 0 && g.Store.Usable() && g.storing.TryLock() {
		g.running.Go(func() {
			defer g.storing.Unlock()
			for _, topic := range topics {
				g.load(g.life, topic)
				g.save(g.life, topic)
			}
		})
	}
}

func (g *Gossip) tell(op string, m *membership) {
	g.speak.Lock()
	defer g.speak.Unlock()
	if !m.gone {
		g.mention(tellSubject(m.topic), "", g.describe(op, m))
	}
}

// rejoin catches up, in both directions, after a reconnect.
func (g *Gossip) rejoin() {
	g.Table.SetCluster(g.Conn.Locality())
	memberships := map[string]*membership{}
	g.mu.Lock()
	for w := range g.watches.Overlapping(">") {
		if w.loaded.Store(false); w.ready {
			memberships[w.topic] = w.membership
		}
		if m := w.membership; m != nil {
			m.pause, m.beatAt, m.reviewAt = tick, time.Now().Add(tick), time.Time{}
		}
	}
	g.mu.Unlock()
	for topic, m := range memberships {
		if m != nil {
			g.tell(opFull, m)
		}
		g.mention(askSubject(topic), g.inbox+".all", g.newReport(opAsk, topic))
	}
}
