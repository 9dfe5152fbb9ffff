package natsrpc

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/internal/wire"
	"github.com/patchbay-go/patchbay/natsconn"
)

const (
	// doubtAfter is how long a call to no known route waits before the host asks who got it.
	doubtAfter = 50 * time.Millisecond
	// trustFor is how long a topic with a subscriber that may answer is not asked about again.
	trustFor = 5 * time.Second
)

// connWatcher finds out what a borrowed connection tells only its owner.
type connWatcher struct {
	*client
	lastErr    error
	watchersAt time.Duration
	trusted    map[string]time.Duration
}

func (cw *connWatcher) look() {
	if limit := cw.Conn.MaxPayload(); limit > 0 {
		cw.maxPayload.Store(limit)
	}
	// Permissions may have been taken away, or no check may have waited for them.
	if denied := cw.Conn.DeniedSince(&cw.lastErr); denied != nil {
		if !cw.isPlumbing(denied.Subject) {
			cw.Warn("permission denied", "error", denied)
		}
		if denied.Publish {
			cw.tellSender(func(s *sender) { s.failSent(denied) })
		}
	}
	if now := clock.Now(); now >= cw.watchersAt && cw.lookForWatchers() {
		cw.watchersAt = now + time.Second
	}
	for _, topic := range cw.doubted() {
		cw.trace(topic)
	}
}

func (cw *connWatcher) doubted() (topics []string) {
	const perLook = 8
	at := clock.Now()
	maps.DeleteFunc(cw.trusted, func(_ string, until time.Duration) bool { return until < at })
	cw.calls.Each(func(w *call) bool {
		switch {
		case w.State.doubtAt == 0 || w.State.doubtAt > at || slices.Contains(topics, w.Topic):
		case cw.trusted[w.Topic] != 0:
			w.State.doubtAt = 0 // someone may be working on it
		case len(topics) < perLook:
			topics = append(topics, w.Topic)
		}
		return false
	})
	return topics
}

// trace ends the calls to a topic that has only listeners, streams or watchers. Any
// subscriber keeps the server from saying "no responders".
func (cw *connWatcher) trace(topic string) {
	ctx, cancel := context.WithTimeout(cw.life, time.Second)
	defer cancel()
	began := clock.Now()
	found, err := cw.Conn.Receivers(ctx, topic)
	mute := err == nil && !mayAnswer(found) && found.Streams+found.Watchers+len(found.Queues) > 0
	if mute {
		// A host that drains has left the topic subject, but not this one.
		found, err = cw.Conn.Receivers(ctx, wire.Subject(wire.Cancel, wire.All, topic))
	}
	if err != nil || !mute || mayAnswer(found) {
		cw.trusted[topic] = clock.Now() + trustFor
		return
	}
	cw.calls.Each(func(w *call) bool {
		unheard := w.State.doubtAt != 0 && w.Topic == topic && w.State.doubtAt < began
		if unheard {
			w.Reply.Err = driver.ErrUnavailable.Withf("nobody serves topic %q", topic) // but someone may have
		}
		return unheard
	})
}

func mayAnswer(r natsconn.Receivers) bool {
	return r.Hidden || r.Plain > 0 || slices.ContainsFunc(r.Queues, func(queue string) bool { return !strings.HasPrefix(queue, wire.ListenerQueue) })
}

// orphans fails the calls of a Watched kind whose instance is dead or hung. Nobody knows
// who has a call that went to the topic subject, so that one still waits for its deadline.
type orphans struct {
	*client
	gone map[destination]bool // at the last look
}

// look takes two turns to give an instance up: one that has just said goodbye looks hung.
func (o *orphans) look() {
	gone := map[destination]bool{}
	o.calls.Each(func(w *call) bool {
		if w.State.host != "" && w.State.message.Kind.Has(driver.Watched) {
			gone[destination{w.State.host, w.Topic}] = false
		}
		return false
	})
	for at := range gone {
		gone[at] = o.isGone(at)
	}
	o.calls.Each(func(w *call) bool {
		at := destination{w.State.host, w.Topic}
		orphaned := gone[at] && o.gone[at] && w.State.message.Kind.Has(driver.Watched)
		if orphaned {
			w.Reply.Err = driver.ErrUnavailable.Withf("instance %s is gone, and may have run the call", at.host)
		}
		return orphaned
	})
	o.gone = gone
}

func (o *orphans) isGone(at destination) bool {
	if o.Gossip.Use(at.topic, at.host); o.Gossip.Knows(at.host, at.topic) || o.Table.Coverage(at.topic) == table.Unknown {
		return false
	}
	ctx, cancel := context.WithTimeout(o.life, time.Second)
	defer cancel()
	listens := func(subject string) bool {
		found, _ := o.Conn.Receivers(ctx, subject) // empty if it fails
		return slices.Contains(found.Queues, at.host)
	}
	// One that finishes its last calls still hears cancellations, and takes no more calls.
	finishing := listens(wire.Subject(wire.Cancel, wire.All, at.topic)) && !listens(at.subject())
	return !finishing && o.Conn.IsConnected()
}
