package reader

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/group"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/pull"
	"github.com/patchbay-go/patchbay/wildcard"
)

// maxJobWait is how long a job waits for a worker before the leader gets it back.
const maxJobWait = 100 * time.Millisecond

// jobs is what a follower has been given by the leader.
type jobs struct {
	r *Reader

	mu       sync.Mutex
	since    map[*message]time.Time // of each that is not finished
	reported time.Time              // when their progress was
}

// accept takes a job. One that waited while this member was cut off is out of date.
func (js *jobs) accept(job *group.Request) {
	js.mu.Lock()
	defer js.mu.Unlock()
	// The leader sends two for each worker, and so may one that has just been replaced.
	if r := js.r; !r.sharing.connected() || r.Closing() || len(js.since) >= 4*r.cfg.Concurrency {
		job.Finish(notRun)
		return
	}
	m := &message{job: job, position: job.Position, deliveries: job.Deliveries, replay: job.Replay, record: format.Record{Attempts: max(job.Attempt, 1) - 1}}
	if m.item.Value = m; js.since == nil {
		js.since = map[*message]time.Time{}
	}
	js.since[m] = time.Now()
	go js.load(m)
}

// load reads a job's message from its stream, and queues it if it is one of the subscription's.
func (js *jobs) load(m *message) {
	r, stream, filter := js.r, js.r.Stream(), js.r.cfg.Subject
	if m.replay {
		stream, filter = format.DeadStream, format.ReplayPrefix+r.cfg.ID.Consumer
	}
	msg, err := r.fetch(r.intake, stream, m.position)
	if err != nil || !wildcard.Covers(filter, msg.Subject) {
		js.finish(m, notRun)
		return
	}
	msg.Time = msg.Time.UTC()
	m.read(stream, msg)
	if r.queue.Assign(&m.item); r.Closing() {
		js.returnUnstarted(0)
	}
}

func (js *jobs) finish(m *message, o group.Outcome) {
	js.mu.Lock()
	defer js.mu.Unlock()
	if _, has := js.since[m]; has {
		delete(js.since, m)
		m.job.Finish(o)
	}
}

// answer tells the consumer itself about a job's message.
func (js *jobs) answer(job *group.Request, body []byte) {
	if strings.HasPrefix(job.Ack, pull.AckPrefix) && wildcard.Printable(job.Ack) {
		_ = js.r.store.Conn.Publish(job.Ack, body) // the leader does so too
	}
}

// tick keeps the jobs alive. It does so with the consumer too, so that a new leader waits for them if this one dies.
func (js *jobs) tick() {
	js.returnUnstarted(maxJobWait)
	js.mu.Lock()
	defer js.mu.Unlock()
	if time.Since(js.reported) < js.r.cfg.AckWait/5 || !js.r.store.Conn.IsConnected() {
		return
	}
	js.reported = time.Now()
	for m := range js.since {
		m.job.Progress()
		js.answer(m.job, pull.Progress)
	}
}

// returnUnstarted gives back the jobs that have waited so long for a worker.
func (js *jobs) returnUnstarted(waited time.Duration) {
	js.mu.Lock()
	late := js.r.queue.Unassign(func(m *message) bool { return time.Since(js.since[m]) >= waited })
	js.mu.Unlock()
	for _, m := range late {
		js.finish(m, notRun)
	}
}

// returnUnacknowledged gives back the jobs that wait for a manual acknowledgement.
func (js *jobs) returnUnacknowledged() {
	js.mu.Lock()
	left := slices.Collect(maps.Keys(js.since))
	js.mu.Unlock()
	for _, m := range left {
		if a := m.unacked.Load(); a != nil {
			a.withdraw(func() { js.finish(m, notRun) })
		}
	}
}
