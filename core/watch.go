package core

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/internal/link"
	"github.com/patchbay-go/patchbay/internal/wire"
)

const (
	// watchEvery paces the host's housekeeping, and is how late a default deadline can be.
	watchEvery = 50 * time.Millisecond
	// doubtAfter is how long a call to no known route waits before the host asks who got it.
	doubtAfter = 50 * time.Millisecond
	// trustFor is how long a topic with a subscriber that may answer is not asked about again.
	trustFor = 5 * time.Second
)

func (h *Host) every(period time.Duration, do func()) {
	h.background.Go(func() {
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				do()
			case <-h.open.Done():
				return
			}
		}
	})
}

func (h *Host) sweep() {
	at := now()
	h.pending.expire(at)
	h.cancels.expire(at)
	h.workers.thin()
}

// connWatcher finds out what a borrowed connection tells only its owner.
type connWatcher struct {
	host     *Host
	lastErr  error
	noTraces bool
	trusted  map[string]time.Duration
}

func (cw *connWatcher) look() {
	h := cw.host
	if limit := h.link.MaxPayload(); limit > 0 {
		h.maxPayload.Store(limit)
	}
	if denied := h.link.DeniedSince(&cw.lastErr); denied != nil {
		cw.onDenied(denied)
	}
	if !cw.noTraces && h.link.CanTrace() {
		for _, topic := range cw.doubted() {
			cw.trace(topic)
		}
	}
}

// onDenied handles permissions that were taken away, or that no check waited for.
func (cw *connWatcher) onDenied(denied *link.Denied) {
	h := cw.host
	if !h.isOwnSubject(denied.Subject) {
		h.warn("permission denied", "error", denied)
	}
	// The sender may be waiting for this very verdict, and then knows that its call did not run.
	if denied.Publish {
		h.calls.put(&waiter{denied: denied})
	}
}

func (cw *connWatcher) doubted() (topics []string) {
	const perLook = 8
	at := now()
	maps.DeleteFunc(cw.trusted, func(_ string, until time.Duration) bool { return until < at })
	cw.host.pending.resolveWhere(func(w *waiter) (outcome, bool) {
		switch {
		case w.doubtAt == 0 || w.doubtAt > at || slices.Contains(topics, w.topic):
		case cw.trusted[w.topic] != 0:
			w.doubtAt = 0 // someone may be working on it
		case len(topics) < perLook:
			topics = append(topics, w.topic)
		}
		return outcome{}, false
	})
	return topics
}

// trace ends the calls to a topic that has only listeners or streams. Any
// subscriber keeps the server from saying "no responders".
func (cw *connWatcher) trace(topic string) {
	h := cw.host
	ctx, cancel := context.WithTimeout(h.open, time.Second)
	defer cancel()
	began := now()
	isListener := func(queue string) bool { return strings.HasPrefix(queue, listenerQueue) }
	mute, others, err := h.link.Receivers(ctx, topic, isListener)
	if err == nil && mute > 0 && others == 0 {
		// A host that drains has left the topic subject, but not this one.
		_, others, err = h.link.Receivers(ctx, wire.Subject(wire.Cancel, wire.All, topic), isListener)
	}
	if denied, ok := errors.AsType[*link.Denied](err); ok && denied.Subject != topic {
		cw.noTraces = true
	}
	if err != nil || mute == 0 || others > 0 {
		cw.trusted[topic] = now() + trustFor
		return
	}
	h.pending.resolveWhere(func(w *waiter) (outcome, bool) {
		return outcome{status: nobodyThere, unsure: true}, w.doubtAt != 0 && w.topic == topic && w.doubtAt < began
	})
}
