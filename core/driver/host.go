package driver

import (
	"context"
	"errors"
	"time"

	"github.com/patchbay-go/patchbay/natsconn"
)

// ErrStarted is returned for a change to a host that has to come before Start.
var ErrStarted = errors.New("the host has already started: add plugins and middleware before Start")

// Host is a core.Host as a plugin sees it.
type Host interface {
	Receiver
	Table

	// SetTransport gives a topic to a Transport, before the host starts. With
	// wildcards it takes every call and route that the topic covers, unless one has a
	// transport of its own. Hosts share no routing table for such a topic.
	SetTransport(topic string, t Transport) error
	// Send passes a message through the calling side's middleware and then to via, in
	// place of a route. It adds the metadata and the trace of ctx. It returns errors as they
	// are; the plugin decides whether they are a CallError.
	Send(ctx context.Context, m Message, via func(context.Context, Message) Reply) Reply
	// Guard returns what a route requires under a name, with what it inherits.
	Guard(route Route, name string) (Guard, bool)
	// Tap shows every call to see, until the returned function is called.
	Tap(see Tap) (remove func())

	// Unnamed reports whether the host's name is only the program's file name, which may
	// change from one build to the next. Nothing that is stored should be named after that.
	Unnamed() bool
	// Conn returns the host's connection, or nil.
	Conn() *natsconn.Conn
	// CanAnswer reports whether the host may publish to a subject that a caller
	// named for replies: one that leads neither to its topics nor to Patchbay's own subjects.
	CanAnswer(subject string) bool

	// Check reports what would keep the host's routes from being served, without starting it.
	Check() error
	// Prepare is the first half of Start, which then does the rest. The plugins
	// start, and the routes answer calls that this host makes, but no others.
	Prepare(ctx context.Context) error
	// Drain is the first half of Stop, which then does the rest. It finishes the
	// work that came from outside. Calls that this host makes are still answered.
	Drain(ctx context.Context) error
}

// Receiver is the one way into a host's routes.
type Receiver interface {
	// Receive queues a message for the routes that it reaches, within their limits,
	// and later responds once at to. An event gets its reply as soon as it is queued.
	// Receive returns false, and never responds, if the message is meant for another
	// queue group, or was relayed for a route that the host no longer has.
	Receive(m Message, to Address) bool
	// Deliver is Receive for a plugin that paces its own messages. It waits for the
	// route to have room, and returns the reply. It returns with an error that is
	// NotRun if the deadline or m.Context ends before the handler has started.
	Deliver(m Message) Reply
	// Cancel ends the call whose Address has the key, even if it has yet to arrive.
	Cancel(key uint64)
	// Dropped counts events for a route that the transport had no room for.
	Dropped(route Route, n int)
}

// Transport carries a topic's calls between hosts. NATS is the default one.
// A host never runs Serve and Leave at the same time.
type Transport interface {
	// Send delivers a call that none of the host's own actions wins, or any event.
	// It must return by m.Deadline, which ctx may lack, and when ctx ends.
	Send(ctx context.Context, m Message, to Target) Reply
	// Serve starts to take messages for the routes, and to pass them to the host's Receiver.
	Serve(ctx context.Context, routes []Route) error
	// Leave stops that, and returns once the last message is passed on. It is called
	// once for each route that Serve was given, even if that failed. With forGood the
	// routes are being removed. Without it, the host is stopping.
	Leave(ctx context.Context, routes []Route, forGood bool) error
}

// Target is where the routing table says that a call belongs.
type Target struct {
	// Instance is the ID of the host to send it to. With "", any host of the topic will do.
	Instance string
	// Held is set if some instance is known to have a route that fits.
	Held bool
	// Last is set if no other instance is known to have it.
	Last bool
}

// Table reads the routing table. A lookup changes nothing, and chooses no replica.
type Table interface {
	// Match lays pattern over in, and returns a message for Deliver whose Route is the
	// host's own most specific action for it. If there is none, the error is ErrNotFound.
	Match(pattern string, in any) (Message, error)
	// Winner tells where an External act would go now, cheaply enough to ask before each
	// call. It waits only for a topic that the host has not looked up lately, and not while
	// it is disconnected. It reads no more of a raw payload than it must, so Act may still refuse that.
	Winner(ctx context.Context, pattern string, in any) (Winner, error)
	// Explain says which action a message would reach, and why the topic's others lose.
	Explain(ctx context.Context, pattern string, in any) ([]Verdict, error)
}

// Instance is one running host.
type Instance struct {
	ID      string `json:"id"`
	Service string `json:"service"`
}

// Entry is one action of the routing table that a topic's hosts share.
type Entry struct {
	Pattern string     `json:"pattern"`
	Holders []Instance `json:"holders,omitempty"`
	// ReservedFor names the service that held it and is down.
	ReservedFor string `json:"reservedFor,omitempty"`
}

// Verdict is how one action fares with a message.
type Verdict struct {
	Entry
	Wins   bool   `json:"wins"`
	Reason string `json:"reason,omitempty"` // why it loses
}

// Winner is the action that a message would reach.
type Winner struct {
	// Pattern is "" if no action in the routing table fits.
	Pattern string
	// Holder is this host if it has the action, and else the last host to have joined
	// with it. Its ID is "" if its service is down.
	Holder Instance
}

// Tap sees calls as they end. It runs on their goroutines, so it must be quick,
// and it must copy what it keeps of a body.
type Tap func(Call)

// Call is one side's view of a call that has ended.
type Call struct {
	// Served is set if the host received the call, and not if it sent or relayed it.
	Served  bool
	Message Message
	Reply   Reply
	// Pattern is that of the route that the call reached, if it is known.
	Pattern string
	// Instance is the ID of the host that it reached, if that is known.
	Instance string
	Took     time.Duration
}
