package reader

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/group"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/health"
)

// restAfterRefusal is how long a member's slot gets no job after it could not run one.
const restAfterRefusal = 250 * time.Millisecond

// sharing keeps each key's order over all members. The leader alone pulls, and its queue lets one
// message of a key run at a time: in a worker of its own, or as a job of another member's.
type sharing struct {
	r        *Reader
	election atomic.Pointer[group.Election]
	term     atomic.Int64  // while this member leads
	doubt    chan struct{} // the feed may lack a message
	heard    time.Time     // the last tick at which all was well
}

// mayRun reports whether the leader can start a message: it has all that are unsettled, and so knows each key's first.
func (s *sharing) mayRun() bool {
	term, f := s.term.Load(), s.r.feeds.main.Load()
	return term != 0 && f != nil && f.Whole() && s.election.Load().Holds(term)
}

// run takes part in the group until intake ends.
func (s *sharing) run() error {
	r := s.r
	if err := r.keep(r.members.Serve(r.cfg.Instance, r.cfg.CanAnswer, r.jobs.accept)); err != nil {
		return err
	}
	e, err := group.Join(r.intake, r.members, r.cfg.Instance, r.cfg.Concurrency, r.cfg.AckWait)
	if err != nil {
		return err
	}
	if s.election.Store(e); r.life.Err() != nil { // Close has not waited for it
		e.Leave()
	}
	for r.active() {
		if term, _ := e.Result(); term != 0 {
			if err := s.lead(e, term); err != nil {
				return err
			}
			continue
		}
		select {
		case <-e.Changed():
		case <-r.intake.Done():
		}
	}
	return nil
}

// lead pulls and shares out messages for one term.
func (s *sharing) lead(e *group.Election, term int64) error {
	r := s.r
	r.tracker.returnAgain(r.intake)
	if err := r.feeds.start(); err != nil {
		return err
	}
	s.term.Store(term)
	ctx, cancel := context.WithCancel(r.intake)
	var helpers sync.WaitGroup
	helpers.Go(func() { s.verify(ctx) })
	employed := map[group.Peer]context.CancelFunc{}
	for now, peers := e.Result(); now == term && r.active(); now, peers = e.Result() {
		for peer, dismiss := range employed {
			if !slices.Contains(peers, peer) {
				dismiss()
				delete(employed, peer)
			}
		}
		for _, peer := range peers {
			if employed[peer] == nil {
				employed[peer] = s.employ(ctx, peer, &helpers)
			}
		}
		r.queue.Wake()
		select {
		case <-e.Changed():
		case <-ctx.Done():
		}
	}
	s.term.Store(0)
	cancel()
	r.queue.Wake()
	r.feeds.stop(r.life)
	helpers.Wait()
	for r.queue.Running() > 0 && r.active() {
		fault.Sleep(r.intake, turnPoll)
	}
	if r.active() { // else Close does it
		r.feeds.handBack()
	}
	return nil
}

func (s *sharing) verifySoon() {
	select {
	case s.doubt <- struct{}{}:
	default:
	}
}

// verify opens the queue whenever the feed proves to have every unsettled message. Those
// that an earlier leader or a broken link has lost come again when their AckWait is over.
func (s *sharing) verify(ctx context.Context) {
	r := s.r
	defer r.cfg.Health.Set(health.Order, nil)
	for {
		start, wait := time.Now(), 2*time.Millisecond
		for f := r.feeds.main.Load(); f != nil && !f.Whole(); f = r.feeds.main.Load() {
			lacks, err := f.Verify(func() (*jetstream.ConsumerInfo, error) { return r.tracker.lookUp(ctx) })
			if f.Whole() {
				break
			}
			if err == nil && time.Since(start) > 2*r.cfg.AckWait+fault.RequestTime {
				r.cfg.Health.Set(health.Order, fmt.Errorf("to keep the order, it waits for %d messages that another client holds", lacks))
			}
			if wait = min(2*wait, restAfterRefusal); !fault.Sleep(ctx, wait) {
				return
			}
		}
		r.cfg.Health.Set(health.Order, nil)
		r.queue.Wake()
		select {
		case <-s.doubt:
		case <-ctx.Done():
			return
		}
	}
}

// employ gives messages to each slot of another member, until the returned function is called.
// While handlers are quick, each slot gets a second job ahead, so that it does not wait for the network.
func (s *sharing) employ(ctx context.Context, peer group.Peer, helpers *sync.WaitGroup) context.CancelFunc {
	r := s.r
	ctx, dismiss := context.WithCancel(ctx)
	for i := range 2 * peer.Slots {
		r.queue.AddSlots(1)
		helpers.Go(func() {
			slot := r.members.Slot(peer.ID, r.cfg.AckWait)
			defer slot.Close()
			defer r.queue.AddSlots(-1)
			for ctx.Err() == nil {
				if i >= peer.Slots && !r.queue.Quick() {
					fault.Sleep(ctx, restAfterRefusal)
				} else if it := r.queue.Take(ctx, false); it != nil && !s.delegate(slot, it.Value) {
					fault.Sleep(ctx, restAfterRefusal)
				}
			}
		})
	}
	r.feeds.pull()
	return dismiss
}

// delegate makes one attempt at a message in another member, and returns false if that did not run it.
func (s *sharing) delegate(slot *group.Slot, m *message) bool {
	r, start, o := s.r, driver.Now(), notRun
	if !r.ledger.admit(m) {
		return true
	}
	if r.ledger.begin(m) {
		o = slot.Run(r.life, group.Job{Replay: m.replay, Position: m.position, Ack: m.pulled.Reply, Deliveries: m.deliveries, Attempt: m.record.Attempts + 1})
	}
	if o.Result == group.Vanished && r.life.Err() != nil {
		o = notRun
	}
	r.ledger.settle(m, o, driver.Now()-start)
	return o.Result != group.NotRun && o.Result != group.Vanished
}

// tick keeps the election going.
func (s *sharing) tick() {
	if e := s.election.Load(); e != nil {
		if e.Tick(); s.term.Load() != 0 && !s.mayRun() {
			s.verifySoon()
		}
		s.r.jobs.tick()
		s.checkHeard()
	}
}

// checkHeard fails health if the member's heartbeats do not come back although its connection is up.
func (s *sharing) checkHeard() {
	var err error
	if r := s.r; s.heard.IsZero() || s.connected() || !r.store.Conn.IsConnected() {
		s.heard = time.Now()
	} else if time.Since(s.heard) > min(r.cfg.AckWait, fault.RequestTime) {
		err = fmt.Errorf("it cannot reach its group; may this user publish and subscribe to %s>?", format.MembersPrefix)
	}
	s.r.cfg.Health.Set(health.Group, err)
}

// connected reports whether the group can still count on this member.
func (s *sharing) connected() bool {
	e := s.election.Load()
	return e != nil && e.Connected()
}

// retire asks for no more jobs, and returns those that have not started.
func (s *sharing) retire() {
	if e := s.election.Load(); e != nil {
		e.Retire()
	}
	s.r.jobs.returnUnstarted(0)
}

// leave lets the next member lead.
func (s *sharing) leave() {
	s.r.jobs.returnUnacknowledged()
	if e := s.election.Load(); e != nil {
		e.Leave()
	}
}
