package driver

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/internal/clock"
)

// Message is a call on its way to a route, whichever way it travels. Only Topic is required.
//
// A Transport carries Kind, Topic, Body, Header, Meta, the time left, Only, Chain, Depth,
// Named and Unsampled. Without Only and Named, another action than the caller meant could run.
type Message struct {
	Kind  Kind
	Topic string
	// Body is a JSON object, unless Route is set.
	Body   []byte
	Header nats.Header
	Meta   Meta
	// Deadline is on the clock of Now. With 0, the route's timeout applies.
	Deadline time.Duration
	// Only, if not 0, is the digest of the one pattern that may run the call.
	Only uint64
	// Chain has a few bits for each route that is waiting for the call, so that a route can tell when it is called from itself.
	Chain uint64
	// Reply is the NATS subject on which the first caller waits, if it used the topic subject.
	Reply string
	// RelayedFor is the pattern that another host passed the call on for. The
	// call moves on only to a more specific one, so it cannot circle.
	RelayedFor string
	// Mark names the call and its caller while someone taps its topic. A Transport may drop it.
	Mark string
	// Depth is how deep the call is nested, from 1. With 0, it is not nested.
	Depth uint8
	// Named is how many of the body's first fields are the act's pattern. The rest cannot divert the call.
	Named uint8
	// Unsampled stands for the traceparent of a new trace that is not recorded.
	Unsampled bool
	// Reach says which routes may get the message. With 0, it is Actions and Listeners.
	Reach Reach

	// The remaining fields stay in the process.

	// Wait makes Receive wait while a route has no room for an event.
	Wait bool
	// Queue, if set, is the queue group that received the message. Routes of other groups ignore it.
	Queue string
	// Pattern is the canonical text of the act's pattern, on the calling side.
	Pattern string
	// Values are what core.Attach gave the call, on the calling side.
	Values []any
	// Route, if set, gets the message without a lookup.
	Route Route
	// Context, if set, lends its values and its cancellation to the handler's. That holds
	// for an event too, whose handler may run after Receive has responded.
	Context context.Context
}

// MaxDepth is how deep calls can nest before they fail with ErrLoop.
const MaxDepth = 64

// HeaderNeeds names a guard. A call with this header runs only on a route that has the
// guard. On any other it fails as a call with core.Only does.
const HeaderNeeds = "Patchbay-Needs"

// Now reads the monotonic clock on which deadlines are kept.
func Now() time.Duration { return clock.Now() }

// Reach is a set of routes. As the value of core.Attach, it limits a call to them.
type Reach uint8

// The sets of routes.
const (
	// Actions are the host's own actions.
	Actions Reach = 1 << iota
	// Listeners are the host's own listeners.
	Listeners
	// LocalRoutes includes those of the above that have core.Local. Only a
	// message that the host itself made may have it, and it is then InProcess.
	LocalRoutes
	// OtherHosts are the routes of every other host.
	OtherHosts

	// External is for a call that the host makes for someone outside its process.
	External = Actions | Listeners | OtherHosts
)

// Has reports whether r includes any of other.
func (r Reach) Has(other Reach) bool { return r&other != 0 }

// Reply is how a call ended.
type Reply struct {
	Body   []byte
	Header nats.Header
	Err    *Error
	// Undelivered says that nobody got the message, for certain. The host may then send it elsewhere.
	Undelivered bool
	// Buffer, if set, is the memory behind Body.
	Buffer *codec.Buffer
	// Deadline is when the caller stops waiting, on the clock of Now, or 0.
	Deadline time.Duration
	// Sent, if set, ends the time in which Body counts against its route's bytes.
	Sent func()
}

// Release follows the last use of a reply's Body. It saves garbage, and is required at a Deferred address.
func (r *Reply) Release() {
	if r.Buffer.Release(); r.Sent != nil {
		r.Sent()
	}
}

// Address is where a reply goes. The zero value is nowhere.
type Address struct {
	Responder Responder
	// ID and Subject are for the Responder.
	ID      uint64
	Subject string
	// CancelKey, if not 0, is a random number under which Receiver.Cancel ends the call.
	CancelKey uint64
	// Deferred says that the Responder queues replies. They count against their route's bytes until it releases them.
	Deferred bool
}

// Responder takes replies. It runs on the handler's goroutine, so it should be quick.
// It may keep a reply's Body until it calls Release.
type Responder interface {
	Respond(to Address, reply Reply)
}

// ResponderFunc makes a function a Responder.
type ResponderFunc func(Reply)

// Respond calls f.
func (f ResponderFunc) Respond(_ Address, reply Reply) { f(reply) }
