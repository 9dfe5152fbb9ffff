package group

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/wildcard"
)

const maxSlots = 1 << 16

// Peer is a member of an Election.
type Peer struct {
	ID    string `json:"id"`
	Since int64  `json:"since"` // when it joined, in Unix nanoseconds
	Slots int    `json:"slots"` // jobs that it runs at once; 0 while it closes
}

func (p Peer) before(other Peer) bool {
	return cmp.Or(cmp.Compare(p.Since, other.Since), cmp.Compare(p.ID, other.ID)) < 0
}

type heartbeat struct {
	Peer
	Sent time.Duration `json:"sent"` // on the sender's clock
	Gone bool          `json:"gone,omitempty"`
}

// Election makes the member that joined first the leader. Two may lead for a moment, which only
// costs time: a leader runs nothing unless it has all of the consumer's unsettled messages.
type Election struct {
	members Members
	silence time.Duration // after which a member is given up
	sub     *nats.Subscription
	changed chan struct{}
	valid   atomic.Int64 // until when, on the clock of driver.Now, the others have not given this one up

	mu     sync.Mutex
	self   Peer
	others map[string]heartbeat // with Sent on this clock
	beaten time.Duration
	lapses atomic.Int64 // times that the member became Connected
	left   bool
}

// Join enters the election. Call Tick several times within silence.
func Join(ctx context.Context, members Members, id string, slots int, silence time.Duration) (_ *Election, err error) {
	e := &Election{
		members: members, silence: silence, changed: make(chan struct{}, 1),
		self: Peer{id, time.Now().UnixNano(), slots}, others: map[string]heartbeat{},
	}
	// One answer is enough to know that this member is not the first, whatever the clocks say.
	ctx, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	if msg, err := members.Conn.RequestWithContext(ctx, members.subject(Ordered), nil); err == nil {
		e.receive(msg)
		for _, other := range e.others {
			e.self.Since = max(e.self.Since, other.Since+1)
		}
	}
	if e.sub, err = members.Conn.Subscribe(members.subject(Ordered), e.receive); err != nil {
		return nil, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.beat(members.subject(Ordered), false)
	return e, nil
}

// beat sends a heartbeat. The lock is held.
func (e *Election) beat(to string, gone bool) {
	data, _ := json.Marshal(heartbeat{e.self, driver.Now(), gone}) // it has only plain fields
	if e.members.Conn.IsConnected() && !e.left {
		_ = e.members.Conn.Publish(to, data) // another follows
	}
}

func (e *Election) receive(msg *nats.Msg) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if msg.Reply != "" {
		e.beat(msg.Reply, false)
		return
	}
	var h heartbeat
	if json.Unmarshal(msg.Data, &h) != nil || !wildcard.Printable(h.ID) || len(h.ID) > driver.MaxQueueName || h.Slots > maxSlots {
		return
	}
	now := driver.Now()
	switch was, known := e.others[h.ID]; {
	case h.ID == e.self.ID: // its own heartbeat proves that the link works
		lapsed := !e.Connected()
		if lapsed {
			e.lapses.Add(1)
		}
		if e.valid.Store(int64(h.Sent + e.silence*3/4)); !lapsed {
			return
		}
		for id, other := range e.others { // they had no chance to be heard
			other.Sent = now
			e.others[id] = other
		}
	case h.Gone:
		delete(e.others, h.ID)
	default:
		h.Sent = now
		if e.others[h.ID] = h; !known {
			e.beat(e.members.subject(Ordered), false)
		} else if was.Peer == h.Peer {
			return
		}
	}
	e.signal()
}

func (e *Election) signal() {
	select {
	case e.changed <- struct{}{}:
	default:
	}
}

// Tick sends a heartbeat if one is due, and gives up silent members.
func (e *Election) Tick() {
	e.mu.Lock()
	defer e.mu.Unlock()
	now, count := driver.Now(), len(e.others)
	if now-e.beaten >= min(e.silence/5, time.Second) {
		e.beaten = now
		e.beat(e.members.subject(Ordered), false)
	}
	if !e.Connected() {
		e.signal()
		return
	}
	if maps.DeleteFunc(e.others, func(_ string, h heartbeat) bool { return now-h.Sent > e.silence }); len(e.others) != count {
		e.signal()
	}
}

// Connected reports whether the server has heard from this member lately. If not, it
// may have given the member's messages to another, and none of them may start.
func (e *Election) Connected() bool { return int64(driver.Now()) < e.valid.Load() }

// Changed has a value when Result may have changed.
func (e *Election) Changed() <-chan struct{} { return e.changed }

// Result returns the other members, and this one's term as leader: 0 if it does not lead,
// and a new number after each time that it was not Connected.
func (e *Election) Result() (term int64, others []Peer) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.Connected() {
		term = e.lapses.Load()
	}
	for _, h := range e.others {
		if others = append(others, h.Peer); h.before(e.self) {
			term = 0
		}
	}
	return term, others
}

// Holds reports whether the member has been Connected ever since Result gave a term.
func (e *Election) Holds(term int64) bool { return e.Connected() && e.lapses.Load() == term }

// Retire asks the leader for no more jobs.
func (e *Election) Retire() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.self.Slots = 0
	e.beat(e.members.subject(Ordered), false)
}

// Leave lets the next member lead.
func (e *Election) Leave() {
	_ = e.sub.Unsubscribe() // fails only if the connection is closed
	e.mu.Lock()
	defer e.mu.Unlock()
	e.beat(e.members.subject(Ordered), true)
	e.left = true
}
