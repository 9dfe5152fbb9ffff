// Package survey lists the routes of a running system, from NATS micro's
// discovery and the routing table.
package survey

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/discovery"
	"github.com/patchbay-go/patchbay/internal/pattern"
)

// Route is one service's route, with the counts of its replicas added up.
type Route struct {
	Topic   string `json:"topic"`
	Pattern string `json:"pattern"`
	// Kind is action, listener, broadcast, or micro for a service that is not a host.
	Kind    string `json:"kind"`
	Service string `json:"service"`
	// State is live or reserved.
	State    string        `json:"state"`
	Replicas int           `json:"replicas"`
	Calls    int           `json:"calls"`
	Errors   int           `json:"errors"`
	Busy     time.Duration `json:"busyNanoseconds"`
	Active   int           `json:"active"`
	// P50 and P99 are those of the slowest replica.
	P50      time.Duration `json:"p50Nanoseconds"`
	P99      time.Duration `json:"p99Nanoseconds"`
	Versions []string      `json:"versions,omitempty"`
	// LastError is that of one of the replicas.
	LastError string `json:"lastError,omitempty"`
	// TypesDiffer is set if the hosts that share the route's messages read them in different ways.
	TypesDiffer bool `json:"typesDiffer,omitempty"`
}

// Result is what a survey found.
type Result struct {
	Routes []Route
	// Warnings say why it may be incomplete.
	Warnings []string
}

type key struct{ pattern, kind, service string }

type survey struct {
	host     *core.Host
	routes   map[key]*Route
	replicas map[key]map[string]bool
	types    map[key][]string // digests, under sharers
	warnings []string
}

const (
	action         = "action"
	parallelTopics = 32
)

// Routes lists the routes whose topic overlaps topic, or all for "". Discovery
// has no end marker, so it ends after quiet has passed with no answer.
func Routes(ctx context.Context, host *core.Host, topic string, quiet time.Duration) (Result, error) {
	s := &survey{host: host, routes: map[key]*Route{}, replicas: map[key]map[string]bool{}, types: map[key][]string{}}
	topics := map[string]bool{}
	if topic != "" {
		if _, err := pattern.CheckTopic(topic); err != nil {
			return Result{}, core.ErrInvalid.Withf("%w", err)
		}
	}
	// Only this finds a service that is down, if no host is left on its topics.
	topics[cmp.Or(topic, ">")] = true
	services, warnings, err := discovery.Services(ctx, host, discovery.Query{Quiet: quiet, Stats: true})
	if err != nil {
		return Result{}, err
	}
	s.warnings = warnings
	for _, service := range services {
		s.addService(service)
	}
	wanted := func(r *Route) bool { _, meet := pattern.Meet(topic, r.Topic); return topic == "" || meet }
	for _, r := range s.routes {
		if r.Kind == action && wanted(r) {
			topics[r.Topic] = true
		}
	}
	s.readTables(ctx, slices.Sorted(maps.Keys(topics)))
	result := Result{Routes: []Route{}, Warnings: slices.Sorted(slices.Values(s.warnings))}
	for k, r := range s.routes {
		if r.Replicas, r.State = len(s.replicas[k]), "live"; r.Replicas == 0 {
			r.State = "reserved"
		}
		if r.TypesDiffer = len(s.types[sharers(r)]) > 1; r.TypesDiffer && wanted(r) {
			result.Warnings = including(result.Warnings, fmt.Sprintf("the replicas of %s disagree on its types; the command check says how", r.Pattern))
		}
		if wanted(r) {
			result.Routes = append(result.Routes, *r)
		}
	}
	slices.SortFunc(result.Routes, func(a, b Route) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Pattern, b.Pattern), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Service, b.Service))
	})
	return result, ctx.Err()
}

// add records that an instance holds a route or, for "", that it is reserved.
func (s *survey) add(k key, instance string) *Route {
	if s.routes[k] == nil {
		s.routes[k], s.replicas[k] = &Route{Pattern: k.pattern, Kind: k.kind, Service: k.service}, map[string]bool{}
		if p, err := pattern.Parse(k.pattern); err == nil {
			s.routes[k].Topic = p.Topic
		}
	}
	if instance != "" {
		s.replicas[k][instance] = true
	}
	return s.routes[k]
}

func (s *survey) addService(service discovery.Service) {
	for _, route := range service.Routes {
		r := s.add(key{cmp.Or(route.Pattern, "topic:"+route.Topic), kindOf(route.RouteInfo), service.Instance.Service}, service.Instance.ID)
		r.Topic, r.Calls, r.Errors, r.Busy = route.Topic, r.Calls+int(route.Stats.Calls), r.Errors+int(route.Stats.Errors), r.Busy+route.Stats.Busy
		r.Active, r.P50, r.P99 = r.Active+route.Stats.Active, max(r.P50, route.Stats.P50), max(r.P99, route.Stats.P99)
		r.Versions, r.LastError = including(r.Versions, service.Version), cmp.Or(route.Stats.LastError, r.LastError)
		if k := sharers(r); route.Types != "" {
			s.types[k] = including(s.types[k], route.Types)
		}
	}
	for text, waitsFor := range service.Reserved {
		s.add(key{text, action, waitsFor}, "")
	}
}

func including(sorted []string, item string) []string {
	if i, found := slices.BinarySearch(sorted, item); !found {
		return slices.Insert(sorted, i, item)
	}
	return sorted
}

// sharers names the hosts that must agree on a route's types. Each service's listener reads what it likes.
func sharers(r *Route) key {
	if r.Kind == action {
		return key{r.Pattern, r.Kind, ""}
	}
	return key{r.Pattern, r.Kind, r.Service}
}

func kindOf(route core.RouteInfo) string {
	switch {
	case route.Pattern == "":
		return "micro"
	case route.Broadcast:
		return "broadcast"
	case route.Listener:
		return "listener"
	}
	return action
}

// readTables adds the holders that discovery missed, as it does those that may not answer it.
func (s *survey) readTables(ctx context.Context, topics []string) {
	tables, errs := make([][]core.Entry, len(topics)), make([]error, len(topics))
	var group errgroup.Group
	group.SetLimit(parallelTopics)
	for i, topic := range topics {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, s.host.Config().Timeout)
			defer cancel()
			tables[i], errs[i] = s.host.Table(ctx, topic)
			return nil
		})
	}
	_ = group.Wait() // the errors are in errs
	for i, table := range tables {
		// Credentials for some topics only are no fault.
		if errs[i] != nil && (topics[i] != ">" || !errors.Is(errs[i], core.ErrForbidden)) {
			s.warnings = append(s.warnings, fmt.Sprintf("the table of topic %q could not be read: %v", topics[i], errs[i]))
		}
		for _, entry := range table {
			if entry.ReservedFor != "" {
				s.add(key{entry.Pattern, action, entry.ReservedFor}, "")
			}
			for _, holder := range entry.Holders {
				s.add(key{entry.Pattern, action, holder.Service}, holder.ID)
			}
		}
	}
}
