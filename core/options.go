package core

import (
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
)

type options struct {
	local    bool
	timeout  time.Duration
	attached []any

	queue      *string
	broadcast  bool
	limits     Limits
	middleware []Middleware
	notes      map[string]string
	in, out    reflect.Type

	kind     Kind
	header   nats.Header
	instance string
	only     uint64
	external bool
	send     Handler
}

// RouteOption changes a route, in Add and On.
type RouteOption interface{ applyRoute(*options) }

// CallOption changes a call, in Act and Publish.
type CallOption interface{ applyCall(*options) }

// Option fits both routes and calls, and so also a definition.
type Option interface {
	RouteOption
	CallOption
}

type (
	routeOption func(*options)
	callOption  func(*options)
	bothOption  func(*options)
)

func (f routeOption) applyRoute(o *options) { f(o) }
func (f callOption) applyCall(o *options)   { f(o) }
func (f bothOption) applyRoute(o *options)  { f(o) }
func (f bothOption) applyCall(o *options)   { f(o) }

var noOptions = &options{}

// with returns o changed by opts. Options copy what they change, so o stays as it is.
func (o *options) with(opts []CallOption) *options {
	if len(opts) == 0 {
		return o
	}
	changed := *o
	for _, opt := range opts {
		opt.applyCall(&changed)
	}
	return &changed
}

// Local keeps a route off NATS, so that only this host can call it. On a call,
// it considers only this host's own routes.
func Local() Option { return bothOption(func(o *options) { o.local = true }) }

// Timeout replaces the host's default deadline: for a call, or on a route for
// events and for plain NATS requests, which bring none. A context's earlier deadline still holds.
func Timeout(d time.Duration) Option {
	return bothOption(func(o *options) { o.timeout = min(d, forever) })
}

// Attach keeps a plugin's value with a route or a call, in this process. See Attached.
func Attach(value any) Option {
	return bothOption(func(o *options) { o.attached = append(slices.Clip(o.attached), value) })
}

// Attached returns the last value of type T that Attach gave a route, a call,
// or on the serving side the call's route.
func Attached[T any, From *Route | *Request](from From) (value T, ok bool) {
	o := noOptions
	switch from := any(from).(type) {
	case *Route:
		o = &from.opts
	case *Request:
		if from.Route != nil {
			o = &from.Route.opts
		} else if from.opts != nil {
			o = from.opts
		}
	}
	for _, v := range slices.Backward(o.attached) {
		if value, ok = v.(T); ok {
			break
		}
	}
	return value, ok
}

// Queue names the route's NATS queue group. Listeners in one group share its
// events. An action shares its calls with the group's plain subscribers, so
// callers send each one on the topic subject.
func Queue(name string) RouteOption { return routeOption(func(o *options) { o.queue = &name }) }

// Broadcast gives a listener's events to every replica.
func Broadcast() RouteOption { return routeOption(func(o *options) { o.broadcast = true }) }

// Limit replaces the host's limits for one route. With a concurrency of 1, calls run in order of arrival.
func Limit(limits Limits) RouteOption { return routeOption(func(o *options) { o.limits = limits }) }

// Use wraps one route, inside the host's middleware. The first is outermost.
func Use(middleware ...Middleware) RouteOption {
	return routeOption(func(o *options) { o.middleware = slices.Concat(o.middleware, middleware) })
}

// Note describes a route to anyone who asks NATS micro's discovery.
func Note(key, value string) RouteOption {
	return routeOption(func(o *options) {
		notes := map[string]string{}
		maps.Copy(notes, o.notes)
		notes[key], o.notes = value, notes
	})
}

// Types declares what an untyped route takes and returns, for plugins that
// describe or check it. Either may be nil.
func Types(in, out reflect.Type) RouteOption {
	return routeOption(func(o *options) { o.in, o.out = in, out })
}

// Header sets a NATS header on one call.
func Header(key, value string) CallOption {
	return callOption(func(o *options) {
		header := nats.Header{}
		maps.Copy(header, o.header)
		header[key], o.header = []string{value}, header
	})
}

// As marks an act as a plugin's kind of call.
func As(kind Kind) CallOption { return callOption(func(o *options) { o.kind = kind }) }

// To sends a call to one instance, which runs its own most specific action. See Host.Instances.
func To(instance string) CallOption { return callOption(func(o *options) { o.instance = instance }) }

// External marks a call made for someone outside the process: it cannot reach
// a Local route, and is not InProcess.
func External() CallOption { return callOption(func(o *options) { o.external = true }) }
