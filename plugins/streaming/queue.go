package streaming

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core/driver"
)

const (
	// bufferTime is how much work a process takes ahead. Little enough that
	// replicas share slow messages, and enough that fast ones never wait for a pull.
	bufferTime = 50 * time.Millisecond
	maxAhead   = 768
	maxBuffer  = 8 << 20 // bytes
	// keyedAhead lets workers find other keys behind a run of one.
	keyedAhead = 8
)

// queue holds the messages that a process has taken, until a worker is free.
type queue struct {
	slots []atomic.Pointer[Delivery] // what each worker runs

	mu            sync.Mutex
	wake          sync.Cond
	main, replays *feed
	ready         fifo
	behind        map[string]*fifo // for each key that has a message ready or running
	bytes         int
	window        int // messages to have waiting or running
	minWindow     int
	pace          time.Duration // of one message, averaged
}

type fifo struct{ head, tail *Delivery }

func (l *fifo) push(d *Delivery) {
	if l.head == nil {
		l.head = d
	} else {
		l.tail.next = d
	}
	l.tail = d
}

func (l *fifo) pop() *Delivery {
	d := l.head
	if d != nil {
		if l.head, d.next = d.next, nil; l.head == nil {
			l.tail = nil
		}
	}
	return d
}

func (q *queue) initQueue(o Subscription) {
	q.slots, q.wake.L = make([]atomic.Pointer[Delivery], o.Concurrency), &q.mu
	if q.minWindow = o.Concurrency; o.OrderBy != "" {
		q.behind, q.minWindow = map[string]*fifo{}, keyedAhead*o.Concurrency
	}
	q.window = q.minWindow
}

func keyReader(orderBy string) (func(*Delivery) string, error) {
	switch from, name, _ := strings.Cut(orderBy, ":"); {
	case orderBy == "":
		return nil, nil
	case orderBy == "subject":
		return func(d *Delivery) string { return d.Subject }, nil
	case from == "header" && name != "":
		return func(d *Delivery) string { return d.Header.Get(name) }, nil
	case from == "field" && name != "":
		return func(d *Delivery) string { return fieldKey(d.data, name) }, nil
	}
	return nil, errors.New("order_by must be subject, field:NAME or header:NAME")
}

// fieldKey is a top-level field as text. Messages without it share the empty key.
func fieldKey(data []byte, name string) string {
	var fields map[string]json.RawMessage
	var text string
	if codec.Unmarshal(data, &fields) == nil && codec.Unmarshal(fields[name], &text) != nil {
		return string(fields[name])
	}
	return text
}

func (s *Sub) enqueue(d *Delivery) {
	if s.key != nil {
		d.key = s.key(d)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	f := d.feed
	f.owed, f.flowing = max(0, f.owed-1), true
	defer s.pull(f)
	s.heard(f)
	if d.Deliveries > 1 {
		delete(f.retrying, d.position)
	}
	// An outage has outlasted the ack wait, or made the server forget.
	if d.position <= f.highest {
		if held := f.held[d.position]; held != nil && held.stamp() == d.stamp() {
			return
		}
		if f.settled.has(d) {
			d.answer(nil)
			return
		}
	}
	f.highest = max(f.highest, d.position)
	f.held[d.position] = d
	f.busy++
	s.bytes += len(d.data)
	if s.key != nil {
		if line := s.behind[d.key]; line != nil {
			line.push(d)
			return
		}
		s.behind[d.key] = &fifo{}
	}
	s.ready.push(d)
	s.wake.Signal()
}

// take ends a worker's turn at done, if there is one, and waits for its next message.
func (s *Sub) take(done *Delivery) *Delivery {
	s.mu.Lock()
	defer s.mu.Unlock()
	if done != nil {
		s.finish(done)
	}
	for s.intake.Err() == nil {
		if d := s.ready.pop(); d != nil {
			return d
		}
		s.wake.Wait()
	}
	return nil
}

func (s *Sub) finish(d *Delivery) {
	d.feed.busy--
	s.bytes -= len(d.data)
	if s.key != nil {
		if next := s.behind[d.key].pop(); next != nil {
			s.ready.push(next)
		} else {
			delete(s.behind, d.key)
		}
	}
	// The window starts small and at most doubles with each round of messages.
	s.pace += (d.took - s.pace) / 8
	ahead := int(min(int64(len(s.slots))*int64(bufferTime/max(s.pace, time.Microsecond)), maxAhead))
	if d.took < bufferTime {
		s.window++
	}
	s.window = min(s.window, s.minWindow+ahead)
	s.pull(d.feed)
}

// work runs a worker. D is the message that its slot had last, if any.
func (s *Sub) work(slot *atomic.Pointer[Delivery], d *Delivery) {
	for {
		if d = s.take(d); d == nil {
			slot.Store(nil)
			s.workers.Done()
			return
		}
		if slot.Store(d); !s.process(d) {
			return // another goroutine has taken over the slot
		}
	}
}

func (s *Sub) running() (n int) {
	for i := range s.slots {
		if d := s.slots[i].Load(); d != nil && d.deadline.Load() > 0 {
			n++
		}
	}
	return n
}

// takeOverStuck fails each attempt whose handler has ignored its deadline, and
// replaces its worker, since a goroutine cannot be ended.
func (s *Sub) takeOverStuck() {
	late := int64(driver.Now() - min(s.opts.HandlerTimeout, time.Second))
	for i := range s.slots {
		slot := &s.slots[i]
		d := slot.Load()
		if d == nil {
			continue
		}
		if deadline := d.deadline.Load(); deadline > 0 && deadline < late && d.deadline.CompareAndSwap(deadline, takenOver) {
			err := fmt.Errorf("the handler of sequence %d still runs after its limit of %s", d.Sequence, s.opts.HandlerTimeout)
			s.troubles.report(troubleStuck, err)
			go func() {
				s.conclude(d, err)
				s.work(slot, d)
			}()
		}
	}
}

// letGo stops keeping a message alive.
func (s *Sub) letGo(d *Delivery, retry bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := d.feed
	if d.expiry != nil {
		d.expiry.Stop()
	}
	if f.held[d.position] == d {
		delete(f.held, d.position)
	}
	switch {
	case !retry:
		f.settled.add(d)
	case d.dropped:
		s.reportDropped(d.Sequence)
	default:
		if len(f.retrying) > 2*s.opts.MaxInFlight { // other members have taken those
			clear(f.retrying)
		}
		f.retrying[d.position] = d.Attempt
	}
}
