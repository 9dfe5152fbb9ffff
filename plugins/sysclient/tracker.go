package sysclient

import (
	"maps"
	"slices"
	"time"
)

// forgetAfter is how long a server that has gone counts as recovered, not new, when it returns.
const forgetAfter = 24 * time.Hour

// tracker turns what servers say into changes.
type tracker struct {
	emit    func(Event)
	servers map[string]*tracked  // by ID, which changes when a server restarts
	gone    map[string]time.Time // by name
	ended   map[string]time.Time // IDs that announced their end, which a slower answer must not revive
	settled bool                 // the first poll is over
}

type tracked struct {
	info                           ServerInfo
	unhealthy, returning, lameDuck bool
	behind                         map[asset]bool
	leafs                          map[leafLink]bool // nil until first listed
}

type asset struct{ account, stream, consumer string }

type leafLink struct {
	id            uint64
	name, account string
	spoke         bool
}

func (t *tracker) report(s ServerInfo, e Event) {
	e.Time, e.Server, e.ServerID, e.Cluster = time.Now().UTC(), s.Name, s.ID, s.Cluster
	t.emit(e)
}

// meet returns a server's state, or nil if it has shut down.
func (t *tracker) meet(info ServerInfo) *tracked {
	if _, ended := t.ended[info.ID]; ended || t.servers[info.ID] != nil {
		return t.servers[info.ID]
	}
	s := &tracked{info: info, behind: map[asset]bool{}}
	t.servers[info.ID] = s
	if _, s.returning = t.gone[info.Name]; t.settled {
		s.leafs = map[leafLink]bool{}
	}
	if delete(t.gone, info.Name); t.settled && !s.returning {
		t.report(info, Event{Kind: ServerJoined})
	}
	return s
}

func (t *tracker) lose(id, reason string) {
	s := t.servers[id]
	if s == nil {
		return
	}
	t.report(s.info, Event{Kind: ServerGone, Reason: reason})
	t.setLeafs(s, nil)
	delete(t.servers, id)
	for _, times := range []map[string]time.Time{t.gone, t.ended} {
		maps.DeleteFunc(times, func(_ string, at time.Time) bool { return time.Since(at) > forgetAfter })
	}
	t.gone[s.info.Name] = time.Now()
}

func (t *tracker) shutdown(info ServerInfo) {
	t.lose(info.ID, "shut down")
	t.ended[info.ID] = time.Now()
}

func (t *tracker) lameDuck(info ServerInfo) {
	if s := t.meet(info); s != nil && !s.lameDuck {
		s.lameDuck = true
		t.report(info, Event{Kind: ServerLameDuck})
	}
}

func (t *tracker) setHealth(s *tracked, h Health) {
	switch {
	case !h.OK() && !s.unhealthy && !s.lameDuck: // a lame duck has closed its port, and says so
		s.unhealthy = true
		t.report(s.info, Event{Kind: ServerUnhealthy, Reason: h.Reason()})
	case h.OK() && (s.unhealthy || s.returning):
		s.unhealthy, s.returning = false, false
		t.report(s.info, Event{Kind: ServerRecovered})
	}
	failing := map[asset]bool{}
	for _, p := range h.Errors {
		a := asset{p.Account, p.Stream, p.Consumer}
		if failing[a] = true; a.stream != "" && !s.behind[a] {
			s.behind[a] = true
			t.report(s.info, a.event(StreamNotCurrent, ConsumerNotCurrent, p.Error))
		}
	}
	for a := range s.behind {
		// A server stops checking at a failure, so one further up hides those below it.
		if !failing[a] && !failing[asset{a.account, a.stream, ""}] && !failing[asset{account: a.account}] && !failing[asset{}] {
			delete(s.behind, a)
			t.report(s.info, a.event(StreamCurrent, ConsumerCurrent, ""))
		}
	}
}

func (a asset) event(kind, ifConsumer Kind, reason string) Event {
	if a.consumer != "" {
		kind = ifConsumer
	}
	return Event{Kind: kind, Account: a.account, Stream: a.stream, Consumer: a.consumer, Reason: reason}
}

func (t *tracker) setLeafs(s *tracked, leafs []Leaf) {
	was := s.leafs
	s.leafs = make(map[leafLink]bool, len(leafs))
	for _, l := range leafs {
		s.leafs[leafLink{l.ID, l.Name, l.Account, l.IsSpoke}] = true
	}
	if was == nil {
		return
	}
	report := func(kind Kind, these, except map[leafLink]bool) {
		for l := range these {
			if !except[l] {
				t.report(s.info, Event{Kind: kind, Leaf: l.name, Account: l.account, Spoke: l.spoke})
			}
		}
	}
	report(LeafLost, was, s.leafs)
	report(LeafConnected, s.leafs, was)
}

func (t *tracker) ids() []string { return slices.Sorted(maps.Keys(t.servers)) }
