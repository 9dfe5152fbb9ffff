package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/internal/clock"
)

// Stop closes intake, finishes accepted calls with their nested acts, and
// flushes. If ctx ends first, it cancels what is left and says how much that
// was. The host's routes stay reserved. Stopping again does nothing.
func (h *Host) Stop(ctx context.Context) error {
	defer context.AfterFunc(ctx, h.life.interrupt)()
	if err := h.life.mu.lockWithin(ctx, "a start or a stop"); err != nil {
		h.life.interrupt()
		return err
	}
	defer h.life.mu.Unlock()
	if h.life.state.Load() == stopped {
		return nil
	}
	return h.stop(ctx)
}

func (h hostDriver) Drain(ctx context.Context) error {
	defer context.AfterFunc(ctx, h.life.interrupt)()
	if err := h.life.mu.lockWithin(ctx, "a start or a stop"); err != nil {
		h.life.interrupt()
		return err
	}
	defer h.life.mu.Unlock()
	if state := h.life.state.Load(); state != prepared && state != running {
		return nil
	}
	return errors.Join(h.closeHooks(ctx), h.drain(ctx, closed, fromAction))
}

func (h *Host) stop(ctx context.Context) error {
	h.plugins.seal(h.innermost)
	closeErr := h.closeHooks(ctx)
	drainErr := h.drain(ctx, draining, fromAction, fromProcess)
	errs := []error{closeErr, drainErr}

	// What follows releases resources, so it gets time even if ctx has none.
	cleanup := ctx
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		cleanup, cancel = context.WithTimeout(context.WithoutCancel(ctx), undoTime)
		defer cancel()
	}
	for _, hook := range slices.Backward(h.life.started) {
		errs = append(errs, h.runStep(cleanup, hook.Name, hook.Stop))
	}
	h.life.state.Store(stopped)
	if !clock.Await(ctx, func() bool { return h.outgoing() == 0 }) && drainErr == nil {
		errs = append(errs, fmt.Errorf("stop abandoned %d outgoing calls: %w", h.outgoing(), ctx.Err()))
	}
	why := ErrUnavailable.Withf("the host of %q has stopped", h.Name())
	if h.nats != nil {
		closing, cancel := withGrace(ctx)
		defer cancel()
		errs = append(errs, h.changeTransport(closing, func() error { h.taps.remote.Stop(closing); return h.nats.Close(closing) }))
		h.nats.EndCalls(why)
	}
	h.life.abandoned.Store(true)
	if h.life.abandon(); h.life.endSweep != nil {
		h.life.endSweep()
	}
	h.local.Close(why)
	h.workers.Close()
	return errors.Join(errs...)
}

// withGrace gives the last replies a moment to leave, even if ctx has ended.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx.Err() == nil {
		return ctx, func() {}
	}
	return context.WithTimeout(context.WithoutCancel(ctx), 500*time.Millisecond)
}

func (h *Host) closeHooks(ctx context.Context) (err error) {
	h.life.ready.Store(false)
	for _, hook := range slices.Backward(h.life.open) {
		err = errors.Join(err, h.runStep(ctx, hook.Name, hook.Close))
	}
	h.life.open = nil
	return err
}

// drain closes intake, and waits for the accepted calls of some classes and for the
// listeners. Those go last, so that they still get the events of the last calls.
func (h *Host) drain(ctx context.Context, state int32, first ...class) error {
	closeIntake := func(listeners bool) error {
		h.routes.change.Lock()
		defer h.routes.change.Unlock()
		return h.leave(ctx, slices.DeleteFunc(h.Routes(), func(r *Route) bool { return r.listener != listeners }), false)
	}
	if h.life.state.Store(state); h.nats != nil {
		_ = h.changeTransport(ctx, h.nats.Hide) // the next step reports a stall
	}
	err := closeIntake(false)
	h.await(ctx, first...)
	err = errors.Join(err, closeIntake(true))
	if left := h.await(ctx, append(first, fromListener)...); left > 0 {
		err = errors.Join(err, fmt.Errorf("stop abandoned %d calls: %w", left, ctx.Err()))
		h.abandonCalls()
	}
	return err
}

// await waits for the accepted calls of some classes, and returns how many are left.
func (h *Host) await(ctx context.Context, classes ...class) (left int64) {
	clock.Await(ctx, func() bool {
		left = 0
		for _, class := range classes {
			left += h.life.active[class].Load()
		}
		return left == 0
	})
	return left
}

func (h *Host) outgoing() int {
	if h.nats == nil {
		return h.local.Len()
	}
	return h.local.Len() + h.nats.Pending()
}

// abandonCalls cancels running calls and refuses waiting ones.
func (h *Host) abandonCalls() {
	h.life.abandoned.Store(true)
	h.life.abandon()
	h.routes.change.Lock()
	defer h.routes.change.Unlock()
	for _, r := range append(h.Routes(), h.routes.removed...) {
		r.queue.Close(true)
	}
	// Handlers that honour their context get to tell their callers.
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	h.await(ctx, fromAction, fromListener, fromProcess)
}
