package core

import (
	"context"
	"errors"
	"fmt"
	"reflect"
)

// ErrStarted is returned for a change that has to come before Start.
var ErrStarted = errors.New("the host has already started: add plugins and middleware before Start")

func (h *Host) beforeStart(change func() error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sealed {
		return ErrStarted
	}
	return change()
}

// Use wraps every route, whenever it was added. The first is outermost.
func (h *Host) Use(middleware ...Middleware) error {
	return h.beforeStart(func() error {
		h.serveLayers = append(h.serveLayers, middleware...)
		return nil
	})
}

// Observe is Use for middleware that reads neither a message's fields nor its
// result, and is done with the request when it returns. The matcher can then go
// on skipping fields, and the host reusing memory.
func (h *Host) Observe(middleware Middleware) error {
	return h.beforeStart(func() error {
		h.serveLayers, h.observers = append(h.serveLayers, middleware), h.observers+1
		return nil
	})
}

// UseCaller wraps every call that the host makes. The first is outermost.
func (h *Host) UseCaller(middleware ...Middleware) error {
	return h.beforeStart(func() error {
		h.callLayers = append(h.callLayers, middleware...)
		return nil
	})
}

// ObserveCaller is UseCaller for middleware that is done with the request when it returns.
func (h *Host) ObserveCaller(middleware Middleware) error {
	return h.beforeStart(func() error {
		h.callLayers, h.callObservers = append(h.callLayers, middleware), h.callObservers+1
		return nil
	})
}

// Hook is a plugin's part in the host's life. Any step may be nil. Start and
// Open run in the order of adding, Close and Stop in reverse, each only if its
// counterpart succeeded.
type Hook struct {
	Name  string                      // for errors
	Start func(context.Context) error // before routes are served
	Open  func(context.Context) error // after: begin to take in work
	Close func(context.Context) error // before the host drains: finish that work
	Stop  func(context.Context) error // after
}

func (hook Hook) run(ctx context.Context, step func(context.Context) error) error {
	if step == nil {
		return nil
	}
	if err := step(ctx); err != nil {
		return fmt.Errorf("%s: %w", hook.Name, err)
	}
	return nil
}

// Hook adds lifecycle steps.
func (h *Host) Hook(hook Hook) error {
	return h.beforeStart(func() error {
		h.hooks = append(h.hooks, hook)
		return nil
	})
}

// RouteHook sees a route before it is served. It may give it more options, or refuse it.
type RouteHook func(*Route) ([]RouteOption, error)

// OnRoute calls hook for each route that the host has, and each that it gets later.
func (h *Host) OnRoute(hook RouteHook) error {
	err := h.beforeStart(func() error {
		h.routeHooks = append(h.routeHooks, hook)
		return nil
	})
	if err != nil {
		return err
	}
	for _, r := range h.Routes() {
		was := r.key()
		if err := r.offerTo(hook); err != nil {
			return err
		}
		if err := h.beforeStart(func() error { return h.rekey(r, was) }); err != nil {
			return err
		}
	}
	return nil
}

func (h *Host) rekey(r *Route, was routeKey) error {
	delete(h.routes, was)
	if h.routes[r.key()] != nil {
		return ErrInvalid.Withf("two listeners for %s are in queue group %q", r.pattern, r.queue)
	}
	h.routes[r.key()] = r
	return h.checkQueue(r)
}

// Decorate gives the host its one value of type T. A plugin calls it first, so
// that being added twice or too late changes nothing.
func Decorate[T any](h *Host, value T) error {
	return h.beforeStart(func() error {
		key := reflect.TypeFor[T]()
		if _, taken := h.decorations[key]; taken {
			return fmt.Errorf("the host already has a %s", key)
		}
		h.decorations[key] = value
		return nil
	})
}

// Decoration returns the host's value of type T.
func Decoration[T any](h *Host) (T, bool) {
	h.mu.RLock()
	defer h.mu.RUnlock()
	value, ok := h.decorations[reflect.TypeFor[T]()].(T)
	return value, ok
}
