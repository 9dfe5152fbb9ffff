// Package lifecycle fits a host into fx's lifecycle: its two halves go around every
// component's hook, and a start that fails, panics or runs out of time is undone.
package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/fx"
)

const (
	// grace bounds a clean-up step whose context has already ended.
	grace = 5 * time.Second
	// overtime is how long a hook may run on after its context has ended.
	overtime = 2 * time.Second
)

// Fresh returns ctx or, if that has ended, a context with time to clean up.
func Fresh(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx.Err() == nil {
		return ctx, func() {}
	}
	return context.WithTimeout(context.WithoutCancel(ctx), grace)
}

// Recover runs a plugin's or a component's code. If that panics, it logs the stack and returns an error.
func Recover(log *slog.Logger, what string, do func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			log.Error(what+" panicked", "panic", value, "stack", string(debug.Stack()))
			err = fmt.Errorf("%s panicked: %v", what, value)
		}
	}()
	return do()
}

// Ordered stands in for an application's fx.Lifecycle. Hooks keep their place in fx's
// list. The first of them also runs First, and whichever turns out to be the last runs Last.
type Ordered struct {
	// First starts before every hook, and stops after all.
	First fx.Hook
	// Last starts after every hook, and stops before any.
	Last fx.Hook
	// Log gets panics, and the failures of clean-up that no caller waits for.
	Log *slog.Logger

	// beforeFirst counts the hooks that start before First.
	beforeFirst int
	first       *step

	inner fx.Lifecycle
	count int
	begun atomic.Bool

	mu       sync.Mutex
	started  []*step
	starting chan struct{} // closed when the latest start hook has returned
	unwound  bool
	unwatch  func() bool
	stopping sync.Mutex
}

// step is something that has started.
type step struct {
	once sync.Once
	stop func(context.Context) error
}

func (s *step) run(ctx context.Context) (err error) {
	if s != nil {
		s.once.Do(func() { err = s.stop(ctx) })
	}
	return err
}

func (s *step) runFresh(ctx context.Context) error {
	ctx, cancel := Fresh(ctx)
	defer cancel()
	return s.run(ctx)
}

// Wrap makes o stand in for inner.
func (o *Ordered) Wrap(inner fx.Lifecycle) fx.Lifecycle {
	o.inner = inner
	return o
}

// PostponeFirst lets the hooks so far start before First, and stop after it.
func (o *Ordered) PostponeFirst() { o.beforeFirst = o.count }

func (o *Ordered) undone(err error) {
	if err != nil {
		o.Log.Warn("a failed start was not undone cleanly", "error", err)
	}
}

// Defer records what a constructor has opened, for a start that never reaches its hook.
func (o *Ordered) Defer(stop func(context.Context) error) {
	o.started = append(o.started, &step{stop: stop})
}

// Discard undoes an application that could not be built. After a start it does nothing.
func (o *Ordered) Discard() {
	if !o.begun.Load() {
		o.undone(o.Unwind(context.Background()))
	}
}

// Append implements fx.Lifecycle.
func (o *Ordered) Append(hook fx.Hook) {
	if o.begun.Load() {
		return // fx would never run it, so it must not become the last
	}
	o.count++
	position := o.count
	var own, last *step
	// StartStopHook keeps the functions' names for fx's log.
	wrapped := fx.StartStopHook(hook.OnStart, hook.OnStop)
	wrapped.OnStart = func(ctx context.Context) (err error) {
		if !o.begun.Swap(true) {
			// When ctx ends, fx runs no stop hook.
			o.unwatch = context.AfterFunc(ctx, func() { o.undone(o.Unwind(ctx)) })
		}
		if position == o.beforeFirst+1 {
			o.first, err = o.start(ctx, o.First)
		}
		if err == nil {
			own, err = o.start(ctx, hook)
		}
		if err == nil && position == o.count {
			if last, err = o.start(ctx, o.Last); err == nil && !o.unwatch() {
				err = ctx.Err()
			}
		}
		if err != nil {
			o.unwatch()
			return errors.Join(err, o.Unwind(ctx))
		}
		return nil
	}
	wrapped.OnStop = func(ctx context.Context) error {
		err := errors.Join(last.run(ctx), own.runFresh(ctx))
		// Fx skips the remaining hooks once ctx has ended.
		if position == o.beforeFirst+1 || ctx.Err() != nil {
			err = errors.Join(err, o.first.run(ctx))
		}
		return err
	}
	o.inner.Append(wrapped)
}

func (o *Ordered) start(ctx context.Context, hook fx.Hook) (*step, error) {
	returned := make(chan struct{})
	defer close(returned)
	o.mu.Lock()
	o.starting = returned
	o.mu.Unlock()
	if err := o.call(ctx, "a start hook", hook.OnStart); err != nil {
		return nil, err
	}
	s := &step{stop: func(ctx context.Context) error { return o.call(ctx, "a stop hook", hook.OnStop) }}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.started = append(o.started, s)
	if o.unwound {
		return nil, errors.Join(errors.New("the application has stopped"), ctx.Err())
	}
	return s, nil
}

func (o *Ordered) call(ctx context.Context, what string, hook func(context.Context) error) error {
	if hook == nil {
		return nil
	}
	return Recover(o.Log, what, func() error { return hook(ctx) })
}

// Unwind stops whatever has started and not yet stopped, in reverse order,
// even if ctx has ended. It waits a short time more for a step that ignores its context.
func (o *Ordered) Unwind(ctx context.Context) error {
	o.stopping.Lock()
	defer o.stopping.Unlock()
	o.mu.Lock()
	starting := o.starting
	o.starting, o.unwound = nil, true
	o.mu.Unlock()
	if starting != nil {
		// A hook that is giving up, as the host's does, still needs what started before it.
		select {
		case <-starting:
		case <-time.After(overtime):
		}
	}
	o.mu.Lock()
	steps := o.started
	o.started = nil
	o.mu.Unlock()
	var errs []error
	for _, s := range slices.Backward(steps) {
		errs = append(errs, s.runBounded(ctx))
	}
	return errors.Join(errs...)
}

func (s *step) runBounded(ctx context.Context) error {
	ctx, cancel := Fresh(ctx)
	defer cancel()
	done := make(chan error, 1)
	go func() { done <- s.run(ctx) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(overtime):
		return errors.New("a stop hook ignores its context and still runs")
	}
}
