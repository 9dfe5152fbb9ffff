package table

import (
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
)

const (
	// A replica is set aside once so many calls have timed out with no answer in between.
	missesToSetAside = 2
	// Its time aside doubles between these, whenever a trial call times out too.
	minAside, maxAside = time.Second, 8 * time.Second
	// fullAside is the time for one that has refused a call for lack of room. It would else look idle.
	fullAside = 100 * time.Millisecond
)

// load is what this host's own calls have shown of a replica.
type load struct {
	inFlight, misses  atomic.Int32
	aside, asideUntil atomic.Int64 // aside is 0 while it answers
}

// Ticket is what was known of a replica when a call to it began.
type Ticket struct{ aside time.Duration }

// Begin counts a call to the replica, until End.
func (l *load) Begin() Ticket {
	l.inFlight.Add(1)
	return Ticket{time.Duration(l.aside.Load())}
}

// End records how the call ended.
func (l *load) End(began Ticket, err *driver.Error) {
	switch l.inFlight.Add(-1); {
	case err.Same(driver.ErrCanceled):
	case err.Same(driver.ErrOverloaded):
		l.setAside(fullAside)
	case !err.Same(driver.ErrDeadlineExceeded):
		if l.misses.Load() != 0 || l.aside.Load() != 0 {
			l.misses.Store(0)
			l.aside.Store(0)
		}
	case l.misses.Add(1) >= missesToSetAside:
		l.setAside(min(max(2*began.aside, minAside), maxAside))
	}
}

// setAside never shortens the time, since calls that began together end one by one.
func (l *load) setAside(d time.Duration) {
	if int64(d) >= l.aside.Load() {
		l.asideUntil.Store(int64(clock.Now() + d))
		l.aside.Store(int64(d))
	}
}

// claimTrial lets one call through to a replica whose time aside is over.
func (l *load) claimTrial() bool {
	now, until := int64(clock.Now()), l.asideUntil.Load()
	return now >= until && l.asideUntil.CompareAndSwap(until, now+l.aside.Load())
}
