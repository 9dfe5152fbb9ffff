package core

import (
	"errors"

	"github.com/patchbay-go/patchbay/core/driver"
)

// The ways in which a call fails, for errors.Is. A missed deadline is context.DeadlineExceeded.
var (
	// ErrInvalid is a bad pattern, bad JSON, a wrong field type or a failed Validate.
	ErrInvalid = driver.ErrInvalid
	// ErrForbidden means that NATS permissions deny a subject, or that a host cannot enforce a route's guard.
	ErrForbidden = driver.ErrForbidden
	// ErrNotFound means that the topic is served, but no pattern fits.
	ErrNotFound = driver.ErrNotFound
	// ErrTooLarge is a request or a reply above the server's max_payload.
	ErrTooLarge = driver.ErrTooLarge
	// ErrOverloaded means that the route has more calls than it can serve.
	ErrOverloaded = driver.ErrOverloaded
	// ErrInternal means that the handler panicked, or that its result was unusable.
	ErrInternal = driver.ErrInternal
	// ErrDownstream replaces a nested call's refusal when a handler returns it,
	// so that it does not read as the outer call's.
	ErrDownstream = driver.ErrDownstream
	// ErrUnavailable means that nobody serves the topic, or that the route's service is down.
	ErrUnavailable = driver.ErrUnavailable
	// ErrLoop means that calls nest more than 64 deep.
	ErrLoop = driver.ErrLoop
)

// NameHandlerError is the Name of a handler's error that is not an *Error.
const NameHandlerError = "HandlerError"

// Error is every error that a call returns. It has a Code as in HTTP, a Name, a
// Message, optional Details in JSON, and the Hops that it passed through. Withf and
// WithDetails return a copy that says more.
//
// Two errors with one Name match under errors.Is, but an application's error never
// matches a built-in one. A plain sentinel, such as sql.ErrNoRows, matches if the
// handler's error wrapped it.
type Error = driver.Error

// Hop is a route that an error passed through: its Service, Instance and Pattern.
type Hop = driver.Hop

// NewError defines an error that callers can recognise by its name.
func NewError(code int, name, message string) *Error {
	return &Error{Code: code, Name: name, Message: message}
}

// AsError describes any non-nil error as an *Error of its own, which wraps it.
func AsError(err error) *Error { return driver.AsError(err) }

// NotRun reports whether err says that the handler did not run, so that calling again is safe.
func NotRun(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.NotRun
}

// orNil keeps a nil *Error from becoming an error that is not nil.
func orNil(e *Error) error {
	if e == nil {
		return nil
	}
	return e
}

func errNoPattern(topic string) *Error {
	return driver.Refuse(ErrNotFound, "no pattern of topic %q fits the message", topic)
}

// errNotRun is for a call whose context ended before its handler could start.
func errNotRun(cause error) *Error {
	e := driver.AsError(cause)
	e.NotRun = true
	return e
}
