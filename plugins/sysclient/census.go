package sysclient

import (
	"maps"
	"slices"
	"sync"
)

// census is the servers that have answered a STATSZ ping, by ID. NATS marks no
// answer as the last, but each says how many servers there are and names its routes.
type census map[string]Reply[Statsz]

// complete reports whether every server that any other knows of has answered.
func (c census) complete() bool {
	return len(c) > 0 && len(c) >= c.counted() && len(c.unheardRoutes()) == 0
}

func (c census) counted() (n int) {
	for _, r := range c {
		n = max(n, r.Data.ActiveServers)
	}
	return n
}

func (c census) names() map[string]bool {
	names := make(map[string]bool, len(c))
	for _, r := range c {
		names[r.Server.Name] = true
	}
	return names
}

// unheardRoutes covers what the count leaves out: servers that have only just
// joined, and those in lame duck mode.
func (c census) unheardRoutes() map[string]bool {
	heard, unheard := c.names(), map[string]bool{}
	for _, r := range c {
		for _, route := range r.Data.Routes {
			if route.Name != "" && !heard[route.Name] {
				unheard[route.Name] = true
			}
		}
	}
	return unheard
}

// memory holds the servers heard from since the last complete census, to name the missing.
type memory struct {
	mu   sync.Mutex
	byID map[string]ServerInfo
}

// absent records a finished census, and returns whom it lacks among the servers that f admits.
func (m *memory) absent(c census, f Filter) (lack IncompleteError) {
	m.mu.Lock()
	defer m.mu.Unlock()
	complete := c.complete()
	if complete || m.byID == nil {
		m.byID = make(map[string]ServerInfo, len(c))
	}
	for id, r := range c {
		m.byID[id] = r.Server
	}
	if complete {
		return lack
	}
	heard, missing, explained := c.names(), c.unheardRoutes(), len(c)
	for _, s := range m.byID {
		delete(missing, s.Name)
	}
	explained += len(missing)
	for id, s := range m.byID {
		if _, answered := c[id]; answered {
			continue
		}
		// A server that crashed and came back is counted twice for some minutes.
		if explained++; !heard[s.Name] && f.admits(s) {
			missing[s.Name] = true
		}
	}
	return IncompleteError{slices.Sorted(maps.Keys(missing)), max(c.counted()-explained, 0)}
}
