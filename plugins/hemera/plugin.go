// Package hemera lets a host take the place of a Node Hemera service, or call
// one. On the listed topics it speaks Hemera's envelope and joins Hemera's
// queue group, so a service can move to Go one replica at a time.
package hemera

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/wildcard"
)

const (
	id = "hemera"
	// noteStream marks the routes of requestmany's streams.
	noteStream = "patchbay.stream"
	// durablePrefix starts the topic under which streaming shows a subject to middleware.
	durablePrefix = "natss."
)

// Plugin enables the package in a program built on package app.
var Plugin = core.Plugin[Config, *Bridge]{
	ID: id, Summary: "Speaks Node Hemera's protocol on chosen topics.", New: New, Commands: commands, InClients: true,
}

// Config is the plugin's settings.
type Config struct {
	Topics []string `json:"topics" doc:"Topics that are shared with Hemera; * and > can follow the first token. Every host that uses one must list it."`
}

// Bridge carries a host's Hemera topics.
type Bridge struct {
	host     *core.Host
	topics   []string
	log      *slog.Logger
	warnings rate.Sometimes
	callers  sync.Map // the *replyMeta of each call with ReplyMeta, by its callerHeader

	groups map[groupKey]*group // only Serve and Leave use it, which never overlap
}

// New adds the plugin to a host. If it lists topics, the host needs a connection to start.
func New(host *core.Host, cfg Config) (*Bridge, error) {
	b := &Bridge{
		host: host, log: host.Logger().With("plugin", id),
		warnings: rate.Sometimes{First: 10, Interval: time.Second}, groups: map[groupKey]*group{},
	}
	if err := core.Decorate(host, b); err != nil {
		return nil, err
	}
	for _, topic := range cfg.Topics {
		if err := b.list(topic); err != nil {
			return nil, err
		}
	}
	return b, host.Hook(core.Hook{Name: id, Route: b.adapt, Call: b.calling, Start: b.checkConnection})
}

// From returns the host's bridge.
func From(host *core.Host) (*Bridge, bool) { return core.Decoration[*Bridge](host) }

func (b *Bridge) checkConnection(context.Context) error {
	if len(b.topics) > 0 && b.host.Conn() == nil {
		return errors.New("the host has no NATS connection to reach Node services through")
	}
	return nil
}

func (b *Bridge) list(topic string) error {
	if slices.Contains(b.topics, topic) {
		return nil
	}
	if first, _, _ := strings.Cut(topic, "."); first == "*" || first == ">" {
		return fmt.Errorf("hemera: topic %q starts with a wildcard, which would also take NATS's and Patchbay's own subjects", topic)
	}
	if err := b.host.Driver().SetTransport(topic, transport{b}); err != nil {
		return fmt.Errorf("hemera: topic %q: %w", topic, err)
	}
	b.topics = append(b.topics, topic)
	return nil
}

// lists reports whether one listed topic covers all of topic.
func (b *Bridge) lists(topic string) bool {
	return slices.ContainsFunc(b.topics, func(listed string) bool { return wildcard.Covers(listed, topic) })
}

func sharedQueue(topic string) string { return "queue." + topic }

// adapt puts a listed topic's actions into Hemera's queue group.
func (b *Bridge) adapt(r *core.Route) ([]core.RouteOption, error) {
	info := r.Info()
	if !b.lists(info.Topic) {
		i := slices.IndexFunc(b.topics, func(topic string) bool { return wildcard.Overlap(info.Topic, topic) })
		if i >= 0 && !info.Local {
			return nil, core.ErrInvalid.Withf("its wildcard overlaps the Hemera topic %q, where it would get raw envelopes; list its topic too", b.topics[i])
		}
		return nil, nil
	}
	if info.Listener {
		return nil, nil
	}
	if info.Notes[noteStream] != "" && !info.Local {
		return nil, core.ErrInvalid.Withf("Hemera has no streams, so nobody could call it on topic %q; use an action with hemera.Next", info.Topic)
	}
	opts := []core.RouteOption{core.Use(b.allowReplies)}
	if info.Queue == driver.ActionQueue {
		opts = append(opts, core.Queue(sharedQueue(info.Topic)))
	}
	return opts, nil
}

// warn logs what traffic can cause, at a rate that traffic cannot raise.
func (b *Bridge) warn(msg, topic string, err error) {
	b.warnings.Do(func() { b.log.Warn(msg, "topic", topic, "error", err) })
}
