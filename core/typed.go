package core

import (
	"context"
	"reflect"
	"slices"

	"github.com/patchbay-go/patchbay/core/driver"

	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/table"
)

// definition is a pattern with the type of its messages.
type definition[In any] struct {
	in    typedCodec[In]
	text  string
	opts  *options
	shape *pattern.Shape
	act   *pattern.Pattern // nil if the text is empty or only fits a route
}

func define[In any](text string, out reflect.Type, opts []Option) definition[In] {
	in := reflect.TypeFor[In]()
	d := definition[In]{in: codecOf[In](), text: text, opts: &options{types: driver.Types{In: in, Out: out}}, shape: pattern.ShapeOf(in)}
	d.act, _ = pattern.ParseAct(text) // a call reports the error
	for _, opt := range opts {
		opt.applyRoute(d.opts)
	}
	return d
}

// Pattern returns the pattern as it was given.
func (d *definition[In]) Pattern() string { return d.text }

func (d *definition[In]) compose(req *Request, h *Host, in In) *Error {
	if d.act == nil {
		return h.compose(req, d.text, in)
	}
	boxed, cell := d.in.box(in)
	defer d.in.recycle(cell)
	return overlay(req, d.act, boxed, d.shape)
}

// Action is a pattern with Go types, which the service and its callers share.
type Action[In, Out any] struct {
	definition[In]
	out typedCodec[Out]
}

// Define returns a typed action. A bad pattern is reported by Add and Act.
func Define[In, Out any](pattern string, opts ...Option) *Action[In, Out] {
	return &Action[In, Out]{define[In](pattern, reflect.TypeFor[Out](), opts), codecOf[Out]()}
}

// Add serves the action. If In has a Validate() error method, it runs before handle.
func (a *Action[In, Out]) Add(h *Host, handle func(context.Context, In) (Out, error), opts ...RouteOption) (*Route, error) {
	if handle == nil {
		return nil, errNoHandler
	}
	return h.add(&Route{opts: *a.opts, shape: a.shape, typed: true, inner: func(ctx context.Context, req *Request) (any, error) {
		in, err := a.in.input(req)
		if err != nil {
			return nil, err
		}
		req.enter(ctx)
		out, err := handle(ctx, in)
		if err != nil {
			return nil, err
		}
		return a.out.result(req, out), nil
	}}, a.text, opts)
}

// Handle returns a function that calls Add, for Host.AddAll, Service and package app's Routes.
func (a *Action[In, Out]) Handle(handle func(context.Context, In) (Out, error), opts ...RouteOption) func(*Host) error {
	return func(h *Host) error {
		_, err := a.Add(h, handle, opts...)
		return err
	}
}

// Act calls the most specific action that fits in.
func (a *Action[In, Out]) Act(ctx context.Context, h *Host, in In, opts ...CallOption) (Out, error) {
	var out Out
	req := Request{opts: a.opts.with(opts)}
	if err := a.compose(&req, h, in); err != nil {
		return out, err
	}
	return a.result(h.act(ctx, &req))
}

// Prior calls the next less specific action that fits in, in any process. It is for
// the handler of a special case that builds on the general result. That action's
// guards apply, and if it is reserved the call fails.
func (a *Action[In, Out]) Prior(ctx context.Context, h *Host, in In, opts ...CallOption) (out Out, _ error) {
	own, err := pattern.Parse(a.text)
	act := a.act
	if served := RequestFrom(ctx); err == nil && act == nil {
		topic := own.Topic
		if own.Wild && served != nil {
			topic = served.Topic
		}
		act, err = own.Act(topic)
	}
	if err != nil {
		return out, driver.Refuse(ErrInvalid, "%w", err)
	}
	req := Request{opts: a.opts.with(append(slices.Clip(opts), Header(table.HeaderBelow, own.String())))}
	if err := overlay(&req, act, in, a.shape); err != nil {
		return out, err
	}
	return a.result(h.act(ctx, &req))
}

func (a *Action[In, Out]) result(reply driver.Reply) (out Out, _ error) {
	if reply.Err != nil || len(reply.Body) == 0 {
		return out, orNil(reply.Err)
	}
	out, err := a.out.reply(reply.Body)
	reply.Release()
	return out, unfit(err)
}

// Event is a pattern with a Go type, which publishers and listeners share.
type Event[T any] struct{ definition[T] }

// DefineEvent returns a typed event. A bad pattern is reported by On and Publish.
func DefineEvent[T any](pattern string, opts ...Option) *Event[T] {
	return &Event[T]{define[T](pattern, nil, opts)}
}

// On listens for the event, as Host.On does.
func (e *Event[T]) On(h *Host, handle func(context.Context, T) error, opts ...RouteOption) (*Route, error) {
	if handle == nil {
		return nil, errNoHandler
	}
	return h.add(&Route{opts: *e.opts, shape: e.shape, listener: true, inner: func(ctx context.Context, req *Request) (any, error) {
		event, err := e.in.input(req)
		if err != nil {
			return nil, err
		}
		return nil, handle(ctx, event)
	}}, e.text, opts)
}

// Handle returns a function that calls On, as Action.Handle does for Add.
func (e *Event[T]) Handle(handle func(context.Context, T) error, opts ...RouteOption) func(*Host) error {
	return func(h *Host) error {
		_, err := e.On(h, handle, opts...)
		return err
	}
}

// Publish sends the event, as Host.Publish does.
func (e *Event[T]) Publish(ctx context.Context, h *Host, event T, opts ...CallOption) error {
	req := Request{Kind: KindEvent, opts: e.opts.with(opts)}
	if err := e.compose(&req, h, event); err != nil {
		return err
	}
	return orNil(h.act(ctx, &req).Err)
}
