package watch

import (
	"cmp"
	"encoding/json"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/discovery"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

const action = "action"

// Service is all instances with one name.
type Service struct {
	Rates
	Name     string `json:"name"`
	Replicas int    `json:"replicas"`
	Routes   int    `json:"routes"`
	Down     bool   `json:"down,omitempty"`
	// Since is when a service that is down was last seen, if it ever was.
	Since time.Time `json:"since,omitzero"`
}

// Route is one service's route, over all its replicas.
type Route struct {
	Key
	Rates
	Topic string `json:"topic"`
	// Depth counts the more general actions that it is listed under.
	Depth       int      `json:"depth"`
	Down        bool     `json:"down,omitempty"`
	Replicas    int      `json:"replicas"`
	Versions    []string `json:"versions,omitempty"`
	Guards      string   `json:"guards,omitempty"`
	Stream      string   `json:"stream,omitempty"`
	TypesDiffer bool     `json:"typesDiffer,omitempty"`
	Calls       int64    `json:"calls"`
	Errors      int64    `json:"errors"`
	Active      int      `json:"active"`
	// P50 and P99 are those of the slowest replica.
	P50       time.Duration `json:"p50"`
	P99       time.Duration `json:"p99"`
	LastError string        `json:"lastError,omitempty"`
}

func (r *Route) addReplica(i *instance, stats, notes discovery.Route) {
	r.Down, r.Replicas = false, r.Replicas+1
	r.add(i.meters[r.Key].rates())
	s := stats.Stats
	r.Calls, r.Errors, r.Active = r.Calls+s.Calls, r.Errors+s.Errors, r.Active+s.Active
	r.P50, r.P99, r.LastError = max(r.P50, s.P50), max(r.P99, s.P99), cmp.Or(r.LastError, s.LastError)
	if !slices.Contains(r.Versions, i.Version) {
		r.Versions = append(r.Versions, i.Version)
	}
	r.Stream = cmp.Or(r.Stream, notes.Notes[requestmany.NoteStream])
	var guards []string
	for _, g := range notes.Guards {
		guards = append(guards, strings.Join(append([]string{g.Name}, g.Needs...), " "))
	}
	r.Guards = cmp.Or(r.Guards, strings.Join(guards, ", "))
}

// sharers names those that must agree on a route's types. Any service can have a replica of an action.
func sharers(key Key) Key {
	if key.Kind == action {
		key.Service = ""
	}
	return key
}

// list adds up the instances.
func (d *directory) list() ([]Service, []Route) {
	d.mu.Lock()
	defer d.mu.Unlock()
	services, routes, types := map[string]*Service{}, map[Key]*Route{}, map[Key][]string{}
	service := func(name string) *Service {
		if services[name] == nil {
			services[name] = &Service{Name: name, Down: true}
		}
		return services[name]
	}
	route := func(key Key, topic string) *Route {
		if routes[key] == nil {
			routes[key] = &Route{Key: key, Topic: topic, Down: true}
		}
		return routes[key]
	}
	for _, i := range d.sorted() {
		s := service(i.Instance.Service)
		for _, r := range i.Routes {
			key := keyOf(s.Name, r)
			if row := route(key, r.Topic); !i.gone() {
				row.addReplica(i, r, i.notes[key])
				if digest, all := i.notes[key].Types, types[sharers(key)]; digest != "" && !slices.Contains(all, digest) {
					types[sharers(key)] = append(all, digest)
				}
			}
		}
		if i.gone() {
			if i.seen.After(s.Since) {
				s.Since = i.seen
			}
			continue
		}
		s.Down, s.Replicas = false, s.Replicas+1
		for pattern, waitsFor := range i.Reserved {
			route(Key{action, waitsFor, pattern}, topicOf(pattern))
		}
	}
	for _, e := range d.reserved {
		route(Key{action, e.ReservedFor, e.Pattern}, topicOf(e.Pattern))
	}
	for _, r := range routes {
		r.TypesDiffer = len(types[sharers(r.Key)]) > 1
		s := service(r.Service)
		s.Routes++
		s.add(r.Rates)
	}
	list := make([]Service, 0, len(services))
	for _, name := range slices.Sorted(maps.Keys(services)) {
		list = append(list, *services[name])
	}
	return list, nest(slices.Collect(maps.Values(routes)))
}

func topicOf(pattern string) (topic string) {
	if _, fields, err := driver.ParsePattern(pattern); err == nil {
		_ = json.Unmarshal(fields[0].Value, &topic) // it is always a string
	}
	return topic
}

// maxFields bounds the search for a general action, which tries each subset of a pattern's fields.
const maxFields = 8

// nest orders routes by topic, and puts each special case under the most specific
// action that has only some of its fields.
func nest(routes []*Route) []Route {
	slices.SortFunc(routes, func(a, b *Route) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Pattern, b.Pattern), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Service, b.Service))
	})
	fieldsOf, actions := map[*Route][]string{}, map[string]*Route{}
	for _, r := range routes {
		if _, fields, err := driver.ParsePattern(r.Pattern); err == nil && r.Kind == action {
			for _, f := range fields {
				fieldsOf[r] = append(fieldsOf[r], f.Key+":"+string(f.Value)+"/"+f.Regexp+"\x00")
			}
			actions[strings.Join(fieldsOf[r], "")] = r
		}
	}
	under := map[*Route][]*Route{}
	for _, r := range routes {
		general := mostSpecific(actions, fieldsOf[r])
		under[general] = append(under[general], r)
	}
	list := make([]Route, 0, len(routes))
	var descend func(general *Route, depth int)
	descend = func(general *Route, depth int) {
		for _, r := range under[general] {
			r.Depth = depth
			list = append(list, *r)
			descend(r, depth+1)
		}
	}
	descend(nil, 0)
	return list
}

// mostSpecific finds the action with the first of the fields, which is the topic, and most but not all of the others.
func mostSpecific(actions map[string]*Route, fields []string) (best *Route) {
	if len(fields) == 0 || len(fields) > maxFields+1 {
		return nil
	}
	most := -1
	for subset := range uint(1)<<(len(fields)-1) - 1 {
		name := fields[0]
		for i, field := range fields[1:] {
			if subset&(1<<i) != 0 {
				name += field
			}
		}
		if r, size := actions[name], bits.OnesCount(subset); r != nil && size > most {
			best, most = r, size
		}
	}
	return best
}
