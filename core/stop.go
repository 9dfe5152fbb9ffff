package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/patchbay-go/patchbay/internal/link"
)

// Stop closes intake, finishes accepted calls with their nested acts, and
// flushes. If ctx ends first, it cancels what is left and says how much that
// was. The host's routes stay reserved. Stopping again does nothing.
func (h *Host) Stop(ctx context.Context) error {
	h.lifecycle.Lock()
	defer h.lifecycle.Unlock()
	if h.state.Load() == stopped {
		return nil
	}
	return h.stop(ctx)
}

func (h *Host) stop(ctx context.Context) error {
	var errs []error
	h.ready.Store(false)
	for _, hook := range slices.Backward(h.openHooks) {
		errs = append(errs, hook.run(ctx, hook.Close))
	}
	h.mu.Lock()
	h.sealed = true
	h.state.Store(draining)
	h.mu.Unlock()
	h.discoverySubs.Close()

	// Listeners go last, so that they still get the events of the last calls.
	left := h.closeIntake(ctx, false)
	link.Await(ctx, func() bool { return h.active[fromAction].Load() == 0 })
	left += h.closeIntake(ctx, true)
	link.Await(ctx, func() bool { return h.accepted() == 0 })
	if left += h.accepted(); left > 0 {
		errs = append(errs, fmt.Errorf("stop abandoned %d calls: %w", left, ctx.Err()))
		h.abandon()
	}

	// What follows releases resources, so it gets time even if ctx has none.
	cleanup := ctx
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		cleanup, cancel = context.WithTimeout(context.WithoutCancel(ctx), undoTime)
		defer cancel()
	}
	for _, hook := range slices.Backward(h.startedHooks) {
		errs = append(errs, hook.run(cleanup, hook.Stop))
	}
	h.state.Store(stopped)
	if !link.Await(ctx, func() bool { return h.pending.len() == 0 }) && left == 0 {
		errs = append(errs, fmt.Errorf("stop abandoned %d outgoing calls: %w", h.pending.len(), ctx.Err()))
	}
	return errors.Join(append(errs, h.release(cleanup))...)
}

func (h *Host) accepted() int64 { return h.active[fromAction].Load() + h.active[fromListener].Load() }

// closeIntake drains the subscriptions of actions or of listeners, and returns
// how many messages it had no time for.
func (h *Host) closeIntake(ctx context.Context, listeners bool) int64 {
	h.change.Lock()
	defer h.change.Unlock()
	var left atomic.Int64
	var leaving errgroup.Group
	leaving.SetLimit(parallelTopics)
	for _, r := range h.Routes() {
		if r.listener && listeners {
			r.lane.drain()
		}
		if r.listener == listeners && r.unsubscribe != nil {
			leaving.Go(func() error { return r.leaveTransport(ctx) })
		}
	}
	for _, t := range h.topics {
		leaving.Go(func() (err error) {
			var subs link.Subs
			for key, g := range t.groups {
				if key.listener == listeners {
					subs, g.subs = append(subs, g.subs...), nil
				}
			}
			n, more := h.drain(ctx, subs), 0
			if !listeners {
				more, err = h.leave(ctx, t)
			}
			left.Add(int64(n + more))
			return err
		})
	}
	if err := leaving.Wait(); err != nil {
		h.log.Warn("other hosts may not know yet that this one stops", "error", err)
	}
	return left.Load()
}

// abandon cancels running calls and refuses waiting ones.
func (h *Host) abandon() {
	h.abandoned.Store(true)
	h.endLife()
	h.change.Lock()
	defer h.change.Unlock()
	for _, r := range append(h.Routes(), h.removed...) {
		r.lane.close(true)
	}
	h.relays.close(true)
	// Handlers that honour their context get to tell their callers.
	ctx, cancel := context.WithTimeout(context.Background(), 2*watchEvery)
	defer cancel()
	link.Await(ctx, func() bool { return h.accepted() == 0 })
}

// release sends what is left to send, and ends every goroutine.
func (h *Host) release(ctx context.Context) (err error) {
	if h.link != nil && h.link.IsConnected() && h.inboxSubs != nil {
		link.Await(ctx, func() bool { return h.calls.idle() && h.replies.idle() })
		err = h.link.Sync(ctx)
	}
	h.abandoned.Store(true)
	h.endLife()
	h.shut()
	h.background.Wait()
	h.pending.close(func() *Error { return ErrUnavailable.Withf("the host of %q has stopped", h.cfg.Name) })
	h.dir.Close()
	h.inboxSubs.Close()
	h.change.Lock()
	defer h.change.Unlock()
	for _, t := range h.topics {
		t.cancel.Close()
	}
	h.workers.close()
	return err
}
