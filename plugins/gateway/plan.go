package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

// call is a request as the host takes it.
type call struct {
	pattern string
	payload core.Raw
	streams bool
	meant   *approval
}

// approval lets calls run on one action, and on no other that the table has yet to show.
type approval struct {
	pattern     string
	act, stream []core.CallOption
}

func (rt *route) approve(pattern string) *approval {
	options := func(timeout core.CallOption) []core.CallOption {
		if rt.unchecked() {
			return []core.CallOption{core.Attach(driver.External), timeout}
		}
		return []core.CallOption{core.Attach(driver.External), timeout, core.Only(pattern)}
	}
	return &approval{pattern, options(core.Timeout(rt.actTimeout)), options(core.Timeout(cmp.Or(rt.Timeout, requestmany.Forever)))}
}

// rival returns the action that won a call which was meant for another, and so did not run.
func (a *approval) rival(err error) (driver.Winner, bool) {
	e, ok := errors.AsType[*core.Error](err)
	if !ok || !e.NotRun || !e.Same(core.ErrNotFound) || len(e.Hops) != 1 || e.Hops[0].Pattern == a.pattern {
		return driver.Winner{}, false
	}
	hop := e.Hops[0]
	return driver.Winner{Pattern: hop.Pattern, Holder: core.Instance{ID: hop.Instance, Service: hop.Service}}, true
}

// plan makes a request's message, and checks that it leads to an action that the
// route exposes. The rival of an earlier try, if there was one, is newer than the table.
func (g *Gateway) plan(ctx context.Context, r *http.Request, rt *route, body []byte, rival driver.Winner) (c call, err error) {
	if c.pattern, err = rt.act(r); err != nil {
		return c, err
	}
	known, winner := g.catalogOf(ctx, rt), rival
	for relearned := false; ; relearned = true {
		if c.payload, err = rt.payload(r, body, known); err != nil {
			return c, err
		}
		// An unchecked route works without access to the routing table.
		if rival.Pattern == "" && !rt.unchecked() {
			if winner, err = g.host.Driver().Winner(ctx, c.pattern, c.payload); err != nil {
				return c, err
			}
		}
		a := known.actions[winner.Pattern]
		switch {
		case a != nil:
			c.meant = a.approval
		case winner.Pattern == "":
			c.meant = rt.approval
		case g.exposes(rt, winner.Pattern):
			c.meant = rt.approve(winner.Pattern)
		default:
			return c, core.ErrNotFound
		}
		if winner.Pattern == "" || known.has(winner) || relearned {
			c.streams = rt.streams(cmp.Or(a, known.main))
			return c, nil
		}
		known = g.learn(ctx, rt, winner) // with its types, the message may come out differently
	}
}

func (g *Gateway) exposes(rt *route, pattern string) bool {
	if _, fields, err := driver.ParsePattern(pattern); err == nil && rt.allows(fields) {
		return true
	}
	g.warn(rt, "refused a request that leads to an action that the route does not expose", "pattern", pattern)
	return false
}

func (rt *route) streams(a *action) bool { return rt.Stream || a.notes[requestmany.NoteStream] != "" }
