package core

import (
	"context"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/internal/wire"
)

// FailOrphans makes the host's calls of one kind fail with ErrUnavailable once
// the instance that has them is dead or hung, which takes about five heartbeats.
// It is for a plugin whose deadlines are too long to wait for. The handler may
// have run. An instance that is stopping gets to finish, if a trace can show that.
//
// Nobody knows who has a call that went to the topic subject, so that one still
// waits for its deadline. After Winner, a topic's calls go direct where they can.
func (h *Host) FailOrphans(kind Kind) error {
	return h.Hook(Hook{Name: "orphans", Start: func(context.Context) error {
		if h.link != nil {
			h.every(h.cfg.Heartbeat, (&orphans{host: h, kind: kind}).look)
		}
		return nil
	}})
}

// callee is an instance that has calls on a topic.
type callee struct{ host, topic string }

type orphans struct {
	host *Host
	kind Kind
	gone map[callee]bool // at the last look
}

// look takes two turns to give an instance up: one that has just said goodbye looks hung.
func (o *orphans) look() {
	h, gone := o.host, map[callee]bool{}
	h.pending.resolveWhere(func(w *waiter) (outcome, bool) {
		if at, ok := o.calleeOf(w); ok {
			gone[at] = false
		}
		return outcome{}, false
	})
	for at := range gone {
		gone[at] = h.isGone(at)
	}
	h.pending.resolveWhere(func(w *waiter) (outcome, bool) {
		if at, ok := o.calleeOf(w); ok && gone[at] && o.gone[at] {
			return outcome{err: ErrUnavailable.Withf("instance %s is gone, and may have run the call", at.host)}, true
		}
		return outcome{}, false
	})
	o.gone = gone
}

func (o *orphans) calleeOf(w *waiter) (callee, bool) {
	// Until a call has left the queue, its caller may still be writing its frame.
	sent := w.host != "" && w.progress.Load() != queued
	return callee{w.host, w.topic}, sent && Kind(w.frame.Kind) == o.kind
}

func (h *Host) isGone(at callee) bool {
	ctx, cancel := context.WithTimeout(h.open, time.Second)
	defer cancel()
	entries, err := h.Table(ctx, at.topic)
	listed := slices.ContainsFunc(entries, func(e Entry) bool {
		return slices.ContainsFunc(e.Holders, func(holder Instance) bool { return holder.ID == at.host })
	})
	if err != nil || listed {
		return false
	}
	listens := func(subject string) bool {
		if !h.link.CanTrace() {
			return false
		}
		n, _, _ := h.link.Receivers(ctx, subject, func(queue string) bool { return queue == at.host }) // 0 if it fails
		return n > 0
	}
	// One that finishes its last calls still hears cancellations, and takes no more calls.
	finishing := listens(wire.Subject(wire.Cancel, wire.All, at.topic)) && !listens(wire.Subject(wire.Call, at.host, at.topic))
	return !finishing && h.link.IsConnected()
}
