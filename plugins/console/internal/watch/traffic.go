package watch

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/tap"
)

// Nodes of the map that are not services. No service's name has a space.
const (
	outside     = "outside clients"
	commandLine = "command line"
	stored      = "stored messages"
	nobody      = "no route"
)

const (
	durable = "durable"
	// storedPrefix starts the topic of a stored message.
	storedPrefix = "natss."
	// JobPrefix starts the subject of a job of the plugin cron, which goes on with its service and its name.
	JobPrefix = "cron."
	// keptCalls is how many of the latest calls can be listed.
	keptCalls = 10_000
	// edgeAge is how long an edge without calls stays on the map.
	edgeAge = 10 * time.Minute
)

// Edge is the calls from one node of the map to another.
type Edge struct {
	Rates
	From string        `json:"from"`
	To   string        `json:"to"`
	P99  time.Duration `json:"p99"`
}

// flow is one caller's calls of one route.
type flow struct {
	caller, callerRoute, service, route, kind string
	publish                                   bool
}

// ends names the flow's nodes on the map of services.
func (f flow) ends() (from, to string) {
	switch from, to = cmp.Or(f.caller, outside), cmp.Or(f.service, nobody); {
	case f.kind == durable && f.publish:
		to = stored
	case f.kind == durable:
		from = stored
	}
	if strings.HasPrefix(from, clientPrefix) {
		from = commandLine
	}
	return from, to
}

// period is the traffic between two surveys.
type period struct {
	start         time.Time
	flows         map[flow]*tap.Edge
	skipped, lost int64
}

// traffic collects what the tap reports.
type traffic struct {
	host *core.Host

	mu       sync.Mutex
	periods  []*period // the last one is being filled
	lastSeen map[flow]time.Time
	calls    []tap.Call
	problem  string
}

func newTraffic(host *core.Host) *traffic {
	return &traffic{host: host, lastSeen: map[flow]time.Time{}}
}

func newPeriod() *period { return &period{start: time.Now(), flows: map[flow]*tap.Edge{}} }

func (t *traffic) restart() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.periods, t.calls = []*period{newPeriod()}, nil
}

// follow returns when ctx has ended.
func (t *traffic) follow(ctx context.Context) {
	for {
		err := t.read(ctx)
		if ctx.Err() != nil {
			return
		}
		t.mu.Lock()
		t.problem = "Calls cannot be followed: " + err.Error()
		t.mu.Unlock()
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
	}
}

func (t *traffic) read(ctx context.Context) error {
	opening, cancel := context.WithTimeout(ctx, t.host.Config().Timeout)
	defer cancel()
	session, err := tap.Open(opening, t.host, tap.Filter{})
	if err != nil {
		return err
	}
	defer session.Close()
	for {
		update, err := session.Next(ctx)
		if err != nil {
			return err
		}
		t.take(update, session.Hosts())
	}
}

func (t *traffic) take(update tap.Update, hosts []tap.Host) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.problem = ""
	if i := slices.IndexFunc(hosts, func(h tap.Host) bool { return h.Busy }); i >= 0 {
		t.problem = fmt.Sprintf("An instance of %s serves too many taps, so its calls are missing.", hosts[i].Service)
	}
	p := t.periods[len(t.periods)-1]
	p.skipped, p.lost = p.skipped+update.Skipped, p.lost+update.Lost
	for _, e := range update.Edges {
		if e.Publish && e.Kind != durable {
			continue // each delivery has an edge of its own
		}
		if strings.HasPrefix(e.Route, "topic:"+storedPrefix+JobPrefix) {
			continue // a job's timer is not a call between services
		}
		f := flow{e.Caller, e.CallerRoute, e.Service, e.Route, e.Kind, e.Publish}
		if p.flows[f] == nil {
			p.flows[f] = &tap.Edge{Latency: tap.Histogram{}}
		}
		p.flows[f].Add(e)
		t.lastSeen[f] = p.start
	}
	t.calls = append(t.calls, update.Calls...)
	t.calls = t.calls[max(len(t.calls)-keptCalls, 0):]
}

// describe ends a period, and adds the edges to a survey.
func (t *traffic) describe(s *System) {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.lastSeen, func(_ flow, at time.Time) bool { return time.Since(at) > edgeAge })
	seconds := max(time.Since(t.periods[0].start), time.Second).Seconds()
	byService, byTopic := graph{}, graph{}
	for f := range t.lastSeen {
		sum := tap.Edge{Latency: tap.Histogram{}}
		for _, p := range t.periods {
			if e := p.flows[f]; e != nil {
				sum.Add(*e)
			}
		}
		rates := Rates{float64(sum.Calls) / seconds, float64(sum.Errors) / seconds}
		from, to := f.ends()
		byService.add(from, to, rates, sum)
		if to == f.service && f.kind != durable {
			to = topicOf(f.route)
		}
		if topic := topicOf(f.callerRoute); topic != "" && from != stored && !strings.HasPrefix(topic, storedPrefix) {
			byTopic.add(topic, to, rates, sum)
		} else if sum.Calls > 0 { // not kept when idle: a handler that began before the tap also names no route
			byTopic.add(from, to, rates, sum)
		}
		// Discovery does not count these, since their routes are local.
		if i := slices.IndexFunc(s.Services, func(s Service) bool { return from == stored && s.Name == f.service }); i >= 0 {
			s.Services[i].add(rates)
		}
	}
	s.Edges, s.TopicEdges = byService.edges(), byTopic.edges()
	if t.problem != "" {
		s.Warnings = append(s.Warnings, t.problem)
	}
	if slices.ContainsFunc(t.periods, func(p *period) bool { return p.lost > 0 }) {
		s.Warnings = append(s.Warnings, "Some reports of calls did not arrive, so the figures on the edges are too low.")
	}
	t.periods = append(t.periods[max(len(t.periods)+1-window, 0):], newPeriod())
}

// graph adds up flows that have the same ends.
type graph map[[2]string]*graphEdge

type graphEdge struct {
	Rates
	sum tap.Edge
}

func (g graph) add(from, to string, rates Rates, sum tap.Edge) {
	ends := [2]string{from, to}
	if g[ends] == nil {
		g[ends] = &graphEdge{sum: tap.Edge{Latency: tap.Histogram{}}}
	}
	g[ends].add(rates)
	g[ends].sum.Add(sum)
}

func (g graph) edges() []Edge {
	list := make([]Edge, 0, len(g))
	for ends, e := range g {
		list = append(list, Edge{e.Rates, ends[0], ends[1], e.sum.Latency.Quantile(0.99)})
	}
	slices.SortFunc(list, func(a, b Edge) int { return cmp.Or(cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To)) })
	return list
}
