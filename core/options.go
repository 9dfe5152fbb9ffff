package core

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/pattern"

	"github.com/nats-io/nats.go"
)

type options struct {
	local     bool
	timeout   time.Duration
	values    []any
	withToken bool

	// Of a route.
	queue      *string
	broadcast  bool
	weight     *int
	sticky     string
	verbatim   bool // it gets the body as it was sent
	limits     Limits
	middleware []Middleware
	notes      []driver.Note
	guards     []driver.Guard
	types      driver.Types

	// Of a call.
	kind        Kind
	header      nats.Header
	instance    string
	replyHeader *nats.Header
	only        uint64
	unreached   driver.Reach
	via         func(context.Context, driver.Message) driver.Reply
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
func Local() Option {
	return bothOption(func(o *options) { o.local, o.unreached = true, o.unreached|driver.OtherHosts })
}

// Timeout replaces the host's default deadline: for a call, or on a route for
// events and for plain NATS requests, which bring none. A context's earlier deadline still holds.
func Timeout(d time.Duration) Option {
	return bothOption(func(o *options) { o.timeout = min(d, clock.Forever) })
}

// ForwardToken lets an event that a handler publishes carry the token of the call that
// the handler serves. Without it the token stays behind, since anyone may listen.
func ForwardToken() Option { return bothOption(func(o *options) { o.withToken = true }) }

// Attach gives a route or a call a plugin's values, in this process. The host itself
// acts on the values of package driver: a Note, Types, a Guard, a Kind and a Reach.
func Attach(values ...any) Option {
	return bothOption(func(o *options) {
		for _, value := range values {
			switch value := value.(type) {
			case driver.Note:
				o.notes = append(slices.Clip(o.notes), value)
			case driver.Types:
				o.types = value
			case driver.Guard:
				o.guards = withGuard(o.guards, value)
			case driver.Kind:
				o.kind = value
			case driver.Reach:
				o.unreached |= ^value
			default:
				o.values = append(slices.Clip(o.values), value)
			}
		}
	})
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
	return driver.Find[T](o.values)
}

// Queue names the route's NATS queue group. Listeners in one group share its
// events. An action shares its calls with the group's plain subscribers, so
// callers send each one on the topic subject.
func Queue(name string) RouteOption { return routeOption(func(o *options) { o.queue = &name }) }

// Broadcast gives a listener's events to every replica.
func Broadcast() RouteOption { return routeOption(func(o *options) { o.broadcast = true }) }

// Limit replaces the host's limits for one route. With a concurrency of 1, calls run in order of arrival.
func Limit(limits Limits) RouteOption { return routeOption(func(o *options) { o.limits = limits }) }

// Weight is this replica's share of an action's calls, from 0 to 10,000. The default
// is 100. With 0 it gets none, unless no replica has more. A special case still wins, whatever its weight.
func Weight(share int) RouteOption { return routeOption(func(o *options) { o.weight = &share }) }

// Sticky sends all calls to an action with one value in a top-level field to one replica,
// whoever makes them. Give it to Define or to Add. When a replica comes or goes, only its own keys move.
func Sticky(field string) Option { return bothOption(func(o *options) { o.sticky = field }) }

// Doc describes a route to people. Discovery, OpenAPI and AsyncAPI show it.
func Doc(text string) Option { return Attach(driver.Note{Key: driver.NoteDoc, Value: text}) }

// Use wraps one route, inside the host's middleware. The first is outermost.
func Use(middleware ...Middleware) RouteOption {
	return routeOption(func(o *options) { o.middleware = slices.Concat(o.middleware, middleware) })
}

// Header sets a NATS header on one call.
func Header(key, value string) CallOption {
	return callOption(func(o *options) {
		header := nats.Header{}
		maps.Copy(header, o.header)
		header[key], o.header = []string{value}, header
	})
}

// ReplyHeader stores the headers of a call's reply in *into. See Request.SetReplyHeader.
func ReplyHeader(into *nats.Header) CallOption {
	return callOption(func(o *options) { o.replyHeader = into })
}

// To sends a call to one instance, which runs its own most specific action. See Host.Instances.
func To(instance string) CallOption { return callOption(func(o *options) { o.instance = instance }) }

// Only lets a call run on no route but the one with this pattern. The host
// that would run it decides, so this holds however old the caller's table is.
// If another action wins, the error is ErrNotFound and NotRun, and its one hop
// is that action. Services that are not hosts ignore it.
func Only(action string) CallOption {
	mark := pattern.Digest("") // no action's pattern
	if p, err := pattern.Parse(action); err == nil {
		mark = pattern.Digest(p.String())
	}
	return callOption(func(o *options) { o.only = mark })
}
