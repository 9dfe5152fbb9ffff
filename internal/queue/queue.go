// Package queue runs jobs in order, within limits on their number and size. It knows nothing of NATS.
package queue

import (
	"cmp"
	"sync"
	"time"

	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/workers"
)

// Limits bound a Queue. A job that finds it empty is always admitted.
type Limits struct {
	Running, Waiting int
	Bytes            int // of both
}

// Job is admitted work. Run is called once, also for a job that has expired or was
// abandoned, which it must notice itself. Passing the time along saves readings of the clock.
// Expired says that the job was cut short by its deadline.
type Job interface {
	Run(start time.Duration) (end time.Duration, expired bool)
}

// Policy says what becomes of a job that finds the queue full.
type Policy uint8

// The policies.
const (
	// Refuse turns it away. It also does so early, if the job would only wait for its deadline.
	Refuse Policy = iota
	// FillBytes turns it away only when the bytes are used up. It is for jobs whose refusal nobody would hear of.
	FillBytes
	// Block makes Offer wait for room.
	Block
	// Inline always admits it, since its sender waits and is thus the bound. If it
	// can start at once, it runs on the goroutine of Offer.
	Inline
	// Nested is for a job that a running one may be waiting for. It goes before all others, and is
	// turned away where waiting could deadlock. Once the queue has seen one, it keeps some places free for them.
	Nested
)

// Entry is a job with what the queue needs to know of it.
type Entry struct {
	Job      Job
	Deadline time.Duration // on the clock of package clock, or 0
	Size     int32
	Policy   Policy
	Depth    uint8 // of a Nested job

	held  int32         // when it came
	came  time.Duration // or 0, if there was no crowd to wait behind
	began time.Duration
}

// Outcome is the result of Offer.
type Outcome uint8

// The outcomes.
const (
	Admitted Outcome = iota
	Full
	Closed
)

// Queue holds the jobs of one route.
//
// A worker that takes a job and sees more waiting wakes one other first. So
// quick jobs are drained by one or two goroutines, and a slow job holds up nobody.
type Queue struct {
	mu          sync.Mutex
	limits      Limits
	pool        *workers.Pool
	waiting     []Entry // from head on
	head        int
	held, bytes int // of waiting and running jobs
	workers     int
	nested      nested
	admission   admission
	lastTook    time.Duration // by the job that ended last
	waking      bool
	closed      bool
	unbounded   bool
	space       sync.Cond
}

// Open makes the zero Queue ready for jobs.
func (q *Queue) Open(limits Limits, pool *workers.Pool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.limits, q.pool, q.space.L = limits, pool, &q.mu
}

// Offer admits a job, or says why not.
func (q *Queue) Offer(e Entry) Outcome {
	q.mu.Lock()
	expired := q.takeExpired()
	for e.Policy == Block && !q.fits(&e) && !q.closed {
		q.space.Wait()
	}
	if e.Policy == Nested {
		q.nested.kept = min((q.limits.Running+7)/8, q.limits.Running-1)
	}
	outcome, atOnce := Full, false
	if q.closed || q.pool == nil {
		outcome = Closed
	} else if q.fits(&e) {
		e.held = int32(q.held)
		outcome, q.held, q.bytes = Admitted, q.held+1, q.bytes+int(e.Size)
		if atOnce = e.Policy == Inline && q.empty() && q.hasPlace(); atOnce {
			q.workers++
		} else if e.Policy == Nested {
			q.nested.push(e)
		} else {
			q.push(e)
		}
	}
	q.unlockAndWake()
	dismiss(expired)
	if atOnce {
		q.runAlone(e)
	}
	return outcome
}

func (q *Queue) runAlone(e Entry) {
	defer q.next(&e, 0, false, true)
	e.Job.Run(clock.Now())
}

func (q *Queue) hasPlace() bool { return q.workers < q.limits.Running-q.nested.kept }

func (q *Queue) empty() bool { return q.head == len(q.waiting) }

func (q *Queue) fits(e *Entry) bool {
	switch {
	case e.Policy == Nested && q.workers >= q.limits.Running && !q.nested.mayWait(e):
		return false
	case q.held == 0 && q.bytes < q.limits.Bytes, q.unbounded, e.Policy == Inline:
		return true
	case q.bytes+int(e.Size) > q.limits.Bytes, e.Policy != FillBytes && q.held >= q.limits.Running+q.limits.Waiting:
		return false
	case e.Policy == Refuse && e.Deadline != 0 && q.held >= alwaysAdmitted/4 && !q.brisk():
		e.came = clock.Now()
		return !q.admission.refuses(e.came, e.Deadline-e.came, q.held)
	}
	return true
}

