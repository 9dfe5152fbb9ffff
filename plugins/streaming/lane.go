package streaming

import "time"

// A server that syncs each write syncs an atomic batch only a few times in all,
// but on any other a batch is far slower than its messages sent singly. A client
// cannot ask which it has, so each lane times the answers that it gets.
const (
	crowd      = 8                     // unanswered writes from which the server sets the pace
	minSample  = 64                    // answers to one measurement
	slowPace   = 40 * time.Microsecond // for each answer, from which batches are worth a try
	maxStrikes = 3                     // batches in a row that gain nothing
)

// lane decides how the writes to one stream travel.
type lane struct {
	flying int // single writes without an answer

	// The running measurement. Answers come in bursts, so it is a mean over a whole crowd.
	mark          time.Time
	busy          time.Duration
	answers, peak int

	pace       time.Duration // the last one
	slow, shun verdict
	strikes    int

	wake   chan struct{} // set while batches are being sent
	queue  []*write
	wanted int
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

func (l *lane) takeOff() {
	if l.flying == 0 {
		l.mark = time.Now()
	}
	l.flying++
	l.peak = max(l.peak, l.flying)
}

// measure takes note of an answer to a single write.
func (l *lane) measure(now time.Time) {
	l.busy, l.mark = l.busy+now.Sub(l.mark), now
	if l.answers++; l.answers < max(minSample, l.peak) {
		return
	}
	pace, crowded := l.busy/time.Duration(l.answers), l.peak >= crowd
	l.busy, l.answers, l.peak = 0, 0, l.flying
	if !crowded || l.slow.holds() || l.shun.holds() {
		return
	}
	// It takes two in a row, since a pause of either process spoils one.
	if pace < slowPace {
		l.slow = verdict{}
	} else if l.pace >= slowPace {
		l.slow.confirm(now)
	}
	l.pace = pace
}

// judge takes note of a batch.
func (l *lane) judge(size int, took time.Duration, stored bool) {
	if stored && took < time.Duration(size)*l.pace {
		l.strikes, l.shun = 0, verdict{}
	} else if l.strikes++; l.strikes == maxStrikes {
		l.strikes, l.slow, l.pace = 0, verdict{}, 0
		l.shun.confirm(time.Now())
	}
}
