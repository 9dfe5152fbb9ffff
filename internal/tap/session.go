package tap

import (
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/tap/traffic"
	"github.com/patchbay-go/patchbay/wildcard"
)

// What one session may take of a host.
const (
	// sampleEvery spaces the sampled calls, after a first burst of sampleBurst.
	sampleEvery = 10 * time.Millisecond
	sampleBurst = 200
	// maxViews and maxEdges bound what waits for the next report.
	maxViews = 1024
	maxEdges = 16384
)

// budget is a token bucket that takes no lock.
type budget struct{ spentUntil atomic.Int64 }

func (b *budget) take(now time.Duration) bool {
	for {
		until := time.Duration(b.spentUntil.Load())
		if until >= now+sampleBurst*sampleEvery {
			return false
		}
		if b.spentUntil.CompareAndSwap(int64(until), int64(max(until, now)+sampleEvery)) {
			return true
		}
	}
}

// session is one client's tap.
type session struct {
	Request
	self    driver.Instance
	pattern *pattern.Pattern
	matcher driver.Matcher[struct{}]
	// readsBody lets the pattern be matched with payloads. Where bodies are
	// not allowed, that would give them away one guess at a time.
	readsBody bool
	bodies    bool
	narrow    bool          // it wants only some of its topic's calls
	expires   time.Duration // guarded by the server's lock

	// trees picks whole trees of calls as they start. Of the other calls, rare picks
	// failures and what a filter looks for, which a sample of all calls would miss.
	trees, rare budget

	mu      sync.Mutex
	tallies map[edge]*tally
	views   []View
	lost    int64
	lostOn  string // a topic to report that on
}

type tally struct {
	traffic.Edge
	fits    bool // the session's pattern fits the route
	skipped int64
}

func newSession(r Request, p *pattern.Pattern, cfg *Config) *session {
	s := &session{Request: r, self: cfg.Self, pattern: p, bodies: r.Bodies && cfg.Bodies, tallies: map[edge]*tally{}}
	_ = s.matcher.Add(p.String(), struct{}{}) // it has been parsed
	s.readsBody = len(p.Fields) > 0 && cfg.Bodies || len(p.Fields) == 1 && p.Fields[0].Key == "cmd"
	s.narrow = len(p.Fields) > 0 || r.Service != "" || r.Errors || r.Slower > 0
	return s
}

func (s *session) covers(topic string) bool {
	filter := s.pattern.Topic
	return filter == ">" || filter == topic || s.pattern.Wild && wildcard.Covers(filter, topic)
}

// fitsRoute matches the session's pattern with a message that has only the fields of the edge's route.
func (s *session) fitsRoute(e *edge) bool {
	if len(s.pattern.Fields) == 0 || e.route == s.pattern.String() {
		return true
	}
	message := map[string]any{}
	if e.cmd != "" {
		message["cmd"] = e.cmd
	}
	_, fields, _ := driver.ParsePattern(e.route) // none if the route is unknown
	for _, f := range fields {
		if f.Value != nil && f.Key != pattern.TopicKey {
			message[f.Key] = f.Value
		}
	}
	body, _ := json.Marshal(message) // only text and valid JSON
	return s.fitsBody(e.topic, body)
}

func (s *session) fitsBody(topic string, body []byte) bool {
	_, fits := s.matcher.Best(topic, body)
	return fits
}

func (s *session) wants(c *seen) bool {
	return (c.err != nil || !s.Errors) && c.took >= s.Slower && (s.Service == "" || s.Service == c.caller || s.Service == c.service)
}

// add counts a call, and keeps a view of it if there is room.
func (s *session) add(c *seen, served *driver.Call) {
	// The caller's time decides, so a quick handler's view may still be needed.
	wanted := s.wants(c) || !c.counted && s.Slower > 0 && c.mark.has(sampled)
	picked := c.mark.has(sampled)
	if !c.counted && (!wanted || !picked && !s.narrow && c.err == nil) {
		return
	}
	fits := s.readsBody && served != nil && s.fitsBody(c.topic, served.Message.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tallies[c.edge]
	if t == nil {
		if len(s.tallies) >= maxEdges {
			s.lost, s.lostOn = s.lost+1, c.topic
			return
		}
		t = &tally{Edge: traffic.Edge{Latency: traffic.Histogram{}}, fits: s.fitsRoute(&c.edge)}
		s.tallies[c.edge] = t
	}
	if !fits && !t.fits {
		return
	}
	if c.counted {
		if t.Calls++; c.err != nil {
			t.Errors++
		}
		t.Latency.Observe(c.took)
	}
	switch {
	case !wanted:
	case len(s.views) < maxViews && (picked || (s.narrow || c.err != nil) && s.rare.take(c.end)):
		s.views = append(s.views, c.view(s.self, served, s.bodies))
	case c.counted:
		t.skipped++
	}
}

// reports takes what has gathered, by topic.
func (s *session) reports() map[string]*Report {
	s.mu.Lock()
	tallies, views, lost, lostOn := s.tallies, s.views, s.lost, s.lostOn
	s.tallies, s.views, s.lost = map[edge]*tally{}, nil, 0
	s.mu.Unlock()

	reports := map[string]*Report{}
	on := func(topic string) *Report {
		if reports[topic] == nil {
			reports[topic] = &Report{Session: s.Session, Host: s.self.ID}
		}
		return reports[topic]
	}
	for e, t := range tallies {
		if t.Calls > 0 {
			t.Caller, t.Service, t.Route, t.Kind, t.Publish = e.caller, e.service, e.routeName(), e.kind.String(), e.publish
			t.CallerRoute = e.callerRoute
			r := on(e.topic)
			r.Edges, r.Skipped = append(r.Edges, t.Edge), r.Skipped+t.skipped
		}
	}
	for _, v := range views {
		maskSecrets(&v.Call)
		on(v.Topic).Views = append(on(v.Topic).Views, v)
	}
	if lost > 0 {
		on(lostOn).Lost = lost
	}
	return reports
}
