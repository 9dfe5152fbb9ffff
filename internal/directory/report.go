package directory

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// What a report says.
const (
	opAsk    = "ask"    // send me your routes
	opPing   = "ping"   // send me a beat
	opBeat   = "beat"   // I am here, at this revision
	opFull   = "full"   // all my routes
	opChange = "change" // one revision's additions and removals
	opBye    = "bye"    // I am leaving; keep my routes
	opKept   = "kept"   // routes of hosts that are down
	opHere   = "here"   // I have sent all that my service holds on this subject
	opRetire = "retire" // release these routes
)

// Offer is a route as other hosts see it.
type Offer struct {
	Pattern string        `json:"pattern"`
	Queue   string        `json:"queue,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`

	// Only in a report of kept routes.
	Service string        `json:"service,omitempty"`
	Age     time.Duration `json:"age,omitempty"`
}

type peer struct {
	Host  string `json:"host"`
	Topic string `json:"topic"`
}

// report is every directory message. Ages stand in for start times, so clocks need not agree.
type report struct {
	Op string `json:"op"`
	peer
	Service string        `json:"service,omitempty"`
	Cluster string        `json:"cluster,omitempty"`
	Direct  bool          `json:"direct,omitempty"`
	Age     time.Duration `json:"age,omitempty"`
	Every   time.Duration `json:"every,omitempty"`
	Rev     uint64        `json:"rev,omitempty"`
	Part    uint64        `json:"part,omitempty"`
	More    bool          `json:"more,omitempty"`
	Routes  []Offer       `json:"routes,omitempty"`
	Remove  []string      `json:"remove,omitempty"`
	// Peers is, in an answer, who else is there; in a question, who did not answer.
	Peers []peer `json:"peers,omitempty"`

	routes []parsedOffer
}

type parsedOffer struct {
	Offer
	pattern *pattern.Pattern
}

func (p peer) check() error {
	if !wire.IsName(p.Host) {
		return errors.New("bad host ID")
	}
	_, err := pattern.CheckTopic(p.Topic)
	return err
}

func parseReport(data []byte) (*report, error) {
	r := &report{}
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
	for _, o := range r.Routes {
		p, err := pattern.Parse(o.Pattern)
		switch {
		case err != nil:
			return nil, err
		case r.Op == opKept && !wire.IsName(o.Service):
			return nil, errors.New("bad service name")
		case r.Op != opKept && p.Topic != r.Topic:
			return nil, fmt.Errorf("a route outside topic %q", r.Topic)
		}
		r.routes = append(r.routes, parsedOffer{o, p})
	}
	r.Every = min(max(r.Every, tick), time.Hour)
	return r, nil
}

func (d *Directory[T]) newReport(op, topic string, rev uint64) report {
	return report{
		Op: op, peer: peer{d.cfg.Host, topic}, Service: d.cfg.Service, Cluster: d.link.ConnectedClusterName(),
		Direct: d.cfg.Direct, Age: time.Since(d.born), Every: d.cfg.Heartbeat, Rev: rev,
	}
}

// send publishes r, in several parts if its routes would not fit in one message.
func (d *Directory[T]) send(subject, reply string, r report) error {
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	if half := len(r.Routes) / 2; half > 0 && int64(len(data)) > d.link.MaxPayload() {
		first, second := r, r
		first.Routes, first.More, first.Peers = r.Routes[:half], true, nil
		second.Routes, second.Part = r.Routes[half:], r.Part+uint64(half)
		return errors.Join(d.send(subject, "", first), d.send(subject, reply, second))
	}
	return d.link.PublishMsg(&nats.Msg{Subject: subject, Reply: reply, Data: data})
}

// mention sends a report whose loss the next heartbeat mends.
func (d *Directory[T]) mention(subject, reply string, r report) {
	if err := d.send(subject, reply, r); err != nil && d.link.IsConnected() {
		d.cfg.Logger.Warn("directory message not sent", "subject", subject, "error", err)
	}
}
