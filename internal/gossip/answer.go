package gossip

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/natsconn"
)

// Present lets other hosts ask what this service holds. Call it once the first
// routes are announced: the answer releases the reserved ones that it lacks.
func (g *Gossip) Present(ctx context.Context) (natsconn.Subs, error) {
	return g.Conn.Listen(ctx, natsconn.Want{Subject: wire.Subject(wire.Who, g.Self.Service, ">"), Chan: g.in})
}

func (g *Gossip) answer(msg *nats.Msg, question *report) {
	topic := question.Topic
	if question.Op == opSync {
		g.mu.Lock()
		g.merge(question, table.FromCaller, time.Now())
		g.mu.Unlock()
	}
	switch verb, _ := wire.Split(msg.Subject); {
	case !g.CanAnswer(msg.Reply):
	case question.Op == opPing:
		g.describeMemberships(opBeat, topic, msg.Reply, nil)
	case verb == wire.Who:
		g.describeMemberships(opFull, topic, msg.Reply, nil)
		g.mention(msg.Reply, "", g.newReport(opHere, topic))
	case question.Op == opSync:
		for _, m := range locked(g, func() []*membership { return g.membershipsOn(topic) }) {
			g.mention(msg.Reply, "", g.newReport(opReserved, m.topic).with(g.Table.Unheld(m.topic)))
		}
	default:
		g.answerSurvey(topic, msg.Reply, question.Peers)
	}
}

// answerSurvey sends the topic's reservations, the routes of the peers that the
// asker has not heard from, and then this host's routes with a list of the others.
func (g *Gossip) answerSurvey(topic, to string, silent []peer) {
	var roster []peer
	claims := g.Table.Unheld(topic)
	g.mu.RLock()
	serves := len(g.membershipsOn(topic)) > 0
	for m := range g.membersOn(topic) {
		if roster = append(roster, m.peer); slices.Contains(silent, m.peer) {
			for _, r := range m.routes {
				claims = append(claims, g.Table.ClaimIfLost(m.holder, r.parsed, m.heard))
			}
		}
	}
	g.mu.RUnlock()
	if serves && len(claims) > 0 {
		g.mention(to, "", g.newReport(opReserved, topic).with(claims))
	}
	g.describeMemberships(opFull, topic, to, g.neighbours(roster))
}

// neighbours returns the peers that follow this host in the order of IDs. The asker
// waits for them and so for theirs, and no answer has to list everyone.
func (g *Gossip) neighbours(peers []peer) []peer {
	const listed = 16
	slices.SortFunc(peers, func(a, b peer) int { return strings.Compare(a.Host, b.Host) })
	next := max(slices.IndexFunc(peers, func(p peer) bool { return p.Host > g.Self.ID }), 0)
	return slices.Concat(peers[next:], peers[:next])[:min(len(peers), listed)]
}

// describeMemberships reports each of this host's memberships that overlaps topic.
func (g *Gossip) describeMemberships(op, topic, to string, roster []peer) {
	g.speak.Lock()
	defer g.speak.Unlock()
	live := slices.DeleteFunc(locked(g, func() []*membership { return g.membershipsOn(topic) }), func(m *membership) bool { return m.gone })
	for _, m := range live {
		roster = append(roster, peer{g.Self.ID, m.topic})
	}
	for _, m := range live {
		out := g.describe(op, m)
		if op == opFull {
			out.Peers = roster
		}
		g.mention(to, "", out)
	}
}
