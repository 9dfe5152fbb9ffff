package pull

import (
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
)

// settledFor is the least time that a settled message is remembered. A server
// writes a consumer's acknowledgements to disk ten times a second, after it has
// confirmed them, so waiting for its confirmation would prevent no duplicate.
const settledFor = 250 * time.Millisecond

// maxSettled shortens that time for a very fast handler, to bound the memory.
const maxSettled = 8192

// stamp identifies a stored message. A server that has lost messages gives their sequences to others.
type stamp struct {
	position uint64
	stored   int64
}

func (m *Message) stamp() stamp { return stamp{m.Position, m.Time.UnixNano()} }

// settled remembers the latest acknowledgements, so that a message that an
// outage brings back to this process does not run again.
type settled struct {
	recent, older []stamp
	turned        time.Time

	// Only after an outage: at other times, a message comes again because someone wants it to.
	doubted map[stamp]struct{}
	until   time.Time
}

func (s *settled) add(m *Message) {
	if m.outage && s.doubted != nil { // the server may not know that it has delivered it
		s.doubted[m.stamp()] = struct{}{}
	} else if s.recent = append(s.recent, m.stamp()); len(s.recent) == maxSettled {
		s.turn(time.Now())
	}
}

func (s *settled) turn(now time.Time) { s.recent, s.older, s.turned = s.older[:0], s.recent, now }

func (s *settled) has(m *Message) bool {
	_, found := s.doubted[m.stamp()]
	return found
}

// age runs several times a second.
func (s *settled) age(now time.Time, outage bool, ackWait time.Duration) {
	switch {
	case outage:
		if s.doubted == nil {
			s.doubted = map[stamp]struct{}{}
		}
		for _, st := range slices.Concat(s.older, s.recent) {
			s.doubted[st] = struct{}{}
		}
		s.recent, s.older, s.until = nil, nil, now.Add(ackWait+fault.RequestTime)
	case len(s.recent) > 0 && now.Sub(s.turned) >= settledFor: // a dead link looks idle for a while
		s.turn(now)
	}
	if now.After(s.until) {
		s.doubted = nil
	}
}
