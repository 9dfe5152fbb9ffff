package gateway

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/upload"
	"github.com/patchbay-go/patchbay/schema"
)

// call is a request as the host takes it.
type call struct {
	pattern string
	payload core.Raw
	format  string // of the stream that the action replies with, or ""
	uploads bool
	meant   *approval
}

// approval lets calls run on one action, and on no other that the table has yet to show.
type approval struct {
	pattern             string
	act, stream, upload []core.CallOption
}

func (rt *route) approve(pattern string) *approval {
	base := []core.CallOption{core.Attach(driver.External)}
	if !rt.unchecked() {
		base = append(base, core.Only(pattern))
	}
	within := func(limit time.Duration) []core.CallOption { return append(slices.Clip(base), core.Timeout(limit)) }
	return &approval{pattern: pattern, act: within(rt.actTimeout), stream: within(cmp.Or(rt.Timeout, requestmany.Forever)), upload: base}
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
func (x *exchange) plan(ctx context.Context, rival driver.Winner) (c call, err error) {
	rt := x.rt
	if c.pattern = rt.Pattern; rt.templated {
		topic, err := x.topic()
		if err != nil {
			return c, err
		}
		c.pattern = rt.patternOn(topic)
	}
	known, winner := x.catalogOf(ctx, rt), rival
	if len(rt.free) > 0 && !rt.unchecked() {
		known = x.learnByLooks(ctx, c.pattern, known)
	}
	for relearned := false; ; relearned = true {
		if c.payload, err = x.payload(known.typeOf); err != nil {
			return c, err
		}
		// An unchecked route works without access to the routing table.
		if rival.Pattern == "" && !rt.unchecked() {
			if winner, err = x.host.Driver().Winner(ctx, c.pattern, c.payload); err != nil {
				return c, err
			}
		}
		if relearned || winner.Pattern == "" || known.has(winner) || !rt.mayReach(winner.Pattern) {
			break
		}
		known = x.learn(ctx, rt, winner) // with its types, the message may come out differently
	}
	a := cmp.Or(known.actions[winner.Pattern], known.main)
	c.format, c.uploads = rt.formatOf(a), rt.uploads(a)
	c.meant, err = x.judge(rt, known, winner.Pattern)
	return c, err
}

var looksTyped = regexp.MustCompile(`^(true|false|-?(0|[1-9]\d*)(\.\d+)?)$`)

// learnByLooks finds a new special case such as level:2. As long as nothing says that the
// field is a number, its value in a URL is text, and the request would never lead there.
func (x *exchange) learnByLooks(ctx context.Context, pattern string, known *catalog) *catalog {
	var guesses map[string]schema.Schema
	guess := func(name, text string) {
		if x.rt.free[driver.FoldKey(name)] && known.typeOf(name).Type() == "" && looksTyped.MatchString(text) {
			if guesses == nil {
				guesses = map[string]schema.Schema{}
			}
			guesses[name] = schema.Schema{"type": kindOf([]byte(text))}
		}
	}
	for _, name := range x.rt.bound {
		text, _ := x.boundValue(name)
		guess(name, text)
	}
	for name, texts := range x.query {
		guess(name, texts[0])
	}
	if guesses == nil {
		return known
	}
	payload, err := x.payload(func(name string) schema.Schema {
		if s, ok := guesses[name]; ok {
			return s
		}
		return known.typeOf(name)
	})
	if err != nil {
		return known
	}
	if w, err := x.host.Driver().Winner(ctx, pattern, payload); err == nil && !known.has(w) && x.rt.mayReach(w.Pattern) {
		return x.learn(ctx, x.rt, w)
	}
	return known
}

func (rt *route) mayReach(pattern string) (ok bool) {
	if _, fields, err := driver.ParsePattern(pattern); err == nil {
		_, ok = rt.reaches(fields)
	}
	return ok
}

// judge approves the action that a request leads to, if the route exposes it.
func (g *Gateway) judge(rt *route, known *catalog, pattern string) (*approval, error) {
	if pattern == "" {
		return rt.approval, nil
	} else if a := known.actions[pattern]; a != nil && !a.hidden {
		return a.approval, nil
	}
	if _, fields, err := driver.ParsePattern(pattern); err == nil && known.allows(rt, fields) {
		return rt.approve(pattern), nil
	}
	if main := known.main; main.general && !main.known && main.in == nil && rt.mayReach(pattern) {
		return nil, core.ErrUnavailable.Withf("the input type of %s is unknown, and it decides whether a request may reach %s", main.Pattern, pattern)
	}
	g.warn(rt, "refused a request that leads to an action that the route does not expose; to allow it, list its fields in steer", "pattern", pattern)
	return nil, core.ErrNotFound
}

func (rt *route) formatOf(a *action) string {
	switch {
	case a.notes[requestmany.NoteStream] != "" || !rt.Stream:
		return a.notes[requestmany.NoteStream]
	case rt.ContentType != "":
		return requestmany.FormatBytes
	}
	return requestmany.FormatJSON
}

func (rt *route) uploads(a *action) bool { return a.notes[upload.Note] != "" || rt.Upload && !a.known }
