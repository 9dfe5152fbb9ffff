package gossip

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/wildcard"
)

// wildWindow is how long a wildcard topic's hosts get to answer. For other
// topics the server says at once when there are none.
const wildWindow = 150 * time.Millisecond

// survey learns who holds what on a topic. If the only hosts there are silent, it waits for them as long as limit.
func (g *Gossip) survey(ctx context.Context, topic string, limit time.Duration) error {
	x, done := g.newExchange(opFull)
	defer done()
	subject, question := askSubject(topic), g.newReport(opAsk, topic)
	if err := g.Conn.Check(ctx, func() error { return g.send(subject, x.reply, question) }, subject); err != nil {
		return err
	}
	if wildcard.Has(topic) {
		_, _ = g.hostsAt(ctx, subject) // it returns after a round trip to the farthest of them
		g.await(ctx, x, wildWindow, func() bool { return false }, nil)
	} else if !g.await(ctx, x, tick/4, x.settled, nil) {
		n, known := g.hostsAt(ctx, subject)
		if !known {
			limit = patience
		}
		askAgain := func() {
			// The server says if they have gone meanwhile. If one answers the ping first, it missed the question.
			op := opPing
			if locked(g, func() int { return x.notes }) > 0 {
				op = opAsk
			}
			g.mention(subject, x.reply, g.newReport(op, topic))
		}
		if (n > 0 || !known) && !g.await(ctx, x, limit, x.settled, askAgain) && ctx.Err() == nil {
			g.Log.Warn("no host of the topic answered, so a special case that one of them has may be overlooked", "topic", topic, "waited", limit)
		}
	}
	silent := func() []peer {
		return slices.DeleteFunc(slices.Collect(maps.Keys(x.roster)), func(p peer) bool {
			m := g.member(p)
			return p.Host == g.Self.ID || m != nil && m.rev > 0
		})
	}
	g.await(ctx, x, patience, func() bool {
		return !slices.ContainsFunc(silent(), func(p peer) bool { return x.roster[p] })
	}, func() { g.probe(opPing, topic, locked(g, silent)) })

	// The others may not have noticed yet that these are down, so ask what they held.
	if question.Peers = locked(g, silent); len(question.Peers) > 0 {
		about, done := g.newExchange("")
		defer done()
		g.mention(subject, about.reply, question)
		g.await(ctx, about, patience, func() bool { return about.nobody || len(about.answered) >= len(x.answered) }, nil)
	}
	return ctx.Err()
}

// hostsAt counts the hosts that listen on one of the gossip's subjects, if a message trace can tell.
// Each has a queue group of its own there, unlike someone who merely watches.
func (g *Gossip) hostsAt(ctx context.Context, subject string) (n int, known bool) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	found, err := g.Conn.Receivers(ctx, subject)
	return len(found.Queues), err == nil && (len(found.Queues) > 0 || !found.Hidden)
}
