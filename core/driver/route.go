package driver

import (
	"reflect"
	"slices"
	"time"
)

// Route is a *core.Route.
type Route interface {
	Info() RouteInfo
	Stats() Stats
}

// RouteInfo describes a route.
type RouteInfo struct {
	Pattern, Topic             string
	Queue                      string
	Listener, Broadcast, Local bool
	In, Out                    reflect.Type // nil if untyped
	Notes                      map[string]string
	Weight                     int
	// Guards are the route's own, one for each name.
	Guards []Guard
}

// Stats counts a route's calls, refused ones included.
type Stats struct {
	Calls, Errors int64
	Dropped       int64         // events that there was no room for; they are also among the Errors
	Active        int           // running or queued now
	Busy          time.Duration // spent in its handler and middleware
	// P50 and P99 are those of that time, for the calls of the last 30 to 60 seconds.
	P50, P99  time.Duration
	LastError string // the code and name, never the message
}

// Limits and names of queue groups.
const (
	// ActionQueue is every action's default queue group. One name for all makes
	// NATS deliver a message once, even to overlapping topics.
	ActionQueue = "patchbay"
	// MaxQueueName is the length of a queue group's name.
	MaxQueueName = 255
)

// Note describes a route to anyone who asks NATS micro's discovery. It is a value for core.Attach.
type Note struct {
	Key, Value string
	// Current, if it is set, gives the value each time that someone asks.
	Current func() string
}

// NoteDoc is the key of the Note that core.Doc gives.
const NoteDoc = "patchbay.doc"

// Types declares what an untyped route takes and returns, for plugins that describe
// or check it. Either may be nil. It is a value for core.Attach.
type Types struct{ In, Out reflect.Type }

// Find returns the last of the values that has type T.
func Find[T any](values []any) (value T, ok bool) {
	for _, v := range slices.Backward(values) {
		if value, ok = v.(T); ok {
			break
		}
	}
	return value, ok
}

// Guard is a requirement on a route that only a plugin can enforce, and a value for
// core.Attach. A host refuses to serve the route unless one of its hooks enforces that name.
type Guard struct {
	// Name is the ID of the plugin that enforces it.
	Name string `json:"name"`
	// Needs is what the plugin demands of a call, such as scopes. Other hosts see it, so it holds no secret.
	Needs []string `json:"needs,omitempty"`
	// Inherited passes the guard on to the route's special cases, in any process.
	// A host that cannot enforce it refuses their calls.
	Inherited bool `json:"-"`
	// Waived says that the route inherits no guard of this name. On its own, without
	// Needs, it requires nothing, not even the plugin.
	Waived bool `json:"-"`
}

// Open reports whether the guard requires nothing.
func (g Guard) Open() bool { return g.Waived && len(g.Needs) == 0 }

// Stage is the place of a plugin's middleware, whatever the order of listing.
// An earlier stage wraps a later one. Within a stage, the first to be added is outermost.
type Stage int8

// The stages, from the outermost.
const (
	// StageObserve sees every call, also those that later stages refuse.
	StageObserve Stage = iota - 3
	// StageAuthorize decides who may call.
	StageAuthorize
	// StageLimit refuses or repeats calls.
	StageLimit
	// StageDefault is that of Host.Use and Host.UseCaller. A route's own middleware follows it.
	StageDefault
	// StageAnswer may answer in the handler's place, as a cache does.
	StageAnswer
)
