package queue

import "time"

// A job can also wait inside its handler, for a pool of connections, where no limit sees it.
// Under overload that wait grows until every job runs out of time. So the queue watches how
// long jobs stay, and refuses those that could not finish.
const (
	// A window of measurement lasts for at least so many jobs, and so long.
	windowJobs, windowTime = 32, 50 * time.Millisecond
	// alwaysAdmitted is how many jobs can be held whatever the measurements say.
	alwaysAdmitted = 32
	// keepRefusing is how long after a refusal the next needs no new sign of a backlog.
	keepRefusing = time.Second
)

// admission measures a busy period, which ends when the queue is empty.
type admission struct {
	open, last window
	rate       float64 // jobs that finish in a nanosecond

	// The shortest stay when there was no backlog, and how many jobs were held then.
	baseStay time.Duration
	baseHeld int32

	refusedAt time.Duration
}

// window describes the jobs that ended in a stretch of time.
type window struct {
	began             time.Duration
	jobs, expired     int
	shortest, longest time.Duration // stay
	fewest, sum       int32         // jobs held when they came
}

// note takes a job that came when held others were there, and ended at now.
func (a *admission) note(came, now time.Duration, held int32, expired bool) {
	w, stay := &a.open, now-came
	if w.jobs == 0 {
		w.shortest, w.fewest = stay, held
		if w.began == 0 {
			w.began = now
		}
	}
	w.jobs, w.sum, w.fewest = w.jobs+1, w.sum+held, min(w.fewest, held)
	if w.shortest, w.longest = min(w.shortest, stay), max(w.longest, stay); expired {
		w.expired++
	}
	if w.jobs < windowJobs || now-w.began < windowTime {
		return
	}
	rate := float64(w.jobs-w.expired) / float64(now-w.began)
	if a.rate == 0 {
		a.rate = rate
	}
	a.rate = (2*a.rate + rate) / 3
	switch {
	case a.baseStay == 0 || w.shortest <= a.baseStay*5/4:
		a.baseStay, a.baseHeld = max(w.shortest, 1), w.sum/int32(w.jobs)
		if a.last.jobs > 0 {
			a.baseStay = min(a.baseStay, max(a.last.shortest, 1))
		}
	case w.fewest <= a.baseHeld: // the handler itself has become slower
		a.baseStay = w.shortest
	}
	a.last, a.open = *w, window{began: now}
}

// refuses reports whether a job that has so much time left would run out of it behind held others.
func (a *admission) refuses(now, left time.Duration, held int) bool {
	w := &a.last
	if held < alwaysAdmitted || w.jobs == 0 || a.baseStay > left/2 || float64(held) < 0.8*a.rate*float64(left) {
		return false
	}
	// In a line, all stay about equally long. With uneven handlers, some are still quick.
	line := w.shortest > max(2*a.baseStay, w.longest/2, min(left/10, 100*time.Millisecond))
	failing := w.expired > w.jobs/10
	if line || failing || a.refusedAt != 0 && now-a.refusedAt < keepRefusing {
		a.refusedAt = now
		return true
	}
	return false
}
