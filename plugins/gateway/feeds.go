package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/connect"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/auth"
	"github.com/patchbay-go/patchbay/plugins/gateway/internal/feed"
)

// source is where a feed's messages come from.
type source struct {
	hub   *feed.Hub
	store *feed.Store // nil for events
}

// addFeeds gives each feed its source. Feeds of the same events share a listener.
func (g *Gateway) addFeeds() (problems error) {
	byPattern := map[string][]*route{}
	for _, rt := range g.routes {
		if rt.isFeed() {
			rt.source = &source{hub: feed.NewHub(g.budget)}
		}
		if rt.Events != "" {
			pattern := rt.patternOn(rt.filter())
			byPattern[pattern] = append(byPattern[pattern], rt)
		} else if rt.Durable != "" {
			rt.source.store = feed.NewStore(rt.filter(), rt.source.hub, rt.frame)
		}
	}
	for _, pattern := range slices.Sorted(maps.Keys(byPattern)) {
		// With a type that has no topic field, the host leaves the body as it was published.
		_, err := core.DefineEvent[struct{}](pattern).On(g.host, func(ctx context.Context, _ struct{}) error {
			req := core.RequestFrom(ctx)
			for _, rt := range byPattern[pattern] {
				rt.source.hub.Publish(rt.frame(req.Topic, req.Body, feed.Position{}))
			}
			return nil
		}, core.Broadcast(), core.Limit(core.Limits{Concurrency: 1}), auth.Public())
		problems = errors.Join(problems, err)
	}
	return problems
}

// followStores starts the durable feeds.
func (g *Gateway) followStores() error {
	where, _ := core.Decoration[connect.JetStream](g.host)
	prefix := cmp.Or(where.APIPrefix, g.host.Config().JetStreamPrefix, jetstream.DefaultAPIPrefix)
	if where.Domain != "" {
		prefix = "$JS." + where.Domain + ".API"
	}
	for _, rt := range g.routes {
		if rt.Durable == "" {
			continue
		}
		if g.host.Conn() == nil {
			return errors.New("a durable feed needs a NATS connection")
		}
		js, err := jetstream.NewWithAPIPrefix(g.host.Conn(), prefix)
		if err != nil {
			return err
		}
		warn := func(err error) { g.warn(rt, "a feed cannot read its durable subject", "error", err) }
		g.cleanups = append(g.cleanups, rt.source.store.Start(js, warn))
	}
	return nil
}

// frame returns a message as a server-sent event, and the key of the viewers that it is for.
func (rt *route) frame(subject string, body []byte, at feed.Position) (key string, _ *feed.Frame) {
	text := make([]byte, 0, len(body)+48)
	if at != (feed.Position{}) {
		text = append(at.Append(append(text, "id: "...)), '\n')
	}
	data := body
	if !utf8.Valid(body) || !json.Valid(body) {
		data, _ = json.Marshal(body) // as base64, which cannot fail
	}
	f := &feed.Frame{Data: append(append(append(text, "data: "...), oneLine(data)...), "\n\n"...), At: at}

	var members map[string]json.RawMessage
	parts := strings.Split(subject, ".")
	key = rt.key(func(name string) (string, bool) {
		if i := slices.Index(rt.topic, "{"+name+"}"); i >= 0 && i < len(parts) {
			return parts[i], true
		}
		if members == nil {
			_ = codec.Unmarshal(body, &members) // anything but an object has no fields
		}
		return scalarText(member(members, name))
	})
	return key, f
}

// key joins the values that a feed is filtered by. It is "" if one is missing.
func (rt *route) key(valueOf func(name string) (string, bool)) string {
	key := []byte("=")
	for _, name := range rt.bound {
		value, ok := valueOf(name)
		if !ok {
			return ""
		}
		key = strconv.AppendQuote(key, value)
	}
	return string(key)
}

// member finds a field as Go does, whatever its letter case. It returns nil if that is ambiguous.
func member(members map[string]json.RawMessage, name string) (found json.RawMessage) {
	if value, ok := members[name]; ok {
		return value
	}
	for key, value := range members {
		if driver.FoldKey(key) != driver.FoldKey(name) {
			continue
		}
		if found != nil {
			return nil
		}
		found = value
	}
	return found
}
