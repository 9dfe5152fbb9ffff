package core

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
)

// The states of a host, in order.
const (
	created  int32 = iota
	starting       // it can call
	prepared       // its routes answer its own calls
	running        // they answer everyone's
	closed         // they answer only its own again
	draining       // they answer only the calls that accepted ones make
	stopped
)

// undoTime bounds clean-up whose context has already ended.
const undoTime = 5 * time.Second

// lifecycle is where a host stands between New and the end of Stop.
type lifecycle struct {
	state     atomic.Int32
	ready     atomic.Bool           // from the last Open hook until Stop
	active    [classes]atomic.Int64 // accepted calls
	calls     context.Context       // ends when they are abandoned
	abandon   context.CancelFunc
	abandoned atomic.Bool
	changes   context.Context // see interruptible
	interrupt context.CancelFunc

	// mu orders Start and Stop. It is taken before the registry's locks.
	mu            turn
	started, open []Hook
	endSweep      func()
}

func (h *Host) notRunning() *Error {
	if h.life.state.Load() < running {
		return driver.Refuse(ErrUnavailable, "the host of %q has not started", h.Name())
	}
	return driver.Refuse(ErrUnavailable, "the host of %q has stopped", h.Name())
}

// Start serves the routes added so far. If it fails, it undoes what it had
// started, and the host is stopped.
func (h *Host) Start(ctx context.Context) error {
	if err := h.life.mu.lockWithin(ctx, "a start or a stop"); err != nil {
		return err
	}
	defer h.life.mu.Unlock()
	if h.life.state.Load() != prepared {
		if err := h.prepare(ctx); err != nil {
			return err
		}
	}
	return h.undoIf(ctx, h.open(ctx))
}

func (h hostDriver) Prepare(ctx context.Context) error {
	if err := h.life.mu.lockWithin(ctx, "a start or a stop"); err != nil {
		return err
	}
	defer h.life.mu.Unlock()
	return h.prepare(ctx)
}

func (h *Host) prepare(ctx context.Context) error {
	if !h.plugins.seal(h.innermost) {
		return errors.New("a host starts only once")
	}
	return h.undoIf(ctx, h.startPlugins(ctx))
}

// startPlugins connects, runs the Start hooks, and enters the routes.
func (h *Host) startPlugins(ctx context.Context) error {
	h.startSweep()
	err := ctx.Err()
	if h.nats != nil {
		err = h.changeTransport(ctx, func() error { return h.nats.Start(ctx) })
	}
	if err != nil {
		return AsError(err)
	}
	h.life.state.Store(starting)
	for _, hook := range h.plugins.hooks {
		if err := h.runStep(ctx, hook.Name, hook.Start); err != nil {
			return err
		}
		h.life.started = append(h.life.started, hook)
	}
	h.routes.change.Lock()
	defer h.routes.change.Unlock()
	ctx, cancel := h.interruptible(ctx)
	defer cancel()
	if err = h.enter(ctx, h.Routes()); err == nil {
		h.life.state.Store(prepared)
	}
	return err
}

func (h *Host) startSweep() {
	ctx, cancel := context.WithCancel(context.Background())
	var sweeping sync.WaitGroup
	sweeping.Go(func() { clock.Every(ctx, h.cfg.sweep(), func() { h.local.Expire(); h.cancels.Expire() }) })
	h.life.endSweep = func() { cancel(); sweeping.Wait() }
}

// open serves the routes to other processes, and runs the Open hooks.
func (h *Host) open(ctx context.Context) error {
	h.routes.change.Lock()
	serving, cancel := h.interruptible(ctx)
	defer cancel()
	err := h.serve(serving, h.Routes())
	if err == nil && h.nats != nil {
		err = h.changeTransport(serving, func() error { return h.present(serving) })
	}
	h.routes.change.Unlock()
	if err != nil {
		return err
	}
	h.life.state.Store(running)
	for _, hook := range h.plugins.hooks {
		if err := h.runStep(ctx, hook.Name, hook.Open); err != nil {
			return err
		}
		h.life.open = append(h.life.open, hook)
	}
	h.life.ready.Store(true)
	return nil
}

// undoIf stops a host whose start has failed. The patterns that it was the first to claim
// are released, since they would else stay reserved for a service that never ran.
func (h *Host) undoIf(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTime)
	defer cancel()
	undoErr := h.closeHooks(ctx)
	h.routes.change.Lock()
	novel := slices.DeleteFunc(h.Routes(), func(r *Route) bool { return r.listener || !h.table.IsNovel(r.pattern) })
	undoErr = errors.Join(undoErr, h.leave(ctx, novel, true))
	h.routes.change.Unlock()
	if undoErr = errors.Join(undoErr, h.stop(ctx)); undoErr != nil {
		h.log.Warn("a failed start was not undone cleanly", "error", undoErr)
	}
	return err
}
