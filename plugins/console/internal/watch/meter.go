package watch

import "time"

// window is how many surveys a rate is averaged over.
const window = 5

// Rates are per second, over the last surveys.
type Rates struct {
	Rate      float64 `json:"rate"`
	ErrorRate float64 `json:"errorRate"`
}

func (r *Rates) add(other Rates) {
	r.Rate += other.Rate
	r.ErrorRate += other.ErrorRate
}

// reading is what a route's counters showed at one time.
type reading struct {
	at            time.Time
	calls, errors int64
}

// meter turns a route's counters into rates.
type meter []reading

func (m meter) with(r reading) meter {
	if len(m) > 0 && r.calls < m[len(m)-1].calls { // the route was added anew
		m = nil
	}
	return append(m[max(len(m)-window, 0):], r)
}

func (m meter) rates() Rates {
	if len(m) < 2 {
		return Rates{}
	}
	first, last := m[0], m[len(m)-1]
	seconds := last.at.Sub(first.at).Seconds()
	return Rates{float64(last.calls-first.calls) / seconds, float64(last.errors-first.errors) / seconds}
}
