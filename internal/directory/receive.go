package directory

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/wire"
)

func (d *Directory[T]) receive(msg *nats.Msg) {
	token, isAnswer := strings.CutPrefix(msg.Subject, d.inbox+".")
	if isAnswer && len(msg.Data) == 0 && msg.Header.Get("Status") == "503" {
		d.nobodyAt(msg.Subject, token)
		return
	}
	r, err := parseReport(msg.Data)
	if err == nil && !isAnswer {
		err = r.fitsSubject(msg.Subject)
	}
	if err != nil {
		d.cfg.Logger.Debug("directory message refused", "subject", msg.Subject, "reason", err)
		return
	}
	if r.Op == opAsk || r.Op == opPing {
		if !isAnswer && d.CanAnswer(msg.Reply) {
			d.answer(msg, r)
		}
		return
	}
	d.mu.Lock()
	current, behind := d.apply(r)
	if x := d.exchanges[msg.Subject]; x != nil && !r.More && r.Op != opKept {
		x.note(r)
	}
	var stillHeld *seat
	if room := d.rooms[r.Topic]; room != nil && room.seat != nil &&
		slices.ContainsFunc(r.Remove, func(text string) bool { return room.seat.offers[text] != Offer{} }) {
		stillHeld = room.seat
	}
	d.mu.Unlock()
	if stillHeld != nil {
		// A holder that is silent since a removal counts as having been dead by then.
		d.tell(opBeat, r.Topic, stillHeld)
	}
	if behind {
		d.probe(opAsk, r.Topic, []peer{r.peer})
	}
	if current && !isAnswer && r.Host != d.cfg.Host && d.CanAnswer(msg.Reply) {
		d.describeSeats(opBeat, r.Topic, msg.Reply, nil)
	}
}

// CanAnswer reports whether reply is a subject to answer on. One that leads
// back into a topic would let a sender act there with this host's permissions.
func (d *Directory[T]) CanAnswer(reply string) bool {
	return strings.HasPrefix(reply, nats.InboxPrefix) ||
		reply != "" && !strings.HasPrefix(reply, pattern.Reserved) && !d.Serves(reply)
}

// fitsSubject keeps a sender to the topic, and the role, that its permissions allow.
func (r *report) fitsSubject(subject string) error {
	verb, topic := wire.Split(subject)
	switch {
	case verb == wire.Ask || verb == wire.Who:
		if topic == r.Topic && (r.Op == opAsk || r.Op == opPing) && !isWild(topic) {
			return nil
		}
	case subject == tellSubject(r.Topic) && r.Op != opKept && r.Op != opHere:
		return nil
	}
	return errors.New("it does not belong on this subject")
}

func isWild(topic string) bool {
	wild, _ := pattern.CheckTopic(topic)
	return wild
}

func (x *exchange) note(r *report) {
	if x.only == "" || x.only == r.Op {
		x.answered[r.Host] = true
	}
	for _, p := range r.Peers {
		if _, listed := x.roster[p]; !listed {
			x.roster[p] = true
		}
	}
	x.signal()
}

func (d *Directory[T]) nobodyAt(subject, token string) {
	if host, topic, probed := strings.Cut(token, "."); probed {
		d.Lost(host, topic)
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if x := d.exchanges[subject]; x != nil {
		x.nobody = true
		x.signal()
	}
}

// Lost records that a host no longer listens on a subject.
func (d *Directory[T]) Lost(host, subject string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for m := range d.membersOn(subject) {
		if m.Host == host {
			d.drop(m, true)
		}
	}
	for _, x := range d.exchanges {
		for p := range x.roster {
			if p.Host == host {
				x.roster[p] = false
			}
		}
		x.signal()
	}
}

// apply enters a report. It says whether the table now has all that the sender
// has said, or whether to ask the sender for it.
func (d *Directory[T]) apply(r *report) (current, behind bool) {
	now := time.Now()
	switch r.Op {
	case opKept:
		d.keep(r, now)
		return false, false
	case opHere:
		d.serviceIsBack(r, now)
		return false, false
	case opRetire:
		d.retire(r)
		return true, false
	case opBeat, opFull, opChange, opBye:
	default:
		return false, false
	}
	m := d.members[r.peer]
	if m == nil {
		if r.Op == opBye || r.Host == d.cfg.Host || !d.follows(r.Topic) {
			return r.Op == opBye, false
		}
		m = &member{peer: r.peer, service: r.Service, routes: map[string]Offer{}, born: now}
		d.members[r.peer] = m
	}
	d.hear(m, r, now)
	switch {
	case r.Op == opBye:
		d.drop(m, true)
		for _, x := range d.exchanges {
			x.signal()
		}
		return true, false
	case r.Rev <= m.rev:
	case r.Op == opFull:
		d.applyFull(m, r)
	case r.Op == opChange && m.rev > 0 && r.Rev == m.rev+1:
		for _, o := range r.routes {
			d.hold(m, o)
		}
		for _, text := range r.Remove {
			d.letGo(m, text, false)
		}
		m.rev = r.Rev
	}
	if behind = r.Rev > m.rev && !r.More && now.Sub(m.asked) > tick; behind {
		m.asked = now
	}
	return r.Rev <= m.rev, behind
}

func (d *Directory[T]) hear(m *member, r *report, now time.Time) {
	m.heard, m.expires, m.direct = now, now.Add(missedBeats*r.Every+tick), r.Direct
	// Delay on the way only ever makes a host look younger.
	if born := now.Add(-r.Age); born.Before(m.born) {
		m.born = born
	}
	if m.cluster != r.Cluster {
		m.cluster = r.Cluster
		for text := range m.routes {
			d.update(d.entries[text])
		}
	}
}

func (d *Directory[T]) applyFull(m *member, r *report) {
	if r.Part == 0 {
		m.partial, m.partialRev = nil, r.Rev
	}
	if r.Rev != m.partialRev || r.Part != uint64(len(m.partial)) {
		return
	}
	if m.partial = append(m.partial, r.routes...); r.More {
		return
	}
	listed := make(map[string]bool, len(m.partial))
	for _, o := range m.partial {
		listed[o.pattern.String()] = true
		d.hold(m, o)
	}
	for text := range m.routes {
		if !listed[text] {
			d.letGo(m, text, false)
		}
	}
	m.rev, m.partial = r.Rev, nil
	for _, x := range d.exchanges {
		x.signal()
	}
}
