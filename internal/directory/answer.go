package directory

import (
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/wildcard"
)

func (d *Directory[T]) answer(msg *nats.Msg, question *report) {
	topic := question.Topic
	switch verb, _ := wire.Split(msg.Subject); {
	case question.Op == opPing:
		d.describeSeats(opBeat, topic, msg.Reply, nil)
	case verb == wire.Who:
		d.describeSeats(opFull, topic, msg.Reply, nil)
		d.mention(msg.Reply, "", d.newReport(opHere, topic, 0))
	default:
		kept := d.newReport(opKept, topic, 0)
		var roster []peer
		d.mu.RLock()
		if len(d.seatsOn(topic)) > 0 {
			kept.Routes = d.keptOn(topic, question.Peers)
			for m := range d.membersOn(topic) {
				roster = append(roster, m.peer)
			}
		}
		d.mu.RUnlock()
		if len(kept.Routes) > 0 {
			d.mention(msg.Reply, "", kept)
		}
		d.describeSeats(opFull, topic, msg.Reply, roster)
	}
}

// describeSeats reports each of this host's seats that overlaps topic.
func (d *Directory[T]) describeSeats(op, topic, to string, roster []peer) {
	d.speak.Lock()
	defer d.speak.Unlock()
	seats := d.liveSeats(topic)
	for topic := range seats {
		roster = append(roster, peer{d.cfg.Host, topic})
	}
	for topic, s := range seats {
		out := d.describe(op, topic, s)
		if op == opFull {
			out.Peers = roster
		}
		d.mention(to, "", out)
	}
}

func (d *Directory[T]) liveSeats(topic string) map[string]*seat {
	d.mu.RLock()
	defer d.mu.RUnlock()
	seats := map[string]*seat{}
	for _, r := range d.seatsOn(topic) {
		if !r.seat.gone {
			seats[r.topic] = r.seat
		}
	}
	return seats
}

// keptOn lists the reserved routes on topic, and those of the silent peers.
func (d *Directory[T]) keptOn(topic string, silent []peer) (offers []Offer) {
	for e := range d.reserved {
		if wildcard.Overlap(e.pattern.Topic, topic) {
			offers = append(offers, Offer{Pattern: e.pattern.String(), Queue: e.queue, Service: e.kept.service, Age: time.Since(e.kept.born)})
		}
	}
	for m := range d.membersOn(topic) {
		if !slices.Contains(silent, m.peer) {
			continue
		}
		for text, o := range m.routes {
			if d.entries[text].removed.Before(m.heard) {
				offers = append(offers, Offer{Pattern: text, Queue: o.Queue, Service: m.service, Age: time.Since(m.born)})
			}
		}
	}
	return offers
}
