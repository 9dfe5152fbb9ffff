package reader

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/group"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/health"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/pull"
	"github.com/patchbay-go/patchbay/wildcard"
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

	mu       sync.Mutex
	jobs     map[*message]struct{} // that this member has, as a follower
	reported time.Time             // when their progress was
}

// mayRun reports whether the leader can start a message: it has all that are unsettled, and so knows each key's first.
func (s *sharing) mayRun() bool {
	term, f := s.term.Load(), s.r.feeds.main.Load()
	return term != 0 && f != nil && f.Whole() && s.election.Load().Holds(term)
}

// run takes part in the group until intake ends.
func (s *sharing) run() error {
	r := s.r
	if err := r.keep(r.members.Serve(r.cfg.Instance, r.cfg.CanAnswer, s.accept)); err != nil {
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
	r.feeds.stop(r.intake)
	helpers.Wait()
	for r.queue.Running() > 0 && fault.Sleep(r.intake, time.Millisecond) { //nolint:revive // the condition does the waiting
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
func (s *sharing) employ(ctx context.Context, peer group.Peer, helpers *sync.WaitGroup) context.CancelFunc {
	r := s.r
	ctx, dismiss := context.WithCancel(ctx)
	for range peer.Slots {
		r.queue.AddSlots(1)
		helpers.Go(func() {
			slot := r.members.Slot(peer.ID, r.cfg.AckWait)
			defer slot.Close()
			defer r.queue.AddSlots(-1)
			for it := r.queue.Take(ctx, false); it != nil; it = r.queue.Take(ctx, false) {
				if !s.delegate(slot, it.Value) {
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

// accept queues a job from the leader. One that waited while this member was cut off is out of date.
func (s *sharing) accept(job *group.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.election.Load(); e == nil || !e.Connected() || s.r.Closing() || len(s.jobs) > maxJobs(&s.r.cfg) {
		job.Finish(notRun)
		return
	}
	m := &message{job: job, position: job.Position, deliveries: job.Deliveries, replay: job.Replay, record: format.Record{Attempts: max(job.Attempt, 1) - 1}}
	if m.item.Value = m; s.jobs == nil {
		s.jobs = map[*message]struct{}{}
	}
	s.jobs[m] = struct{}{}
	s.r.queue.Assign(&m.item)
}

// maxJobs leaves room for the jobs of a leader that has just been replaced.
func maxJobs(cfg *Config) int { return 2 * cfg.Concurrency }

// load reads a job's message from its stream. If it cannot, or that is none of the subscription's, it ends the job.
func (s *sharing) load(m *message) bool {
	r, stream, filter := s.r, s.r.Stream(), s.r.cfg.Subject
	if m.replay {
		stream, filter = format.DeadStream, format.ReplayPrefix+r.cfg.ID.Consumer
	}
	msg, err := r.fetch(r.intake, stream, m.position)
	if err != nil || !wildcard.Covers(filter, msg.Subject) || !s.election.Load().Connected() {
		s.finish(m, notRun)
		return false
	}
	msg.Time = msg.Time.UTC()
	m.read(stream, msg)
	return true
}

func (s *sharing) finish(m *message, o group.Outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, has := s.jobs[m]; has {
		delete(s.jobs, m)
		m.job.Finish(o)
	}
}

// answer tells the consumer itself about a job's message.
func (s *sharing) answer(job *group.Request, body []byte) {
	if strings.HasPrefix(job.Ack, pull.AckPrefix) && wildcard.Printable(job.Ack) {
		_ = s.r.store.Conn.Publish(job.Ack, body) // the leader does so too
	}
}

// tick keeps the jobs alive. It does so with the consumer too, so that a new leader waits for them if this one dies.
func (s *sharing) tick() {
	e := s.election.Load()
	if e == nil {
		return
	}
	if e.Tick(); s.term.Load() != 0 && !s.mayRun() {
		s.verifySoon()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.reported) < s.r.cfg.AckWait/5 || !s.r.store.Conn.IsConnected() {
		return
	}
	s.reported = time.Now()
	for m := range s.jobs {
		m.job.Progress()
		s.answer(m.job, pull.Progress)
	}
}

// retire returns the jobs that have not started, and asks for no more.
func (s *sharing) retire() {
	if e := s.election.Load(); e != nil {
		e.Retire()
	}
	s.mu.Lock()
	unstarted := s.r.queue.Unassign()
	s.mu.Unlock()
	for _, it := range unstarted {
		s.finish(it.Value, notRun)
	}
}

// leave returns the jobs that wait for a manual acknowledgement, and lets the next member lead.
func (s *sharing) leave() {
	s.mu.Lock()
	left := slices.Collect(maps.Keys(s.jobs))
	s.mu.Unlock()
	for _, m := range left {
		if a := m.unacked.Load(); a != nil {
			a.withdraw(func() { s.finish(m, notRun) })
		}
	}
	if e := s.election.Load(); e != nil {
		e.Leave()
	}
}
