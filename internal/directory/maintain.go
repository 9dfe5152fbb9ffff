package directory

import (
	"maps"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/internal/link"
)

// maintain does all that is due: heartbeats, expiry and questions about reservations.
func (d *Directory[T]) maintain(now time.Time) {
	// Silence says nothing about the others while this host is cut off.
	connected := d.link.IsConnected()
	type question struct{ service, subject string }
	questions := map[question]bool{}
	beats := map[string]*seat{}

	d.mu.Lock()
	for _, m := range d.members {
		if !connected {
			m.expires = now.Add(missedBeats * d.cfg.Heartbeat)
		} else if now.After(m.expires) {
			d.cfg.Logger.Warn("host went silent", "peer", m.service, "instance", m.Host, "topic", m.Topic)
			d.drop(m, true)
		}
	}
	for _, r := range d.rooms {
		if s := r.seat; s != nil && !now.Before(s.beatAt) {
			// The first beats come quickly, for hosts that joined elsewhere at the same moment.
			s.pause = min(3*s.pause, d.cfg.Heartbeat)
			s.beatAt, beats[r.topic] = now.Add(s.pause), s
		} else if r.vacant() && now.After(r.idleAt) {
			if r.idleAt = now.Add(watchIdle); !r.used.Swap(false) || r.err != nil && !link.IsDenied(r.err) {
				d.closeRoom(r)
			}
		}
	}
	for e := range d.reserved {
		if now.Sub(e.kept.checked) < d.cfg.Heartbeat {
			continue
		}
		e.kept.checked = now
		if seats := d.seatsOn(e.pattern.Topic); len(seats) > 0 {
			questions[question{e.kept.service, within(e.pattern.Topic, seats[0].topic)}] = true
		} else if now.Sub(e.kept.since) > watchIdle {
			d.release(e) // a caller keeps it only to name the service in an error
		}
	}
	closing := d.subsToClose
	d.subsToClose = nil
	d.mu.Unlock()

	closing.Close()
	if !connected {
		return
	}
	for q := range questions {
		d.askService(q.service, q.subject, d.inbox+".who")
	}
	for topic, s := range beats {
		d.tell(opBeat, topic, s)
	}
}

func (d *Directory[T]) tell(op, topic string, s *seat) {
	d.speak.Lock()
	defer d.speak.Unlock()
	if !s.gone {
		d.mention(tellSubject(topic), "", d.describe(op, topic, s))
	}
}

// rejoin catches up, in both directions, after a reconnect.
func (d *Directory[T]) rejoin() {
	cluster := d.link.ConnectedClusterName()
	seats := map[string]*seat{}
	d.mu.Lock()
	d.cluster = cluster
	for _, e := range slices.Collect(maps.Values(d.entries)) {
		d.update(e)
	}
	for topic, r := range d.rooms {
		if r.ready {
			seats[topic] = r.seat
		}
		if r.seat != nil {
			r.seat.pause, r.seat.beatAt = tick, time.Now().Add(tick)
		}
	}
	d.mu.Unlock()
	for topic, s := range seats {
		if s != nil {
			d.tell(opFull, topic, s)
		}
		d.mention(askSubject(topic), d.inbox+".all", d.newReport(opAsk, topic, 0))
	}
}

// Suspect checks on a host that may not be answering, so that a dead or hung
// one is dropped before its heartbeats are missed.
func (d *Directory[T]) Suspect(host, subject string) {
	now := time.Now()
	due := func() *member {
		for m := range d.membersOn(subject) {
			if m.Host == host && now.Sub(m.asked) > answerTime {
				return m
			}
		}
		return nil
	}
	if locked(d, due) == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if m := due(); m != nil && d.life.Err() == nil {
		if m.asked = now; m.expires.After(now.Add(patience)) {
			m.expires = now.Add(patience)
		}
		d.running.Go(func() { d.probe(opPing, subject, []peer{m.peer}) })
	}
}
