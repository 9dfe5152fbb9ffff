// Package tap is a host's side of "patchbay tap". While a client renews its
// request, the host counts every call, keeps a sample, and reports both.
//
// A call can be seen by its caller, by a relay and by the host that serves it.
// Its mark tells them that it is the same call, and whether one of them has
// undertaken to count it. So each call is counted once, by the first host that knows its route.
package tap

import (
	"fmt"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/tap/traffic"
)

const (
	// Renewal is how often a client repeats its request.
	Renewal = time.Second
	// Lease is how long a host honours a request.
	Lease = 5 * time.Second
	// MaxSessions is how many taps a host serves at once.
	MaxSessions = 8

	// askPrefix is beside NATS micro's discovery, so a host that may be discovered may be asked.
	askPrefix = "$SRV.TAP."
)

// AskSubject takes the requests to tap a topic.
func AskSubject(topic string) string { return askPrefix + wire.Publishable(topic) }

// ReportSubject carries the reports on a topic. Whoever may serve it or call it directly may publish there.
func ReportSubject(topic string) string { return driver.SideSubject("tap", topic) }

// Request opens, renews or ends a session.
type Request struct {
	Session string        `json:"session"`
	Pattern string        `json:"pattern"`
	Service string        `json:"service,omitempty"`
	Errors  bool          `json:"errors,omitempty"`
	Slower  time.Duration `json:"slower,omitempty"`
	Bodies  bool          `json:"bodies,omitempty"`
	End     bool          `json:"end,omitempty"`
}

// Check returns the request's pattern, or what is wrong with the request.
func (r Request) Check() (*pattern.Pattern, error) {
	switch {
	case !wire.IsName(r.Session):
		return nil, fmt.Errorf("%q cannot name a session", r.Session)
	case r.Service != "" && !wire.IsName(r.Service):
		return nil, fmt.Errorf("%q cannot be the name of a service", r.Service)
	case r.Slower < 0:
		return nil, fmt.Errorf("the duration %s is negative", r.Slower)
	}
	return pattern.Parse(r.Pattern)
}

// Answer is a host's reply to a Request.
type Answer struct {
	ID      string `json:"id"`
	Service string `json:"service"`
	Bodies  bool   `json:"bodies,omitempty"`
	Busy    bool   `json:"busy,omitempty"`
}

// Report is what one host has seen of one topic since its last report.
type Report struct {
	Session string         `json:"session"`
	Host    string         `json:"host"`
	Views   []View         `json:"views,omitempty"`
	Edges   []traffic.Edge `json:"edges,omitempty"`
	// Skipped calls are in Edges and fit the filter, but have no view. Lost ones are in neither.
	Skipped int64 `json:"skipped,omitempty"`
	Lost    int64 `json:"lost,omitempty"`
}

// Side is a host's part in a call.
type Side string

// The sides of a call.
const (
	Sent    Side = "sent"
	Relayed Side = "relayed"
	Served  Side = "served"
)

// View is what one host knows of a call.
type View struct {
	traffic.Call
	Side Side `json:"side"`
	// Counted is set by the one host that has the call in its Edges.
	Counted bool `json:"counted,omitempty"`
	// Last says that no host after this one saw the call.
	Last bool `json:"last,omitempty"`
}
