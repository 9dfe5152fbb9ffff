// Package traffic describes calls as a tap shows them. Package tap has the same names.
package traffic

import "time"

// Call is one call that has ended.
type Call struct {
	// ID names the call, Parent the call whose handler made it, and Root the first call of their tree.
	ID     string `json:"id"`
	Parent string `json:"parent,omitempty"`
	Root   string `json:"root"`
	// Trace is the W3C trace ID if the call has one, and otherwise Root.
	Trace string `json:"trace"`
	// Whole is set if the sampler picked the call's tree, so that its nested calls are shown too.
	Whole bool `json:"whole,omitempty"`

	Start time.Time `json:"start"`
	// Took is the time as the caller saw it or, if the caller did not report, the handler's.
	Took time.Duration `json:"took"`
	// Handler is the time in the route's middleware and handler, if the serving host reported it.
	Handler time.Duration `json:"handler,omitempty"`

	// Kind is act, event, stream, gather, durable or the name of a plugin's kind.
	Kind string `json:"kind"`
	// Caller is the calling service. It is "" for a stored message, and for a client that does not answer the tap.
	Caller string `json:"caller,omitempty"`
	// CallerRoute is the route whose handler made the call, if the caller reported one.
	CallerRoute string `json:"callerRoute,omitempty"`
	Topic       string `json:"topic"`
	// Route is the route's pattern. For a call that reached none, it has the topic and at most the cmd.
	Route string `json:"route"`
	// Service and Instance served the call, as far as that is known.
	Service  string `json:"service,omitempty"`
	Instance string `json:"instance,omitempty"`
	// Via is the service that relayed the call.
	Via string `json:"via,omitempty"`
	// Local is set if the call stayed in its host.
	Local bool `json:"local,omitempty"`
	// Publish is set for the sending of an event or a durable message. Each delivery is a Call of its own.
	Publish bool     `json:"publish,omitempty"`
	Error   *Failure `json:"error,omitempty"`

	// Request and Reply are the bodies, with secrets masked, if the tap asked for them and the
	// serving host allows it. Cut says that one was longer than 4 KiB, and lacks its end.
	Request string `json:"request,omitempty"`
	Reply   string `json:"reply,omitempty"`
	Cut     bool   `json:"cut,omitempty"`
}

// Failure is how a call failed.
type Failure struct {
	Code int    `json:"code"`
	Name string `json:"name"`
	// Message can quote a payload, so it comes only with bodies. The exception is a host's own word that nobody can serve the call.
	Message string `json:"message,omitempty"`
	// Refused is set if the handler is known not to have run.
	Refused bool `json:"refused,omitempty"`
	// Origin is the service whose route first returned the error.
	Origin string `json:"origin,omitempty"`
}

// Edge counts the calls from one service to one route. It includes those that sampling leaves out.
type Edge struct {
	// Caller, CallerRoute, Route, Kind and Publish are as in Call.
	Caller      string `json:"caller,omitempty"`
	CallerRoute string `json:"callerRoute,omitempty"`
	Route       string `json:"route"`
	Kind        string `json:"kind"`
	Publish     bool   `json:"publish,omitempty"`
	// Service holds the route, or held it and is down. It is "" if none or several are known.
	Service string `json:"service,omitempty"`

	Calls   int64     `json:"calls"`
	Errors  int64     `json:"errors"`
	Latency Histogram `json:"latency"`
}

// Add adds the figures of other.
func (e *Edge) Add(other Edge) {
	e.Calls, e.Errors = e.Calls+other.Calls, e.Errors+other.Errors
	if e.Latency == nil {
		e.Latency = Histogram{}
	}
	for bucket, n := range other.Latency {
		e.Latency[bucket] += n
	}
}