// brisk reports whether the jobs held will be done in a moment. Measuring each would cost more than it could save.
func (q *Queue) brisk() bool {
	const quickJob, fewWorkers, shortLine = 100 * time.Microsecond, 8, 512
	return q.lastTook < quickJob && q.workers < fewWorkers && q.held < shortLine && q.hasPlace()
}

// takeExpired clears the head of the queue when every worker is busy. Behind stuck jobs, nothing else would.
func (q *Queue) takeExpired() (expired []Entry) {
	for !q.hasPlace() && !q.empty() {
		if deadline := q.waiting[q.head].Deadline; deadline == 0 || deadline > clock.Now() {
			break
		}
		expired = append(expired, q.pop())
		q.discharge(expired[len(expired)-1])
	}
	return expired
}

func dismiss(entries []Entry) {
	for _, e := range entries {
		e.Job.Run(clock.Now())
	}
}

func (q *Queue) push(e Entry) {
	if len(q.waiting) == cap(q.waiting) && q.head > len(q.waiting)/2 {
		n := copy(q.waiting, q.waiting[q.head:])
		clear(q.waiting[n:])
		q.waiting, q.head = q.waiting[:n], 0
	}
	q.waiting = append(q.waiting, e)
}

// pop returns the oldest waiting entry, or the zero one.
func (q *Queue) pop() (e Entry) {
	const keptCapacity = 1024
	if q.empty() {
		return e
	}
	e, q.waiting[q.head] = q.waiting[q.head], e
	if q.head++; q.empty() {
		if q.waiting, q.head = q.waiting[:0], 0; cap(q.waiting) > keptCapacity {
			q.waiting = nil
		}
	}
	return e
}

func (q *Queue) discharge(e Entry) {
	q.held--
	if q.bytes -= int(e.Size); q.held == 0 && q.admission.open.began != 0 {
		q.admission = admission{}
	}
	if q.held <= (q.limits.Running+q.limits.Waiting)/2 {
		q.space.Broadcast()
	}
}

func (q *Queue) unlockAndWake() {
	if len(q.nested.waiting) > 0 && q.workers < q.limits.Running {
		e := q.nested.pop()
		q.nested.count(&e, +1)
		q.workers++
		q.pool.Go(workers.Func(func() { q.runAlone(e) }))
	}
	wake := !q.empty() && !q.waking && q.hasPlace()
	if wake {
		q.waking = true
		q.workers++
	}
	q.mu.Unlock()
	if wake {
		q.pool.Go((*worker)(q))
	}
}

// worker is a Queue as a task for the pool.
type worker Queue

// Work runs jobs until none is waiting.
func (w *worker) Work() {
	q, e := (*Queue)(w), Entry{}
	defer func() {
		if e.Job != nil { // it called runtime.Goexit
			q.next(&e, 0, false, true)
		}
	}()
	q.next(&e, 0, false, false)
	for at, expired := clock.Now(), false; e.Job != nil; q.next(&e, at, expired, false) {
		e.began = at
		at, expired = e.Job.Run(at)
	}
}

// next settles a worker's last job, if it had one, and puts its next one in that place.
func (q *Queue) next(e *Entry, ended time.Duration, expired, leaving bool) {
	q.mu.Lock()
	if e.Job == nil {
		q.waking = false
	} else {
		if q.lastTook = ended - e.began; ended != 0 && e.Policy == Refuse && q.held > 1 && (e.came != 0 || !q.brisk()) {
			q.admission.note(cmp.Or(e.came, e.began), ended, e.held, expired)
		}
		if q.discharge(*e); e.Policy == Nested {
			q.nested.count(e, -1)
		}
	}
	*e = Entry{}
	if q.workers--; !leaving && q.hasPlace() && !q.empty() && len(q.nested.waiting) == 0 {
		*e = q.pop()
		q.workers++
	}
	q.unlockAndWake()
}

// Charge counts bytes against the queue's limit or, if n is negative, no longer.
// It is for the results of jobs that are still being sent.
func (q *Queue) Charge(n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.bytes += n; n < 0 {
		q.space.Broadcast()
	}
}

// Unblock admits every job from now on. It is for a subscription that is being
// drained, whose end a running job may be waiting for.
func (q *Queue) Unblock() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.unbounded = true
	q.space.Broadcast()
}

// Close admits no more jobs. With abandon, it also calls the waiting ones at once.
func (q *Queue) Close(abandon bool) {
	var waiting []Entry
	q.mu.Lock()
	for q.closed = true; abandon && !q.empty(); {
		waiting = append(waiting, q.pop())
		q.discharge(waiting[len(waiting)-1])
	}
	for abandon && len(q.nested.waiting) > 0 {
		waiting = append(waiting, q.nested.pop())
		q.discharge(waiting[len(waiting)-1])
	}
	q.space.Broadcast()
	q.mu.Unlock()
	dismiss(waiting)
}

// Len returns how many jobs are running or waiting.
func (q *Queue) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.held
}
