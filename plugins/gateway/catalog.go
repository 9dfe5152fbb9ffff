package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/auth"
	"github.com/patchbay-go/patchbay/schema"
)

const (
	// catalogLife is how long a new special case's types can go unnoticed.
	catalogLife = 5 * time.Second
	// describeTime bounds the questions of one refresh.
	describeTime = 3 * time.Second
)

// action is what is known about one action that a route can reach.
type action struct {
	core.Entry
	fields   []driver.Field
	general  bool // every request of the route fits it
	hidden   bool // it needs a field that the listed action's input type lacks
	approval *approval
	description
}

type description struct {
	known   bool
	in, out schema.Schema
	notes   map[string]string
}

// catalog is the actions that a route can reach. It never changes.
type catalog struct {
	at      time.Time
	actions map[string]*action
	main    *action                  // the one that the listed pattern means; never nil
	input   map[string]bool          // the folded keys of its input type
	types   map[string]schema.Schema // by folded key
	needs   string                   // its auth note, own or inherited
}

func (c *catalog) has(w driver.Winner) bool {
	a := c.actions[w.Pattern]
	return a != nil && (w.Holder.ID == "" || slices.Contains(a.Holders, w.Holder))
}

func (c *catalog) typeOf(name string) schema.Schema {
	if s, ok := c.types[driver.FoldKey(name)]; ok {
		return s
	}
	return c.main.in.Field(name) // a map's values have a type too
}

// catalogOf returns the route's catalog. While one request renews it, the others use the old one.
func (g *Gateway) catalogOf(ctx context.Context, rt *route) *catalog {
	c := rt.catalog.Load()
	if c == nil {
		return g.learn(ctx, rt, driver.Winner{})
	}
	if time.Since(c.at) > catalogLife && g.connected() && rt.refreshing.TryLock() {
		defer rt.refreshing.Unlock()
		return g.refresh(ctx, rt, driver.Winner{})
	}
	return c
}

// connected is false during an outage of NATS, when a refresh could only wait and forget.
func (g *Gateway) connected() bool { return g.host.Conn() == nil || g.host.Conn().IsConnected() }

// learn returns a catalog that has the winner. A new instance may have new types.
func (g *Gateway) learn(ctx context.Context, rt *route, w driver.Winner) *catalog {
	rt.refreshing.Lock()
	defer rt.refreshing.Unlock()
	if c := rt.catalog.Load(); c != nil && (w.Pattern == "" || c.has(w)) {
		return c
	}
	return g.refresh(ctx, rt, w)
}

func (g *Gateway) refresh(ctx context.Context, rt *route, w driver.Winner) *catalog {
	// Other requests share the result, so one client's leaving must not spoil it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), describeTime)
	defer cancel()
	d := g.describer()
	old, c := cmp.Or(rt.catalog.Load(), &catalog{}), &catalog{actions: map[string]*action{}}
	actions := d.candidates(ctx, rt, w)
	for _, a := range actions {
		c.actions[a.Pattern] = a
		var holders []core.Instance
		if was := old.actions[a.Pattern]; was != nil {
			if a.description = was.description; was.known {
				holders = was.Holders
			}
		}
		// The host's own routes can change with no change of holder.
		i := slices.IndexFunc(a.Holders, func(h core.Instance) bool { return h.ID == g.host.ID() || !slices.Contains(holders, h) })
		if i < 0 {
			continue
		}
		if err := d.describe(ctx, a, a.Holders[i]); err != nil {
			a.known = false
			g.warn(rt, "an action's types are unknown", "pattern", a.Pattern, "error", err)
		}
	}
	c.arrange(rt, actions)
	rt.catalog.Store(c)
	return c
}

// arrange finds the listed action among the candidates, and hides those that its input type does not lead to.
func (c *catalog) arrange(rt *route, actions []*action) {
	c.main, c.input = &action{}, map[string]bool{}
	i := slices.IndexFunc(actions, func(a *action) bool { return a.general })
	if i >= 0 {
		c.main = actions[i]
		for name := range propertiesOf(c.main.in) {
			c.input[driver.FoldKey(name)] = true
		}
	}
	for _, a := range actions {
		a.hidden = !c.allows(rt, a.fields)
	}
	if actions = slices.DeleteFunc(actions, func(a *action) bool { return a.hidden }); i < 0 && len(actions) > 0 {
		c.main = actions[len(actions)-1]
	}
	// A host without the auth plugin writes no note, but its action still inherits the need.
	for _, a := range append([]*action{c.main}, actions...) {
		if a == c.main || a.general && a.hasCmd() == c.main.hasCmd() {
			c.needs = cmp.Or(c.needs, a.notes[auth.Note])
		}
	}
	c.types, c.at = typesOf(rt, append([]*action{c.main}, actions...)), time.Now()
}

func (a *action) hasCmd() bool {
	return slices.ContainsFunc(a.fields, func(f driver.Field) bool { return f.Key == "cmd" })
}

// reportUnserved logs the routes that lead nowhere, once services that start with the gateway have had their time.
func (g *Gateway) reportUnserved() {
	select {
	case <-time.After(statusTime):
	case <-g.feeds.Done():
	}
	for _, rt := range g.routes {
		if g.feeds.Err() != nil {
			return
		} else if rt.isFeed() {
			continue
		}
		ctx, cancel := context.WithTimeout(g.feeds, describeTime)
		d := g.describer()
		if actions := d.candidates(ctx, rt, driver.Winner{}); ctx.Err() == nil && !slices.ContainsFunc(actions, func(a *action) bool { return len(a.Holders) > 0 }) {
			g.host.Logger().Warn("no Patchbay service serves a route's pattern yet", "route", rt.Method+" "+rt.Path, "pattern", rt.Pattern)
		}
		cancel()
	}
}

// typesOf takes each field's type from the settings, else the actions' inputs, else their patterns.
func typesOf(rt *route, actions []*action) map[string]schema.Schema {
	types := map[string]schema.Schema{}
	offer := func(name string, s schema.Schema) {
		if key := driver.FoldKey(name); types[key].Type() == "" && s != nil {
			types[key] = s
		}
	}
	for name, kind := range rt.Types {
		if item, list := strings.CutPrefix(kind, "[]"); list {
			offer(name, schema.Schema{"type": "array", "items": map[string]any{"type": item}})
		} else {
			offer(name, schema.Schema{"type": kind})
		}
	}
	for _, a := range actions {
		for name := range propertiesOf(a.in) {
			offer(name, a.in.Field(name))
		}
	}
	literals := map[string]string{}
	for _, a := range actions {
		for _, f := range a.fields {
			kind := kindOf(f.Value)
			if other := literals[f.Key]; other != "" && other != kind {
				kind = "string" // the patterns disagree, and only text fits every value
			}
			literals[f.Key] = kind
		}
	}
	for name, kind := range literals {
		offer(name, schema.Schema{"type": kind})
	}
	return types
}

func propertiesOf(s schema.Schema) map[string]any {
	properties, _ := s.Field()["properties"].(map[string]any)
	return properties
}

func kindOf(literal json.RawMessage) string {
	switch {
	case literal == nil || literal[0] == '"':
		return "string"
	case literal[0] == 't' || literal[0] == 'f':
		return "boolean"
	}
	return "number"
}
