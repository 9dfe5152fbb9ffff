package tap

import (
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// markRoom is what a message must have to spare to get a mark: for that, and for the pattern that a relay adds.
const markRoom = 1 << 10

// Parent is the call whose handler makes another.
type Parent struct {
	Mark, Route string
	Kind        driver.Kind
}

// Outgoing is a call that this host sends or relays.
type Outgoing struct {
	// Route and Service are where the routing table says that it will go, or "".
	Route, Service string
	// Cmd is the cmd of the act's pattern.
	Cmd string
	// Local is set if the host has the route, and Foreign if the call leaves by a way that carries no mark.
	Local, Foreign bool
	Parent         Parent
	// MaxSize is the most that the message can hold.
	MaxSize int
}

// Span is an outgoing call that is being watched. It keeps nothing of the
// message that a handler can change, since a local one may outlast the call.
type Span struct {
	Outgoing
	server       *Server
	side         Side
	mark         mark
	kind         driver.Kind
	topic, trace string
	start        time.Duration
	counts       bool // this host has undertaken to count it
	open         bool // no host has so far
}

// Covers reports whether some tap watches a topic.
func (s *Server) Covers(topic string) bool {
	for _, session := range s.active() {
		if session.covers(topic) {
			return true
		}
	}
	return false
}

// sample decides whether the tree of calls that starts now is kept.
func (s *Server) sample(topic string, now time.Duration) (flags byte) {
	for _, session := range s.active() {
		if session.covers(topic) && session.trees.take(now) {
			flags = sampled
		}
	}
	return flags
}

// Arrive marks a received message that has no good mark.
func (s *Server) Arrive(m *driver.Message) {
	if !mark(m.Mark).wellFormed() {
		m.Mark = string(newMark(s.sample(m.Topic, clock.Now()), "", ""))
	}
}

// Send marks a message that this host has made, and starts its span.
func (s *Server) Send(span *Span, m *driver.Message) {
	s.begin(span, m, Sent)
	var flags byte
	var root string
	if parent := mark(span.Parent.Mark); parent.usable() {
		flags, root = parent[0]&sampled, parent.root()
	} else {
		flags = s.sample(m.Topic, span.start)
	}
	// An event's deliveries are calls of their own, which their hosts count.
	if m.Kind.Has(driver.OneWay) {
		span.counts = true
	} else if span.counts {
		flags |= counted
	}
	span.mark = newMark(flags, root, s.Self.Service)
	span.attach(m)
}

// Relay starts the span of a message that this host passes on.
func (s *Server) Relay(span *Span, m *driver.Message) {
	s.Arrive(m)
	s.begin(span, m, Relayed)
	if span.mark = mark(m.Mark); span.mark.has(counted) || m.Kind == driver.Event {
		span.counts, span.open = false, m.Kind == driver.Event
	} else if span.counts {
		span.mark = span.mark.with(counted)
	}
	m.Mark = ""
	span.attach(m)
}

func (s *Server) begin(span *Span, m *driver.Message, side Side) {
	span.server, span.side, span.kind, span.topic, span.trace, span.start = s, side, m.Kind, m.Topic, traceOf(m.Header), clock.Now()
	span.open = true
	span.counts = (span.Route != "" || span.Foreign) && !s.out.isDenied(m.Topic)
}

// attach puts the mark on the message, unless that could make it too large.
func (span *Span) attach(m *driver.Message) {
	if wire.Size(m)+markRoom <= span.MaxSize {
		m.Mark = string(span.mark)
	} else if !span.Local && !span.Foreign && !span.kind.Has(driver.OneWay) {
		span.counts = false // its server will take it for a stranger's
	}
}

// End shows the taps how the call ended.
func (span *Span) End(err *driver.Error) {
	own := err != nil && len(err.Hops) == 0 && err.Unwrap() != nil // one that came in a reply wraps nothing
	c := seen{
		edge: edge{topic: span.topic, route: span.Route, caller: span.mark.caller(), callerRoute: span.Parent.Route, service: span.Service, kind: span.kind, cmd: span.Cmd},
		side: span.side, mark: span.mark, parent: span.Parent, trace: span.trace, local: span.Local, err: err, end: clock.Now(),
		counted: span.counts || span.open && own,
	}
	c.took, c.publish = c.end-span.start, span.side == Sent && span.kind.Has(driver.OneWay)
	c.last = c.publish || span.Foreign || own && err.NotRun
	span.server.show(&c, nil)
}

// served is the host's driver.Tap.
func (s *Server) served(call driver.Call) {
	m := &call.Message
	if !call.Served || !mark(m.Mark).usable() { // it began before the tap did
		return
	}
	c := seen{
		edge: edge{topic: m.Topic, route: call.Pattern, caller: mark(m.Mark).caller(), service: s.Self.Service, kind: m.Kind},
		side: Served, mark: mark(m.Mark), local: m.Reach.Has(driver.LocalRoutes), err: call.Reply.Err, end: clock.Now(), took: call.Took,
		counted: !mark(m.Mark).has(counted), last: true,
	}
	s.show(&c, &call)
}

// show gives the taps a call. The serving side also has the call itself, which is
// passed beside c so that it stays off the heap.
func (s *Server) show(c *seen, served *driver.Call) {
	for _, session := range s.active() {
		if session.covers(c.topic) {
			session.add(c, served)
		}
	}
}

// traceOf returns the trace ID in a W3C traceparent, or "".
func traceOf(header nats.Header) string {
	parent := header.Get("traceparent")
	if parent == "" {
		parent = header.Get("Traceparent")
	}
	if len(parent) < 55 || strings.Trim(parent[3:35], "0123456789abcdef") != "" {
		return ""
	}
	return parent[3:35]
}
