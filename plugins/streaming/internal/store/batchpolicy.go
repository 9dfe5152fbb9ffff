package store

import "time"

// A server that syncs each write syncs an atomic batch only a few times in all,
// but on any other a batch is far slower than its messages sent singly. A client
// cannot ask which it has, so each stream's policy times the answers that it gets.
const (
	crowd     = 8                     // unanswered writes from which the server sets the pace
	minSample = 64                    // answers to one measurement
	slowPace  = 40 * time.Microsecond // for each answer, from which batches are worth a try
	maxMisses = 3                     // batches in a row that gain nothing
)

// batchPolicy decides how the writes to one stream travel.
type batchPolicy struct {
	unanswered int // single writes without an answer

	// The running measurement. Answers come in bursts, so it is a mean over a whole crowd.
	mark          time.Time
	busy          time.Duration
	answers, peak int

	pace               time.Duration // the last one
	slow, unprofitable verdict
	misses             int

	wake    chan struct{} // set while batches are being sent
	queue   []*write
	wanted  int
	checked time.Time // when the stream was last seen to allow them
}

// verdict lasts twice as long each time that it is confirmed.
type verdict struct {
	span  time.Duration
	until time.Time
}

func (v *verdict) confirm(now time.Time) {
	v.span = min(max(2*v.span, time.Second), time.Minute)
	v.until = now.Add(v.span)
}

func (v *verdict) holds() bool { return v.span != 0 && time.Now().Before(v.until) }

func (p *batchPolicy) markSent() {
	if p.unanswered == 0 {
		p.mark = time.Now()
	}
	p.unanswered++
	p.peak = max(p.peak, p.unanswered)
}

// measure takes note of an answer to a single write.
func (p *batchPolicy) measure(now time.Time) {
	p.busy, p.mark = p.busy+now.Sub(p.mark), now
	if p.answers++; p.answers < max(minSample, p.peak) {
		return
	}
	pace, crowded := p.busy/time.Duration(p.answers), p.peak >= crowd
	p.busy, p.answers, p.peak = 0, 0, p.unanswered
	if !crowded || p.slow.holds() || p.unprofitable.holds() {
		return
	}
	// It takes two in a row, since a pause of either process spoils one.
	if pace < slowPace {
		p.slow = verdict{}
	} else if p.pace >= slowPace {
		p.slow.confirm(now)
	}
	p.pace = pace
}

// judge takes note of a batch.
func (p *batchPolicy) judge(size int, took time.Duration, stored bool) {
	if stored && took < time.Duration(size)*p.pace {
		p.misses, p.unprofitable = 0, verdict{}
	} else if p.misses++; p.misses == maxMisses {
		p.giveUp()
	}
}

// giveUp sends single writes for a while.
func (p *batchPolicy) giveUp() {
	p.misses, p.slow, p.pace = 0, verdict{}, 0
	p.unprofitable.confirm(time.Now())
}

// AssumeSlow makes a subject's known stream count as slow for an hour. It lets tests see batches on any disk.
func (s *Store) AssumeSlow(subject string) {
	p := &s.catalog.get(subject).policy
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	p.pace, p.slow = time.Second, verdict{time.Hour, time.Now().Add(time.Hour)}
}
