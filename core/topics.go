package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/patchbay-go/patchbay/internal/directory"
	"github.com/patchbay-go/patchbay/internal/link"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/wire"
)

const (
	// changeTime bounds an Add on a running host.
	changeTime = 15 * time.Second
	// parallelTopics is how many topics are joined or left at once.
	parallelTopics = 64
)

// topic holds the subscriptions behind one topic's routes. Host.change guards it.
type topic struct {
	name           string
	actions        int
	direct, cancel link.Subs
	groups         map[groupKey]*group
}

type groupKey struct {
	queue    string
	listener bool
}

type group struct {
	subs   link.Subs
	routes int
}

// onNATS reports whether the host itself subscribes for the route.
func (r *Route) onNATS() bool {
	return !r.opts.local && r.host.transportOf(r.pattern.Topic) == nil
}

// activate makes registered routes reachable.
func (h *Host) activate(ctx context.Context, routes []*Route) error {
	byTopic := map[*topic][]*Route{}
	for _, r := range routes {
		r.prepare()
		h.index(r)
		name := r.pattern.Topic
		if t := h.transportOf(name); t != nil && !r.opts.local {
			var err error
			if r.unsubscribe, err = t.Serve(ctx, r); err != nil {
				return fmt.Errorf("route %s: %w", r.pattern, err)
			}
		}
		if !r.onNATS() {
			continue
		}
		if h.topics[name] == nil {
			h.topics[name] = &topic{name: name, groups: map[groupKey]*group{}}
		}
		t := h.topics[name]
		t.count(r, +1)
		byTopic[t] = append(byTopic[t], r)
	}
	var joins errgroup.Group
	joins.SetLimit(parallelTopics)
	for t, routes := range byTopic {
		joins.Go(func() error {
			if err := h.join(ctx, t, routes); err != nil {
				return AsError(fmt.Errorf("serving topic %q: %w", t.name, err))
			}
			return nil
		})
	}
	return joins.Wait()
}

func (t *topic) count(r *Route, change int) *group {
	key := groupKey{r.queue, r.listener}
	if t.groups[key] == nil {
		t.groups[key] = &group{}
	}
	g := t.groups[key]
	if g.routes += change; g.routes == 0 {
		delete(t.groups, key)
	}
	if !r.listener {
		t.actions += change
	}
	r.counted = change > 0
	return g
}

// join opens the direct subject, tells the other hosts, and only then takes
// messages on the topic subject, when it knows where each one belongs.
func (h *Host) join(ctx context.Context, t *topic, routes []*Route) (err error) {
	var actions []directory.Own[*Route]
	for _, r := range routes {
		if !r.listener {
			actions = append(actions, directory.Own[*Route]{Pattern: r.pattern, Queue: r.queue, Timeout: r.timeout, Handle: r})
		}
	}
	if len(actions) > 0 && h.link != nil && t.direct == nil {
		subs, err := h.link.Listen(ctx,
			link.Want{Subject: wire.Subject(wire.Cancel, wire.All, t.name), Queue: h.id, Handler: h.cancels.receive},
			link.Want{Subject: wire.Subject(wire.Call, h.id, t.name), Queue: h.id, Handler: h.onDirect, Length: backlogLength, Bytes: backlogBytes})
		if err != nil {
			return err
		}
		t.cancel, t.direct = subs[:1], subs[1:]
	}
	if len(actions) > 0 {
		if err := h.dir.Add(ctx, t.name, actions); err != nil {
			return err
		}
	}
	fresh := false
	for key, g := range t.groups {
		if g.subs != nil || h.link == nil {
			continue
		}
		want := link.Want{Subject: t.name, Queue: key.queue, Handler: h.onTopic, Length: backlogLength, Bytes: backlogBytes}
		if key.listener {
			want = link.Want{Subject: t.name, Queue: key.queue, Handler: h.onEvent}
		}
		if g.subs, err = h.link.Listen(ctx, want); err != nil {
			return err
		}
		fresh = true
	}
	if fresh {
		h.link.Settle(ctx)
	}
	return nil
}

// withdraw undoes register and as much of activate as was done.
func (h *Host) withdraw(ctx context.Context, r *Route) (err error) {
	h.mu.RLock()
	held := h.routes[r.key()] == r
	h.mu.RUnlock()
	if !held {
		return nil
	}
	if r.listener {
		r.lane.drain()
	}
	err = r.leaveTransport(ctx)
	if t := h.topics[r.pattern.Topic]; r.counted {
		if g := t.count(r, -1); g.routes == 0 {
			h.drain(ctx, g.subs)
		}
		if !r.listener {
			err = errors.Join(err, h.dir.Remove(ctx, r.pattern))
		}
		if !r.listener && t.actions == 0 {
			_, leaveErr := h.leave(ctx, t)
			err = errors.Join(err, leaveErr)
			r.cancels, t.cancel = t.cancel, nil // its last calls may still be cancelled
			h.dir.Vacate(t.name)
		}
		if len(t.groups) == 0 {
			delete(h.topics, t.name)
		}
	}
	h.unindex(r)
	r.lane.close(false)
	if r.lane.load() > 0 {
		h.removed = append(slices.DeleteFunc(h.removed, func(old *Route) bool { return old.lane.load() == 0 }), r)
	}
	return err
}

func (r *Route) leaveTransport(ctx context.Context) error {
	stop := r.unsubscribe
	if r.unsubscribe = nil; stop == nil {
		return nil
	}
	return stop(ctx)
}

// leave turns callers to the other holders, and then takes what they had already sent.
func (h *Host) leave(ctx context.Context, t *topic) (left int, err error) {
	if t.direct == nil {
		return 0, nil
	}
	err = h.dir.Leave(ctx, t.name)
	h.link.Settle(ctx)
	left, t.direct = h.drain(ctx, t.direct), nil
	return left, err
}

func (h *Host) drain(ctx context.Context, subs link.Subs) (left int) {
	if len(subs) == 0 {
		return 0
	}
	return h.link.Drain(ctx, subs)
}

// index enters a route in the host's own tables.
func (h *Host) index(r *Route) {
	h.mu.Lock()
	defer h.mu.Unlock()
	r.live = true
	if r.opts.local {
		h.hasPrivate.Store(true)
	}
	if !r.listener {
		h.actionIndex(r).Add(r.pattern, r)
		return
	}
	set := h.listenerSets[r.pattern.String()]
	if set == nil {
		set = &listeners{}
		h.listenerSets[r.pattern.String()] = set
		h.listening.Add(r.pattern, set)
	}
	set.routes = append(set.routes, r)
}

func (h *Host) unindex(r *Route) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.routes, r.key())
	switch set := h.listenerSets[r.pattern.String()]; {
	case !r.live:
	case !r.listener:
		h.actionIndex(r).Remove(r.pattern)
	case len(set.routes) > 1:
		set.routes = slices.DeleteFunc(set.routes, func(other *Route) bool { return other == r })
	default:
		delete(h.listenerSets, r.pattern.String())
		h.listening.Remove(r.pattern)
	}
}

func (h *Host) actionIndex(r *Route) *pattern.Index[*Route] {
	if r.opts.local {
		return &h.private
	}
	return &h.exposed
}
