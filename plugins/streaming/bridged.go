package streaming

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/wildcard"
)

// bridges lists what the host's subscriptions give to its own routes. Such a route takes a message for a
// stored one, so nobody else may call it. A closed subscription stays listed, since its route outlives it.
type bridges struct {
	mu   sync.RWMutex
	list []bridge
}

type bridge struct {
	topic  string
	fields []driver.Field // of the subscription's pattern
}

// reaches reports whether a bridged message can have all of a route's fields.
func (b bridge) reaches(pattern string) bool {
	_, fields, _ := driver.ParsePattern(pattern) // a route's pattern is valid
	return !slices.ContainsFunc(fields, func(f driver.Field) bool {
		key, _, _ := strings.Cut(driver.FoldKey(f.Key), ".")
		same := func(other string) bool { return driver.FoldKey(other) == key || other == f.Key }
		return !slices.ContainsFunc(messageFields, same) && !slices.ContainsFunc(b.fields, func(own driver.Field) bool {
			return same(own.Key) && (f.Value == nil || f.Key == "topic" || string(f.Value) == string(own.Value))
		})
	})
}

// add lists a subscription. On a host that has not started, the routes that it has so far become local too.
func (b *bridges) add(host *core.Host, subject string, fields []driver.Field) error {
	entry := bridge{topicOf(subject), fields}
	b.mu.Lock()
	if !slices.ContainsFunc(b.list, func(other bridge) bool { return reflect.DeepEqual(other, entry) }) {
		b.list = append(b.list, entry)
	}
	b.mu.Unlock()
	if err := host.Hook(core.Hook{Name: pluginID, Route: b.keepLocal}); !errors.Is(err, driver.ErrStarted) {
		return err
	}
	return nil
}

func (b *bridges) covers(topic, pattern string) bool {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return slices.ContainsFunc(b.list, func(entry bridge) bool { return wildcard.Covers(entry.topic, topic) && entry.reaches(pattern) })
}

// keepLocal keeps an action off NATS if all of its topic is bridged.
func (b *bridges) keepLocal(route *core.Route) ([]core.RouteOption, error) {
	if info := route.Info(); !info.Listener && b.covers(info.Topic, info.Pattern) {
		return []core.RouteOption{core.Local()}, nil
	}
	return nil, nil
}

// refuse turns away a call from outside to an action that keepLocal could not hide:
// one that was already served, or whose wildcard also takes other topics.
func (b *bridges) refuse(req *core.Request) error {
	if !strings.HasPrefix(req.Topic, bridgeTopic+".") || !b.covers(req.Topic, req.Pattern) || req.Route.Info().Listener {
		return nil
	}
	return core.ErrForbidden.Withf("%s takes only the messages that its own host reads from the stream", req.Pattern)
}
