package gateway

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/discovery"
	"github.com/patchbay-go/patchbay/schema"
	"github.com/patchbay-go/patchbay/wildcard"
)

// describer gathers what one refresh needs.
type describer struct {
	*Gateway
	own   map[string]core.RouteInfo
	asked map[core.Instance]map[string]core.RouteInfo
}

func (g *Gateway) describer() *describer {
	d := &describer{Gateway: g, own: map[string]core.RouteInfo{}, asked: map[core.Instance]map[string]core.RouteInfo{}}
	for _, r := range g.host.Routes() {
		if info := r.Info(); !info.Local && !info.Listener {
			d.own[info.Pattern] = info
		}
	}
	return d
}

// candidates lists the actions that may win a request of rt, the most specific first.
func (d *describer) candidates(ctx context.Context, rt *route, w driver.Winner) (actions []*action) {
	// With no table, as before Start, the host's own routes are what there is to know.
	entries, _ := d.host.Table(ctx, rt.filter())
	hold := func(pattern string, holder core.Instance) {
		i := slices.IndexFunc(entries, func(e core.Entry) bool { return e.Pattern == pattern })
		if i < 0 {
			i, entries = len(entries), append(entries, core.Entry{Pattern: pattern})
		}
		if holder.ID != "" {
			entries[i].Holders = slices.Insert(entries[i].Holders, 0, holder)
		}
	}
	if w.Pattern != "" {
		hold(w.Pattern, w.Holder)
	}
	for _, pattern := range slices.Sorted(maps.Keys(d.own)) {
		if wildcard.Overlap(rt.filter(), d.own[pattern].Topic) {
			hold(pattern, core.Instance{ID: d.host.ID(), Service: d.host.Name()})
		}
	}
	for _, e := range entries {
		_, fields, err := driver.ParsePattern(e.Pattern)
		if err != nil {
			continue
		}
		if some, all := rt.fits(fields); some && rt.mayReach(e.Pattern) {
			actions = append(actions, &action{Entry: e, fields: fields, general: all, approval: rt.approve(e.Pattern)})
		}
	}
	slices.SortStableFunc(actions, func(a, b *action) int { return len(b.fields) - len(a.fields) })
	return actions
}

func (d *describer) describe(ctx context.Context, a *action, holder core.Instance) error {
	routes, asked := d.asked[holder]
	if holder.ID == d.host.ID() {
		routes = d.own
	} else if !asked {
		var err error
		routes, err = d.discover(ctx, holder)
		if d.asked[holder] = routes; err != nil {
			return err
		}
	}
	info, ok := routes[a.Pattern]
	if !ok {
		return errors.New("its service does not list it in discovery")
	}
	in, out, err := schema.Of(info)
	a.description = description{true, in, out, info.Notes}
	return err
}

func (d *describer) discover(ctx context.Context, holder core.Instance) (map[string]core.RouteInfo, error) {
	services, _, err := discovery.Services(ctx, d.host, discovery.Query{Instance: holder})
	routes := map[string]core.RouteInfo{}
	for _, service := range services {
		for _, r := range service.Routes {
			if !r.Listener {
				routes[r.Pattern] = r.RouteInfo
			}
		}
	}
	return routes, err
}
