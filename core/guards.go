package core

import (
	"slices"

	"github.com/patchbay-go/patchbay/core/driver"
)

// withGuard adds a guard to a list that has one for each name.
func withGuard(guards []driver.Guard, g driver.Guard) []driver.Guard {
	guards = slices.Clone(guards)
	i := slices.IndexFunc(guards, func(other driver.Guard) bool { return other.Name == g.Name })
	if i < 0 {
		i, guards = len(guards), append(guards, driver.Guard{Name: g.Name})
	}
	sum := &guards[i]
	sum.Needs = slices.Compact(slices.Sorted(slices.Values(slices.Concat(sum.Needs, g.Needs))))
	sum.Inherited, sum.Waived = sum.Inherited || g.Inherited, sum.Waived || g.Waived
	return guards
}

// unenforced returns the name of a guard that none of the host's hooks enforces, or "".
func (h *Host) unenforced(guards []driver.Guard) string {
	for _, g := range guards {
		if !g.Open() && !slices.ContainsFunc(h.plugins.list(), func(hook Hook) bool { return hook.Enforces == g.Name }) {
			return g.Name
		}
	}
	return ""
}

func (r *Route) checkGuards() error {
	if name := r.host.unenforced(r.opts.guards); name != "" {
		return ErrInvalid.Withf("route %s needs the plugin %q, which this host lacks", r.pattern, name)
	}
	return nil
}

// guardSet is a route's own and inherited guards, as of one version of the table's.
type guardSet struct {
	version    uint64
	all        []driver.Guard
	unenforced string
}

func (r *Route) guards() *guardSet {
	version := r.host.table.GuardVersion()
	if set := r.guardSet.Load(); set != nil && set.version == version {
		return set
	}
	set := &guardSet{version: version, all: r.opts.guards}
	if !r.listener {
		for _, g := range r.host.table.Inherited(r.pattern) {
			if !slices.ContainsFunc(r.opts.guards, func(own driver.Guard) bool { return own.Name == g.Name && own.Waived }) {
				set.all = withGuard(set.all, driver.Guard{Name: g.Name, Needs: g.Needs, Inherited: true})
			}
		}
	}
	set.unenforced = r.host.unenforced(set.all)
	r.guardSet.Store(set)
	return set
}

func (r *Route) lacksGuard(name string) bool {
	return name != "" && !slices.ContainsFunc(r.opts.guards, func(g driver.Guard) bool { return g.Name == name })
}

// checkInherited refuses a call to a special case whose general action has a guard that this host cannot enforce.
func (r *Route) checkInherited() error {
	name := r.guards().unenforced
	if name == "" {
		return nil
	}
	err := ErrForbidden.Withf("%s is a special case of a guarded action, so service %q needs the plugin %q", r.pattern, r.host.Name(), name)
	r.host.log.warn("call refused", "error", err)
	return err
}
