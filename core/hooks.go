package core

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"runtime/debug"
	"slices"
	"sync"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/wildcard"
)

// Hook is a plugin's or a component's part in the host. Any field may be left out.
// A step that panics fails as if it had returned an error.
type Hook struct {
	Name string // for errors

	// Start and Open run in the order of adding. Close and Stop run in reverse,
	// each only if its counterpart succeeded.
	Start func(context.Context) error // before routes are served
	Open  func(context.Context) error // after: begin to take in work
	Close func(context.Context) error // before the host drains: finish that work
	Stop  func(context.Context) error // after

	// Route sees each route that the host has, and each that it gets later, before
	// it is served. It may give the route more options, or refuse it.
	Route func(*Route) ([]RouteOption, error)

	// Serve wraps every route, and Call every call that the host makes, at the given Stage.
	Serve, Call Middleware
	Stage       driver.Stage
	// Blind promises that Serve reads neither a message's fields nor its result, and that both are done
	// with the request when they return. The host can then skip fields and reuse memory.
	Blind bool
	// Enforces is the name of the driver.Guard that the hook enforces.
	Enforces string
}

// plugins is what has been added to a host. All but the checks are fixed once it is sealed.
type plugins struct {
	mu          sync.RWMutex
	sealed      bool
	hooks       []Hook
	checks      []namedCheck
	decorations map[reflect.Type]any
	transports  []topicTransport

	caller      Handler // nil without middleware
	callerBlind bool
}

type topicTransport struct {
	topic string
	driver.Transport
}

func (p *plugins) change(do func() error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sealed {
		return driver.ErrStarted
	}
	return do()
}

// seal ends the time in which plugins can change the host. It reports whether it was the first to.
func (p *plugins) seal(innermost Handler) bool {
	return p.change(func() error {
		if layers, blind := p.layers(func(hook Hook) Middleware { return hook.Call }, nil); len(layers) > 0 {
			p.caller, p.callerBlind = chain(innermost, layers), blind
		}
		p.sealed = true
		return nil
	}) == nil
}

// layers returns one side's middleware by stage, with a route's own in its place, and whether all of it is blind.
func (p *plugins) layers(side func(Hook) Middleware, own []Middleware) (layers []Middleware, blind bool) {
	hooks := slices.Clone(p.hooks)
	for _, m := range own {
		hooks = append(hooks, Hook{Serve: m})
	}
	slices.SortStableFunc(hooks, func(a, b Hook) int { return cmp.Compare(a.Stage, b.Stage) })
	blind = true
	for _, hook := range hooks {
		if m := side(hook); m != nil {
			layers, blind = append(layers, m), blind && hook.Blind
		}
	}
	return layers, blind
}

func (p *plugins) list() []Hook {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.hooks
}

// transportOf returns the transport that was set for that very topic, else the first whose wildcard covers it.
func (p *plugins) transportOf(topic string) (found *topicTransport) {
	for i := range p.transports {
		if t := &p.transports[i]; t.topic == topic {
			return t
		} else if found == nil && wildcard.Covers(t.topic, topic) {
			found = t
		}
	}
	return found
}

// Hook adds a plugin's or a component's part to a host that has not started.
func (h *Host) Hook(hook Hook) error {
	err := h.plugins.change(func() error {
		h.plugins.hooks = append(h.plugins.hooks, hook)
		return nil
	})
	if err != nil || hook.Route == nil {
		return err
	}
	for _, r := range h.Routes() {
		was := r.key()
		if err := r.offerTo(hook); err != nil {
			return err
		}
		if err := h.routes.rekey(r, was); err != nil {
			return err
		}
	}
	return nil
}

// Use wraps every route, whenever it was added. The first is outermost.
func (h *Host) Use(middleware ...Middleware) (err error) {
	for _, m := range middleware {
		err = h.Hook(Hook{Serve: m})
	}
	return err
}

// UseCaller wraps every call that the host makes. The first is outermost.
func (h *Host) UseCaller(middleware ...Middleware) (err error) {
	for _, m := range middleware {
		err = h.Hook(Hook{Call: m})
	}
	return err
}

func (h *Host) runStep(ctx context.Context, name string, step func(context.Context) error) error {
	if step == nil {
		return nil
	}
	if err := h.recovering(func() error { return step(ctx) }); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// recovering turns a panic in a plugin's code into an error.
func (h *Host) recovering(do func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			h.log.Error("a hook panicked", "panic", value, "stack", string(debug.Stack()))
			err = fmt.Errorf("it panicked: %v", value)
		}
	}()
	return do()
}

// Decorate gives the host its one value of type T. A plugin calls it first, so
// that being added twice or too late changes nothing.
func Decorate[T any](h *Host, value T) error {
	p, key := &h.plugins, reflect.TypeFor[T]()
	return p.change(func() error {
		if _, taken := p.decorations[key]; taken {
			return fmt.Errorf("the host already has a %s", key)
		}
		if p.decorations == nil {
			p.decorations = map[reflect.Type]any{}
		}
		p.decorations[key] = value
		return nil
	})
}

// Decoration returns the host's value of type T.
func Decoration[T any](h *Host) (T, bool) {
	h.plugins.mu.RLock()
	defer h.plugins.mu.RUnlock()
	value, ok := h.plugins.decorations[reflect.TypeFor[T]()].(T)
	return value, ok
}
