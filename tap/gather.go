package tap

import (
	"cmp"
	"slices"
	"time"

	protocol "github.com/patchbay-go/patchbay/internal/tap"
)

const (
	// A call is shown once its views have had shortWait to gather, or longWait if one is known to be missing.
	shortWait = 250 * time.Millisecond
	longWait  = time.Second
	// remember is how long a late view is recognised as that of a call that has been shown.
	remember = 10 * time.Second
	// maxWaiting bounds the calls, and the edges, that wait for a reader.
	maxWaiting = 1 << 16
)

// gatherer adds up the hosts' reports, and makes one call of its views.
type gatherer struct {
	filter        Filter
	waiting       map[string]*views // by ID
	shown         map[string]time.Duration
	edges         map[edgeKey]*Edge
	skipped, lost int64
}

type edgeKey struct {
	caller, callerRoute, service, route, kind string
	publish                                   bool
}

// views is what has been reported of one call.
type views struct {
	since                 time.Duration
	sent, relayed, served *Call
	sender, server        string // the hosts' IDs
	counted, last         bool
}

func newGatherer(f Filter) gatherer {
	return gatherer{filter: f, waiting: map[string]*views{}, shown: map[string]time.Duration{}, edges: map[edgeKey]*Edge{}}
}

func (g *gatherer) add(r *protocol.Report, now time.Duration) {
	g.skipped, g.lost = g.skipped+r.Skipped, g.lost+r.Lost
	for _, e := range r.Edges {
		key := edgeKey{e.Caller, e.CallerRoute, e.Service, e.Route, e.Kind, e.Publish}
		if sum := g.edges[key]; sum != nil {
			sum.Add(e)
		} else if len(g.edges) < maxWaiting {
			g.edges[key] = &e
		} else {
			g.lost++
		}
	}
	for _, v := range r.Views {
		g.addView(&v, r.Host, now)
	}
}

func (g *gatherer) addView(v *protocol.View, host string, now time.Duration) {
	if _, late := g.shown[v.ID]; late {
		return
	}
	call := g.waiting[v.ID]
	if call == nil {
		if len(g.waiting) >= maxWaiting {
			if v.Counted {
				g.skipped++
			}
			return
		}
		call = &views{since: now}
		g.waiting[v.ID] = call
	}
	call.counted, call.last = call.counted || v.Counted, call.last || v.Last
	switch v.Side {
	case protocol.Sent:
		call.sent, call.sender = &v.Call, host
	case protocol.Relayed:
		call.relayed = &v.Call
	default:
		call.served, call.server = &v.Call, host
	}
}

// take returns the figures so far, and the calls that have waited long enough.
func (g *gatherer) take(now time.Duration) Update {
	u := Update{Skipped: g.skipped, Lost: g.lost}
	for _, e := range g.edges {
		u.Edges = append(u.Edges, *e)
	}
	g.skipped, g.lost = 0, 0
	clear(g.edges)
	for id, at := range g.shown {
		if now > at+remember {
			delete(g.shown, id)
		}
	}
	for id, v := range g.waiting {
		if now < v.since+shortWait || now < v.since+longWait && (!v.counted || !v.last) {
			continue
		}
		delete(g.waiting, id)
		// A call that was counted without a view is among the skipped ones.
		if call := v.merge(); v.counted || call.Whole && g.fits(&call) {
			u.Calls, g.shown[id] = append(u.Calls, call), now
		}
	}
	slices.SortFunc(u.Calls, func(a, b Call) int { return a.Start.Compare(b.Start) })
	return u
}

// fits checks a view that a host sent in case the caller's should fit.
func (g *gatherer) fits(c *Call) bool {
	f := g.filter
	return c.Took >= f.Slower && (c.Error != nil || !f.Errors) && (f.Service == "" || f.Service == c.Caller || f.Service == c.Service)
}

// merge takes the time and the outcome from the view nearest to the caller, and the rest from the one nearest to the route.
func (v *views) merge() Call {
	call := *cmp.Or(v.sent, v.relayed, v.served)
	if r := v.relayed; r != nil {
		if call.Via = r.Via; !call.Publish {
			call.Route, call.Service = r.Route, r.Service
		}
	}
	if s := v.served; s != nil {
		call.Service, call.Instance, call.Handler = s.Service, s.Instance, s.Handler
		call.Request, call.Reply, call.Cut = s.Request, s.Reply, s.Cut
		if call.Local = s.Local || v.sender == v.server && v.relayed == nil; s.Route != "topic:"+s.Topic || s.Error == nil || s.Error.Origin != "" {
			call.Route = s.Route // a host that has no route for the call knows less than its caller
		}
		if call.Error != nil && s.Error != nil && s.Error.Name == call.Error.Name {
			call.Error.Message = cmp.Or(s.Error.Message, call.Error.Message)
		}
	}
	return call
}
