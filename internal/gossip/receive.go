package gossip

import (
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/natsconn"
)

func (g *Gossip) receive(msg *nats.Msg) {
	token, isAnswer := strings.CutPrefix(msg.Subject, g.inbox+".")
	if isAnswer && natsconn.NoResponders(msg) {
		g.nobodyAt(msg.Subject, token)
		return
	}
	r, err := parseReport(msg.Data)
	if err == nil && !isAnswer {
		err = r.fitsSubject(msg.Subject)
	}
	if err != nil {
		g.Log.Debug("directory message refused", "subject", msg.Subject, "reason", err)
		return
	}
	if r.isQuestion() {
		if !isAnswer {
			g.answer(msg, r)
		}
		return
	}
	g.mu.Lock()
	current, behind := g.apply(r, time.Now())
	if x := g.exchanges[msg.Subject]; x != nil && !r.More {
		x.note(r)
	}
	ask := ""
	if behind {
		ask = g.member(r.peer).nextQuestion(isAnswer, time.Now())
	} else if current && g.differs(r) {
		ask = opSync
	}
	var stillHeld *membership
	if w := g.watches.Get(r.Topic); w != nil && w.membership != nil &&
		slices.ContainsFunc(r.Remove, func(text string) bool { return w.membership.offers[text].parsed != nil }) {
		stillHeld = w.membership
	}
	g.mu.Unlock()
	if stillHeld != nil {
		// A holder that is silent since a removal counts as having been dead by then.
		g.tell(opBeat, stillHeld)
	}
	if ask != "" {
		g.probe(ask, r.Topic, []peer{r.peer})
	}
	if current && !isAnswer && r.Host != g.Self.ID && g.CanAnswer(msg.Reply) {
		g.describeMemberships(opBeat, r.Topic, msg.Reply, nil)
	}
}

// apply enters a report, and returns what applyPresence does.
func (g *Gossip) apply(r *report, now time.Time) (current, behind bool) {
	switch r.Op {
	case opBeat, opFull, opChange, opBye:
		return g.applyPresence(r, now)
	case opReserved:
		g.merge(r, table.FromHost, now)
		if m := g.member(r.peer); m != nil && !r.More {
			m.compared = [2]uint64{m.digest, g.Table.Digest(m.Topic)}
		}
	case opHere:
		g.serviceIsBack(r, now)
	case opRetire:
		g.retire(r, now)
		return true, false
	}
	return false, false
}

// CanAnswer reports whether reply is a subject to answer on. One that leads
// back into a topic would let a sender act there with this host's permissions.
func (g *Gossip) CanAnswer(reply string) bool {
	return strings.HasPrefix(reply, nats.InboxPrefix) ||
		reply != "" && !strings.HasPrefix(reply, pattern.Reserved) && g.Table.Coverage(reply) != table.Served
}

func (g *Gossip) nobodyAt(subject, token string) {
	if host, topic, probed := strings.Cut(token, "."); probed {
		g.Lost(host, topic)
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if x := g.exchanges[subject]; x != nil {
		x.nobody = true
		x.signal()
	}
}
