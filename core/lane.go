package core

import (
	"sync"
	"time"
)

// callWeight is counted against a lane's bytes for each call, besides its bytes on the wire.
const callWeight = 256

// lane queues a route's calls and runs them within its limits.
//
// A worker that takes a call and sees more waiting wakes one other first. So
// quick calls are drained by one or two goroutines, and a slow call holds up nobody.
type lane struct {
	host   *Host
	limits Limits
	serve  func(c *call, start time.Duration) (end time.Duration)

	mu          sync.Mutex
	head, tail  *call
	held, bytes int // of queued and running calls
	workers     int
	waking      bool
	closed      bool
	draining    bool       // it takes all that a subscription still has
	space       *sync.Cond // made by the first to wait for room
}

type admission uint8

const (
	admitted admission = iota
	laneFull
	laneClosed
)

// admit queues c. With wait, a full lane blocks instead of refusing.
func (l *lane) admit(c *call, wait bool) admission {
	var dead *call
	l.mu.Lock()
	// Behind stuck handlers, nothing else would clear the expired.
	for !l.fits(c) && l.head != nil && l.head.req.deadline != 0 && l.head.req.deadline <= now() {
		expired := l.pop()
		l.discharge(expired)
		expired.next, dead = dead, expired
	}
	for wait && !l.fits(c) && !l.closed {
		if l.space == nil {
			l.space = sync.NewCond(&l.mu)
		}
		l.space.Wait()
	}
	outcome, wake := laneFull, false
	if l.closed {
		outcome = laneClosed
	} else if l.fits(c) {
		l.push(c)
		outcome, wake = admitted, l.claimWorker()
	}
	l.mu.Unlock()
	if wake {
		l.host.workers.start(l)
	}
	l.dismiss(dead)
	return outcome
}

func (l *lane) fits(c *call) bool {
	// Nobody is told of a refused event, so those may use all of the bytes.
	counted := c.req.Kind != KindEvent || c.req.Route != nil && c.req.Route.listener && !c.req.InProcess
	return l.held == 0 || l.draining || l.bytes+int(c.size) <= int(l.limits.Bytes) &&
		(!counted || l.held < l.limits.calls())
}

func (l *lane) push(c *call) {
	if l.head == nil {
		l.head = c
	} else {
		l.tail.next = c
	}
	l.tail = c
	l.held++
	l.bytes += int(c.size)
	l.host.active[c.class].Add(1)
}

func (l *lane) pop() *call {
	c := l.head
	if c != nil {
		if l.head, c.next = c.next, nil; l.head == nil {
			l.tail = nil
		}
	}
	return c
}

func (l *lane) discharge(c *call) {
	l.held--
	l.bytes -= int(c.size)
	if l.space != nil && l.held <= l.limits.calls()/2 {
		l.space.Broadcast()
	}
}

// dismiss answers a list of calls that will not run.
func (l *lane) dismiss(c *call) {
	for ; c != nil; c = c.next {
		l.serve(c, now())
		l.host.active[c.class].Add(-1)
	}
}

func (l *lane) claimWorker() bool {
	if l.head == nil || l.waking || l.workers >= l.limits.Concurrency {
		return false
	}
	l.waking = true
	l.workers++
	return true
}

// work runs calls until none is waiting.
func (l *lane) work() {
	var c *call
	defer func() {
		if c != nil { // its handler called runtime.Goexit
			l.take(c, true)
		}
	}()
	for at := time.Duration(0); ; {
		last := c
		if c = l.take(last, false); last != nil {
			last.release()
		}
		if c == nil {
			return
		}
		if at == 0 {
			at = now()
		}
		at = l.serve(c, at)
	}
}

// take settles the worker's last call and returns its next one.
func (l *lane) take(last *call, leaving bool) (c *call) {
	l.mu.Lock()
	if last == nil {
		l.waking = false
	} else {
		l.discharge(last)
		l.host.active[last.class].Add(-1)
	}
	if !leaving {
		c = l.pop()
	}
	if c == nil {
		l.workers--
	}
	wake := l.claimWorker()
	l.mu.Unlock()
	if wake {
		l.host.workers.start(l)
	}
	return c
}

// drain stops a listener's lane from holding up its subscription, whose end a handler may be waiting for.
func (l *lane) drain() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.draining = true; l.space != nil {
		l.space.Broadcast()
	}
}

// close admits no more calls. With abandon, it also answers those that wait.
func (l *lane) close(abandon bool) {
	var waiting *call
	l.mu.Lock()
	l.closed = true
	if abandon {
		waiting, l.head, l.tail = l.head, nil, nil
	}
	for c := waiting; c != nil; c = c.next {
		l.discharge(c)
	}
	if l.space != nil {
		l.space.Broadcast()
	}
	l.mu.Unlock()
	l.dismiss(waiting)
}

func (l *lane) load() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held
}
