package core

import (
	"context"
	"reflect"

	"github.com/patchbay-go/patchbay/internal/pattern"
)

// definition is a pattern with the type of its messages.
type definition struct {
	text  string
	opts  *options
	shape *pattern.Shape
	act   *pattern.Pattern // nil if the text is empty or only fits a route
}

func define(text string, in, out reflect.Type, opts []Option) definition {
	d := definition{text: text, opts: &options{in: in, out: out}, shape: pattern.ShapeOf(in)}
	d.act, _ = pattern.ParseAct(text) // a call reports the error
	for _, opt := range opts {
		opt.applyRoute(d.opts)
	}
	return d
}

// Pattern returns the pattern as it was given.
func (d *definition) Pattern() string { return d.text }

func (d *definition) message(req *Request, h *Host, in any) *Error {
	if d.act == nil {
		return h.message(req, d.text, in)
	}
	return compose(req, d.act, in, d.shape)
}

// Action is a pattern with Go types, which the service and its callers share.
type Action[In, Out any] struct{ definition }

// Define returns a typed action. A bad pattern is reported by Add and Act.
func Define[In, Out any](pattern string, opts ...Option) *Action[In, Out] {
	return &Action[In, Out]{define(pattern, reflect.TypeFor[In](), reflect.TypeFor[Out](), opts)}
}

// Add serves the action. If In has a Validate() error method, it runs before handle.
func (a *Action[In, Out]) Add(h *Host, handle func(context.Context, In) (Out, error), opts ...RouteOption) (*Route, error) {
	if handle == nil {
		return nil, errNoHandler
	}
	return h.add(&Route{opts: *a.opts, shape: a.shape, inner: func(ctx context.Context, req *Request) (any, error) {
		var in In
		if err := req.Decode(&in); err != nil {
			return nil, err
		}
		req.enter(ctx)
		return handle(ctx, in)
	}}, a.text, opts)
}

// Act calls the most specific action that fits in.
func (a *Action[In, Out]) Act(ctx context.Context, h *Host, in In, opts ...CallOption) (Out, error) {
	var out Out
	req := Request{opts: a.opts.with(opts)}
	if err := a.message(&req, h, in); err != nil {
		return out, err
	}
	err := h.act(ctx, &req, &out)
	return out, err
}

// Event is a pattern with a Go type, which publishers and listeners share.
type Event[T any] struct{ definition }

// DefineEvent returns a typed event. A bad pattern is reported by On and Publish.
func DefineEvent[T any](pattern string, opts ...Option) *Event[T] {
	return &Event[T]{define(pattern, reflect.TypeFor[T](), nil, opts)}
}

// On listens for the event, as Host.On does.
func (e *Event[T]) On(h *Host, handle func(context.Context, T) error, opts ...RouteOption) (*Route, error) {
	if handle == nil {
		return nil, errNoHandler
	}
	return h.add(&Route{opts: *e.opts, shape: e.shape, listener: true, inner: func(ctx context.Context, req *Request) (any, error) {
		var event T
		if err := req.Decode(&event); err != nil {
			return nil, err
		}
		return nil, handle(ctx, event)
	}}, e.text, opts)
}

// Publish sends the event, as Host.Publish does.
func (e *Event[T]) Publish(ctx context.Context, h *Host, event T, opts ...CallOption) error {
	req := Request{Kind: KindEvent, opts: e.opts.with(opts)}
	if err := e.message(&req, h, event); err != nil {
		return err
	}
	return h.act(ctx, &req, nil)
}
