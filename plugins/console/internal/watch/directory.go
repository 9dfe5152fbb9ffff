package watch

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/discovery"
)

const (
	// clientPrefix starts the name of every client command's host, the console's too.
	clientPrefix = "patchbay-cli-"
	// notesAge is how long the routes' notes are kept while no new route appears. They are large, since they hold schemas.
	notesAge = 30 * time.Second
	// downAge is how long a service that is down stays listed, unless a route is reserved for it.
	downAge = 24 * time.Hour
)

// Key names one service's route.
type Key struct {
	// Kind is action, listener, broadcast, or micro for a service that is not a Patchbay host.
	Kind    string `json:"kind"`
	Service string `json:"service"`
	Pattern string `json:"pattern"`
}

func keyOf(service string, r discovery.Route) Key {
	switch {
	case r.Pattern == "":
		return Key{"micro", service, "topic:" + r.Topic}
	case r.Broadcast:
		return Key{"broadcast", service, r.Pattern}
	case r.Listener:
		return Key{"listener", service, r.Pattern}
	}
	return Key{action, service, r.Pattern}
}

// instance is what one host last said.
type instance struct {
	discovery.Service // its answer to STATS

	notes  map[Key]discovery.Route // its answer to INFO
	meters map[Key]meter
	seen   time.Time
	missed int // surveys in a row that it has not answered
}

// gone allows for one late answer, which a busy host can give.
func (i *instance) gone() bool { return i.missed > 1 }

// directory remembers the instances. Of a service that is down, it keeps the last ones.
type directory struct {
	host    *core.Host
	notesAt time.Time

	mu        sync.Mutex
	instances map[core.Instance]*instance
	// reserved has what no instance can tell: the routes of topics whose hosts are all down.
	reserved []core.Entry
}

func newDirectory(host *core.Host) *directory {
	return &directory{host: host, instances: map[core.Instance]*instance{}}
}

// restart drops what a pause has made too old to use.
func (d *directory) restart() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, i := range d.instances {
		i.meters, i.missed = nil, i.missed+1
	}
}

func (d *directory) ask(ctx context.Context) (warnings []string, err error) {
	// Without this, silence would show every service as down.
	if nc := d.host.Conn(); !nc.IsConnected() {
		return nil, errors.New("the connection to NATS is " + strings.ToLower(nc.Status().String()))
	}
	asked := time.Now()
	answers, warnings, err := discovery.Services(ctx, d.host, discovery.Query{Stats: true})
	if err != nil {
		return nil, err
	}
	if news := d.takeStats(answers, asked); !news && time.Since(d.notesAt) < notesAge {
		return warnings, nil
	}
	if answers, _, err = discovery.Services(ctx, d.host, discovery.Query{}); err == nil {
		d.takeNotes(answers)
		d.notesAt = asked
		if err := d.readTable(ctx); err != nil {
			warnings = append(warnings, "Services that are down may be missing: "+err.Error())
		}
	}
	return warnings, err
}

func (d *directory) readTable(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, interval)
	defer cancel()
	table, err := d.host.Table(ctx, ">")
	if errors.Is(err, core.ErrForbidden) { // the instances still tell of their own topics
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.reserved = slices.DeleteFunc(table, func(e core.Entry) bool { return e.ReservedFor == "" })
	return err
}

// takeStats reports whether any route is new.
func (d *directory) takeStats(answers []discovery.Service, at time.Time) (news bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, i := range d.instances {
		i.missed++
	}
	running := map[string]bool{}
	for _, answer := range answers {
		name := answer.Instance.Service
		if strings.HasPrefix(name, clientPrefix) {
			continue
		}
		before := cmp.Or(d.instances[answer.Instance], &instance{})
		now := &instance{Service: answer, notes: before.notes, meters: map[Key]meter{}, seen: at}
		for _, r := range answer.Routes {
			key := keyOf(name, r)
			now.meters[key] = before.meters[key].with(reading{at, r.Stats.Calls, r.Stats.Errors})
			news = news || before.meters[key] == nil
		}
		d.instances[answer.Instance], running[name] = now, true
	}
	maps.DeleteFunc(d.instances, func(id core.Instance, i *instance) bool {
		return i.gone() && (running[id.Service] || time.Since(i.seen) > downAge)
	})
	return news
}

func (d *directory) takeNotes(answers []discovery.Service) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, answer := range answers {
		if i := d.instances[answer.Instance]; i != nil {
			i.notes = map[Key]discovery.Route{}
			for _, r := range answer.Routes {
				i.notes[keyOf(answer.Instance.Service, r)] = r
			}
		}
	}
}

// sorted needs the lock.
func (d *directory) sorted() []*instance {
	return slices.SortedFunc(maps.Values(d.instances), func(a, b *instance) int { return cmp.Compare(a.Instance.ID, b.Instance.ID) })
}

// Replica is one instance's part in a route.
type Replica struct {
	ID      string `json:"id"`
	Version string `json:"version"`
	Weight  int    `json:"weight"`
	Types   string `json:"types"`
	Calls   int64  `json:"calls"`
}

// Replicas lists the running instances that have a route, and returns the route as one of them describes it.
func (w *Watcher) Replicas(key Key) (replicas []Replica, described core.RouteInfo) {
	d := w.routes
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, i := range d.sorted() {
		if i.gone() || i.Instance.Service != key.Service {
			continue
		}
		for _, r := range i.Routes {
			if keyOf(key.Service, r) != key {
				continue
			}
			notes, ok := i.notes[key]
			if ok {
				described = notes.RouteInfo
			}
			replicas = append(replicas, Replica{i.Instance.ID, i.Version, notes.Weight, notes.Types, r.Stats.Calls})
		}
	}
	return replicas, described
}
