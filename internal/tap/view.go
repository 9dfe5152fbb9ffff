package tap

import (
	"cmp"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/tap/traffic"
)

// edge is what calls are counted by.
type edge struct {
	topic, route, cmd, caller, callerRoute, service string
	kind                                            driver.Kind
	publish                                         bool
}

// routeName stands in for an unknown route. It leaves out the act's other fields, which are part of the payload.
func (e *edge) routeName() string {
	if e.route != "" {
		return e.route
	}
	name := "topic:" + e.topic
	if p, err := pattern.Parse(name + ",cmd:" + pattern.Value{Kind: pattern.String, Text: e.cmd}.JSON()); err == nil && e.cmd != "" {
		return p.String()
	}
	return name
}

// seen is one side of a call that has ended.
type seen struct {
	edge
	side                 Side
	mark                 mark
	parent               Parent
	trace                string
	err                  *driver.Error
	end, took            time.Duration
	local, counted, last bool
}

// view describes the call as this host saw it.
func (c *seen) view(self driver.Instance, served *driver.Call, bodies bool) View {
	v := View{Side: c.side, Counted: c.counted, Last: c.last, Call: traffic.Call{
		ID: c.mark.id(), Root: c.mark.root(), Trace: c.trace, Whole: c.mark.has(sampled), Start: clock.Time(c.end - c.took), Took: c.took,
		Kind: c.kind.String(), Caller: c.caller, CallerRoute: c.callerRoute, Topic: c.topic, Route: c.routeName(), Service: c.service, Local: c.local, Publish: c.publish,
	}}
	if parent := mark(c.parent.Mark); parent.usable() {
		v.Parent = parent.servedID(c.parent.Kind, self.ID, c.parent.Route)
	}
	if c.err != nil {
		v.Error = failureOf(c.err)
		if hops := c.err.Hops; len(hops) > 0 {
			v.Service, v.Instance = hops[len(hops)-1].Service, hops[len(hops)-1].Instance
		}
	}
	switch c.side {
	case Sent:
	case Relayed:
		v.Via = self.Service
	case Served:
		v.Instance, v.Handler, v.Trace = self.ID, c.took, traceOf(served.Message.Header)
		if v.ID = c.mark.servedID(c.kind, self.ID, c.route); v.ID != c.mark.id() && c.caller != "" {
			v.Parent = c.mark.id()
		}
		if bodies {
			copyBodies(&v.Call, served)
		}
	}
	v.Trace = cmp.Or(v.Trace, v.Root)
	return v
}

func failureOf(err *driver.Error) *traffic.Failure {
	f := &traffic.Failure{Code: err.Code, Name: clip(err.Name, 128), Refused: err.NotRun}
	if len(err.Hops) > 0 {
		f.Origin = err.Hops[0].Service
	} else if err.Same(driver.ErrUnavailable) && err.NotRun {
		f.Message = clip(err.Message, 512)
	}
	return f
}

func clip(s string, n int) string { return s[:min(len(s), n)] }
