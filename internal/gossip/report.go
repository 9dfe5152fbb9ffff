package gossip

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/wildcard"
)

// What a report says.
const (
	opAsk      = "ask"    // send me your routes
	opPing     = "ping"   // send me a beat
	opSync     = "sync"   // these are the reservations that I know of; send me yours
	opBeat     = "beat"   // I am here, at this revision
	opFull     = "full"   // all my routes
	opChange   = "change" // one revision's additions and removals
	opBye      = "bye"    // I am leaving; keep my routes
	opReserved = "kept"   // claims that no running host holds
	opHere     = "here"   // I have sent all that my service holds on this subject
	opRetire   = "retire" // release these routes
)

// route is an offer or, with a service, a claim.
type route struct {
	table.Offer
	Service string        `json:"service,omitempty"`
	Age     time.Duration `json:"age,omitempty"`

	parsed *pattern.Pattern
}

type peer struct {
	Host  string `json:"host"`
	Topic string `json:"topic"`
}

// report is every message of the gossip. Ages stand in for start times, so clocks need not agree.
type report struct {
	Op string `json:"op"`
	peer
	Service string        `json:"service,omitempty"`
	Cluster string        `json:"cluster,omitempty"`
	Direct  bool          `json:"direct,omitempty"`
	Version int           `json:"version,omitempty"`
	Age     time.Duration `json:"age,omitempty"`
	Every   time.Duration `json:"every,omitempty"`
	Rev     uint64        `json:"rev,omitempty"`
	Digest  uint64        `json:"digest,omitempty"`
	Part    uint64        `json:"part,omitempty"`
	More    bool          `json:"more,omitempty"`
	Routes  []route       `json:"routes,omitempty"`
	Remove  []string      `json:"remove,omitempty"`
	// Released are claims that have ended.
	Released []route `json:"released,omitempty"`
	// Peers is, in an answer, who else is there; in a question, who did not answer.
	Peers []peer `json:"peers,omitempty"`
}

func (r *report) isQuestion() bool { return r.Op == opAsk || r.Op == opPing || r.Op == opSync }

func (p peer) check() error {
	if !wire.IsName(p.Host) {
		return errors.New("bad host ID")
	}
	_, err := pattern.CheckTopic(p.Topic)
	return err
}

func parseReport(data []byte) (r *report, err error) {
	r = &report{}
	if json.Unmarshal(data, r) != nil {
		return nil, errors.New("not a JSON report")
	}
	if !wire.IsName(r.Service) {
		return nil, errors.New("bad service name")
	}
	for _, p := range append(r.Peers, r.peer) {
		if err := p.check(); err != nil {
			return nil, err
		}
	}
	for _, routes := range [][]route{r.Routes, r.Released} {
		for i := range routes {
			o := &routes[i]
			switch o.parsed, err = o.Check(); {
			case err != nil:
				return nil, err
			case (r.Op == opReserved || r.Op == opSync || r.Op == opRetire) && !wire.IsName(o.Service):
				return nil, errors.New("bad service name")
			case r.Op != opReserved && o.parsed.Topic != r.Topic:
				return nil, fmt.Errorf("a route outside topic %q", r.Topic)
			}
		}
	}
	r.Every = min(max(r.Every, tick), time.Hour)
	return r, nil
}

// fitsSubject keeps a sender to the topic, and the role, that its permissions allow.
func (r *report) fitsSubject(subject string) error {
	switch verb, topic := wire.Split(subject); {
	case verb == wire.Ask || verb == wire.Who:
		if topic == r.Topic && r.isQuestion() && !wildcard.Has(topic) {
			return nil
		}
	case subject == tellSubject(r.Topic) && r.Op != opReserved && r.Op != opHere:
		return nil
	}
	return errors.New("it does not belong on this subject")
}

func (g *Gossip) newReport(op, topic string) report {
	return report{
		Op: op, peer: peer{g.Self.ID, topic}, Service: g.Self.Service, Cluster: g.Conn.Locality(),
		Direct: g.Direct, Version: wire.Version, Age: time.Since(g.born), Every: g.Heartbeat,
	}
}

// with returns the report with claims added.
func (r report) with(claims []table.Claim) report {
	for _, c := range claims {
		if claimed := (route{Offer: c.Offer, Service: c.Service, Age: time.Since(c.Born)}); c.Released {
			r.Released = append(r.Released, claimed)
		} else if c.Version != 0 {
			r.Routes = append(r.Routes, claimed)
		}
	}
	return r
}

// claims undoes with.
func (r *report) claims(now time.Time) (claims []table.Claim) {
	for i, c := range slices.Concat(r.Routes, r.Released) {
		claims = append(claims, table.Claim{Offer: c.Offer, Parsed: c.parsed, Service: c.Service, Born: now.Add(-c.Age), Released: i >= len(r.Routes)})
	}
	return claims
}

// send publishes r, in several parts if its routes would not fit in one message.
func (g *Gossip) send(subject, reply string, r report) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if len(r.Routes)+len(r.Released) > 1 && int64(len(data)) > g.Conn.MaxPayload() {
		first, second := r, r
		routes, released := (len(r.Routes)+1)/2, len(r.Released)/2
		first.Routes, first.Released, first.More, first.Peers = r.Routes[:routes], r.Released[:released], true, nil
		second.Routes, second.Released, second.Part = r.Routes[routes:], r.Released[released:], r.Part+uint64(routes)
		return errors.Join(g.send(subject, "", first), g.send(subject, reply, second))
	}
	return g.Conn.PublishMsg(&nats.Msg{Subject: subject, Reply: reply, Data: data})
}

// mention sends a report whose loss the next heartbeat mends.
func (g *Gossip) mention(subject, reply string, r report) {
	if err := g.send(subject, reply, r); err != nil && g.Conn.IsConnected() {
		g.Log.Warn("directory message not sent", "subject", subject, "error", err)
	}
}

// tellSubject is where the hosts of topic announce themselves.
func tellSubject(topic string) string {
	if wildcard.Has(topic) {
		return wire.Publishable(topic)
	}
	return wire.Subject(wire.Tell, wire.All, topic)
}

// askSubject is where all of them take questions.
func askSubject(topic string) string {
	if wildcard.Has(topic) {
		return tellSubject(topic)
	}
	return wire.Subject(wire.Ask, wire.All, topic)
}
