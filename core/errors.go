package core

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/internal/link"
)

// The ways in which a call fails, for errors.Is. A missed deadline is context.DeadlineExceeded.
var (
	// ErrInvalid is a bad pattern, bad JSON, a wrong field type or a failed Validate.
	ErrInvalid = NewError(400, "Invalid", "invalid")
	// ErrForbidden means that NATS permissions deny a subject.
	ErrForbidden = NewError(403, "Forbidden", "forbidden")
	// ErrNotFound means that the topic is served, but no pattern fits.
	ErrNotFound = NewError(404, "NotFound", "not found")
	// ErrTooLarge is a request or a reply above the server's max_payload.
	ErrTooLarge = NewError(413, "TooLarge", "too large")
	// ErrOverloaded means that the route's queue is full.
	ErrOverloaded = NewError(429, "Overloaded", "overloaded")
	// ErrInternal means that the handler panicked, or that its result was unusable.
	ErrInternal = NewError(500, "Internal", "internal error")
	// ErrDownstream replaces a nested call's refusal when a handler returns it,
	// so that it does not read as the outer call's.
	ErrDownstream = NewError(502, "Downstream", "a nested call failed")
	// ErrUnavailable means that nobody serves the topic, or that the route's service is down.
	ErrUnavailable = NewError(503, "Unavailable", "unavailable")
	// ErrLoop means that calls nest deeper than MaxDepth.
	ErrLoop = NewError(508, "Loop", "calls nested too deep")
)

// Names of errors that have no sentinel here.
const (
	// NameHandlerError is a handler's error that is not an *Error.
	NameHandlerError = "HandlerError"
	// NameServiceError is an error from a service that is not a Patchbay host.
	NameServiceError = "ServiceError"
	// NameDeadlineExceeded and NameCanceled match the context package's errors.
	NameDeadlineExceeded = "DeadlineExceeded"
	NameCanceled         = "Canceled"
)

// oneHop are the errors that describe the call that got them, and no other.
var oneHop = []*Error{ErrInvalid, ErrForbidden, ErrNotFound, ErrTooLarge, ErrOverloaded, ErrUnavailable}

// Error is every error that a call returns. Two with one Name match under
// errors.Is. So does a plain sentinel, such as sql.ErrNoRows, that the handler's error wrapped.
type Error struct {
	Code    int             `json:"code"` // as in HTTP
	Name    string          `json:"name"`
	Message string          `json:"message"`
	Details json.RawMessage `json:"details,omitempty"`
	// Hops are the routes that returned the error, the origin first.
	Hops []Hop `json:"hops,omitempty"`
	// NotRun is true when the called handler is known not to have run.
	NotRun bool `json:"notRun,omitempty"`

	cause  error    // in this process only
	marks  []string // of the errors that it wrapped in other processes
	called bool     // a call returned it
}

// Hop is a route that an error passed through.
type Hop struct {
	Service  string `json:"service"`
	Instance string `json:"instance"`
	Pattern  string `json:"pattern"`
}

// NewError defines an error that callers can recognise by its name.
func NewError(code int, name, message string) *Error {
	return &Error{Code: code, Name: name, Message: message}
}

// Error returns the message.
func (e *Error) Error() string { return e.Message }

// Unwrap returns what Withf wrapped with %w.
func (e *Error) Unwrap() error { return e.cause }

// Is implements errors.Is.
func (e *Error) Is(target error) bool {
	if other, ok := target.(*Error); ok && other.Name == e.Name {
		return true
	}
	return e.Name == NameDeadlineExceeded && target == context.DeadlineExceeded ||
		e.Name == NameCanceled && target == context.Canceled ||
		len(e.marks) > 0 && slices.Contains(e.marks, markOf(target))
}

// Withf returns a copy with more text after its message, as fmt.Errorf would format it.
func (e *Error) Withf(format string, args ...any) *Error {
	c := *e
	c.cause = fmt.Errorf(format, args...)
	c.Message += ": " + c.cause.Error()
	return &c
}

// WithDetails returns a copy that carries details as JSON.
func (e *Error) WithDetails(details any) *Error {
	data, err := codec.Marshal(details)
	if err != nil {
		return e.Withf("its details cannot be encoded: %w", err)
	}
	c := *e
	c.Details = data
	return &c
}

// NotRun reports whether err says that the handler did not run, so that calling again is safe.
func NotRun(err error) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.NotRun
}

// refuse returns an error for a call that was turned away before its handler.
func refuse(kind *Error, format string, args ...any) *Error {
	e := kind.Withf(format, args...)
	e.NotRun, e.called = true, true
	return e
}

// AsError describes any non-nil error as an *Error of its own, which wraps it.
func AsError(err error) *Error {
	e := Error{Code: 500, Name: NameHandlerError}
	switch known, ok := errors.AsType[*Error](err); {
	case ok && known != nil:
		e = *known
	case errors.Is(err, context.DeadlineExceeded):
		e = Error{Code: 504, Name: NameDeadlineExceeded}
	case errors.Is(err, context.Canceled):
		e = Error{Code: 499, Name: NameCanceled}
	case link.IsDenied(err):
		e = *ErrForbidden
	}
	e.Message, e.cause = err.Error(), err
	return &e
}

func isOneHop(name string) bool {
	return slices.ContainsFunc(oneHop, func(e *Error) bool { return e.Name == name })
}

// markOf identifies a sentinel across processes, without sending its text.
func markOf(err error) string {
	if e, ok := err.(*Error); ok { //nolint:errorlint // one link of a chain
		return strconv.FormatUint(digest(e.Name), 36)
	}
	return strconv.FormatUint(digest(fmt.Sprintf("%T %s", err, err)), 36)
}

// maxMarks bounds how many wrapped errors stay recognisable across the wire.
const maxMarks = 32

func collectMarks(marks []string, err error) []string {
	if err == nil || len(marks) >= maxMarks {
		return marks
	}
	e, ours := err.(*Error) //nolint:errorlint // one link of a chain
	if ours && e.called && isOneHop(e.Name) {
		return marks
	}
	if ours {
		marks = append(marks, e.marks...)
	}
	marks = append(marks, markOf(err))
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, inner := range joined.Unwrap() {
			marks = collectMarks(marks, inner)
		}
	}
	return collectMarks(marks, errors.Unwrap(err))
}
