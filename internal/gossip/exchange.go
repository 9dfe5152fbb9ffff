package gossip

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/patchbay-go/patchbay/internal/wire"
)

// answerTime is how long a call waits for another host to clear up a doubt.
const answerTime = 250 * time.Millisecond

// exchange collects the answers to one message. Gossip.mu guards it.
type exchange struct {
	reply    string
	only     string // the op that counts as an answer; with "", any but opReserved
	wake     chan struct{}
	nobody   bool
	notes    int
	answered map[string]bool // by host
	roster   map[peer]bool   // who the answers say is there
}

func (g *Gossip) newExchange(only string) (x *exchange, done func()) {
	x = &exchange{
		reply: g.inbox + "." + rand.Text()[:12], only: only, wake: make(chan struct{}, 1),
		answered: map[string]bool{}, roster: map[peer]bool{},
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.exchanges[x.reply] = x
	return x, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.exchanges, x.reply)
	}
}

func (x *exchange) note(r *report) {
	if x.notes++; x.only == r.Op || x.only == "" && r.Op != opReserved {
		x.answered[r.Host] = true
	}
	for _, p := range r.Peers {
		if _, listed := x.roster[p]; !listed {
			x.roster[p] = true
		}
	}
	x.signal()
}

// settled reports whether anyone has answered, or the server has said that nobody will.
func (x *exchange) settled() bool { return x.nobody || len(x.answered) > 0 }

func (x *exchange) signal() {
	select {
	case x.wake <- struct{}{}:
	default:
	}
}

func (g *Gossip) wakeExchanges() {
	for _, x := range g.exchanges {
		x.signal()
	}
}

// await waits until done, which runs under the read lock, or until limit. Meanwhile
// it calls nudge, if there is one, at growing intervals, but not while answers keep coming:
// on a busy system that would add to the load that holds up the rest.
func (g *Gossip) await(ctx context.Context, x *exchange, limit time.Duration, done func() bool, nudge func()) bool {
	timeout, pause := time.After(limit), tick
	again, notes := time.After(pause), locked(g, func() int { return x.notes })
	for !locked(g, done) {
		select {
		case <-x.wake:
		case <-again:
			before := notes
			if notes = locked(g, func() int { return x.notes }); nudge != nil && notes == before && len(g.in) == 0 {
				nudge()
				pause = min(2*pause, time.Second)
			}
			again = time.After(pause)
		case <-timeout:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return true
}

// probe addresses hosts one by one, so that the server says which are gone.
func (g *Gossip) probe(op, topic string, peers []peer) {
	for _, p := range peers {
		subject := within(p.Topic, topic)
		g.mention(wire.Subject(wire.Ask, p.Host, subject), g.inbox+"."+p.Host+"."+subject, g.question(op, subject))
	}
}

// confirm sends a message and waits for the topic's other hosts to apply it.
// It returns those that did not, for whom it had sent repeat.
func (g *Gossip) confirm(ctx context.Context, topic string, send, repeat func(reply string) error) ([]peer, error) {
	x, done := g.newExchange("")
	defer done()
	if err := g.Conn.Check(ctx, func() error { return send(x.reply) }, tellSubject(topic)); err != nil {
		return nil, err
	}
	g.processed()
	missing := func() (peers []peer) {
		for m := range g.membersOn(topic) {
			if !x.answered[m.Host] {
				peers = append(peers, m.peer)
			}
		}
		return peers
	}
	g.await(ctx, x, patience, func() bool { return len(missing()) == 0 }, func() {
		g.probe(opPing, topic, locked(g, missing))
		_ = repeat(x.reply) // the wait ends by itself
	})
	return locked(g, missing), ctx.Err()
}

// consult asks one question and waits for its answer. Concurrent calls with one subject and op share it.
func (g *Gossip) consult(ctx context.Context, subject, op, topic, answer string) {
	asked := g.consulting.DoChan(op+" "+subject, func() (any, error) {
		x, done := g.newExchange(answer)
		defer done()
		if g.Conn.IsConnected() {
			g.mention(subject, x.reply, g.question(op, topic))
			if !g.await(g.life, x, tick/4, x.settled, nil) && !g.nobodyAnswers(subject) {
				g.await(g.life, x, answerTime, x.settled, nil)
			}
		}
		return nil, nil
	})
	select {
	case <-asked:
	case <-ctx.Done():
	}
}

// nobodyAnswers sees past a watcher, who keeps the server from saying so.
func (g *Gossip) nobodyAnswers(subject string) bool {
	ctx, cancel := context.WithTimeout(g.life, answerTime)
	defer cancel()
	found, err := g.Conn.Receivers(ctx, subject)
	return err == nil && found.Nobody()
}

// Refresh fetches one host's routes again.
func (g *Gossip) Refresh(ctx context.Context, host, subject string) {
	g.consult(ctx, wire.Subject(wire.Ask, host, subject), opAsk, subject, opFull)
}
