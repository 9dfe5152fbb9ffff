package driver

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/natsconn"
)

// The built-in errors. Package core has the same values, and describes them.
var (
	ErrInvalid     = builtIn(400, "Invalid", "invalid")
	ErrForbidden   = builtIn(403, "Forbidden", "forbidden")
	ErrNotFound    = builtIn(404, "NotFound", "not found")
	ErrTooLarge    = builtIn(413, "TooLarge", "too large")
	ErrOverloaded  = builtIn(429, "Overloaded", "overloaded")
	ErrInternal    = builtIn(500, "Internal", "internal error")
	ErrDownstream  = builtIn(502, "Downstream", "a nested call failed")
	ErrUnavailable = builtIn(503, "Unavailable", "unavailable")
	ErrLoop        = builtIn(508, "Loop", "calls nested too deep")
)

// Built-in errors that stand for other errors.
var (
	// ErrHandler is a handler's error that is not an *Error.
	ErrHandler = builtIn(500, "HandlerError", "the handler failed")
	// ErrService is an error from a service that is not a Patchbay host.
	ErrService = builtIn(500, "ServiceError", "the service failed")
	// ErrDeadlineExceeded and ErrCanceled also match the context package's errors.
	ErrDeadlineExceeded = builtIn(504, "DeadlineExceeded", "deadline exceeded")
	ErrCanceled         = builtIn(499, "Canceled", "canceled")
)

var (
	// oneHop are the errors that describe the call that got them, and no other.
	oneHop   = []*Error{ErrInvalid, ErrForbidden, ErrNotFound, ErrTooLarge, ErrOverloaded, ErrUnavailable}
	builtIns = append([]*Error{ErrInternal, ErrDownstream, ErrLoop, ErrHandler, ErrService, ErrDeadlineExceeded, ErrCanceled}, oneHop...)
)

func builtIn(code int, name, message string) *Error {
	return &Error{Code: code, Name: name, Message: message, builtIn: true}
}

func isBuiltInName(name string) bool {
	return slices.ContainsFunc(builtIns, func(e *Error) bool { return e.Name == name })
}

// Error is every error that a call returns. Two with one Name match under errors.Is,
// unless only one of them is built in. So does a plain sentinel, such as
// sql.ErrNoRows, that the handler's error wrapped.
type Error struct {
	Code    int             `json:"code"` // as in HTTP
	Name    string          `json:"name"`
	Message string          `json:"message"`
	Details json.RawMessage `json:"details,omitempty"`
	// Hops are the routes that returned the error, the origin first.
	Hops []Hop `json:"hops,omitempty"`
	// NotRun is true when the called handler is known not to have run.
	NotRun bool `json:"notRun,omitempty"`

	builtIn bool
	own     string    // the message without the text that was wrapped around it, if there is any
	native  *microErr // as a NATS micro handler gave it
	cause   error     // in this process only
	marks   []string  // of the errors that it wrapped in other processes
	called  bool      // a call returned it
}

// Hop is a route that an error passed through.
type Hop struct {
	Service  string `json:"service"`
	Instance string `json:"instance"`
	Pattern  string `json:"pattern"`
}

// Error returns the message.
func (e *Error) Error() string { return e.Message }

// OwnMessage returns the message without any text that fmt.Errorf or errors.Join put around the error.
func (e *Error) OwnMessage() string { return cmp.Or(e.own, e.Message) }

// Unwrap returns what Withf wrapped with %w.
func (e *Error) Unwrap() error { return e.cause }

// Same reports whether e itself is the same error as other. Unlike errors.Is, it
// ignores what e wraps. It is false for nil.
func (e *Error) Same(other *Error) bool {
	return e != nil && other != nil && e.Name == other.Name && e.builtIn == other.builtIn
}

// Is implements errors.Is.
func (e *Error) Is(target error) bool {
	if other, ok := target.(*Error); ok && e.Same(other) {
		return true
	}
	return target == context.DeadlineExceeded && e.Same(ErrDeadlineExceeded) || target == context.Canceled && e.Same(ErrCanceled) ||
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

// AsError describes any non-nil error as an *Error of its own, which wraps it.
func AsError(err error) *Error {
	e, text := *ErrHandler, err.Error()
	switch known, ok := errors.AsType[*Error](err); {
	case ok && known != nil:
		if e = *known; text != e.Message {
			e.own = cmp.Or(known.OwnMessage(), known.Name)
		}
	case errors.Is(err, context.DeadlineExceeded):
		e = *ErrDeadlineExceeded
	case errors.Is(err, context.Canceled):
		e = *ErrCanceled
	case natsconn.IsDenied(err):
		e = *ErrForbidden
	}
	e.Message, e.cause = text, err
	return &e
}

// CallError is AsError for the error of a call that a plugin makes in its own way.
// A handler that returns such a refusal gives ErrDownstream, and does not seem to refuse its own call.
func CallError(err error) *Error {
	e := AsError(err)
	e.called = true
	return e
}

// Refuse returns kind, with more text, for a call that is turned away before its
// handler. It is a CallError, and counts as NotRun.
func Refuse(kind *Error, format string, args ...any) *Error {
	e := kind.Withf(format, args...)
	e.NotRun, e.called = true, true
	return e
}

// isNestedRefusal reports whether e describes a call that a handler made, rather than the one that it serves.
func (e *Error) isNestedRefusal() bool {
	return e.called && (e.Code == 401 || e.Code == 403 || slices.ContainsFunc(oneHop, e.Same))
}

// Failure returns the error that a caller gets when the handler of the route at hop returns err.
func Failure(err error, hop Hop) *Error {
	e := AsError(err)
	if e.isNestedRefusal() {
		e.Code, e.Name, e.Details, e.builtIn = ErrDownstream.Code, ErrDownstream.Name, nil, true
		e.Message, e.own = ErrDownstream.Message+": "+e.Message, ErrDownstream.Message
	}
	if e.called {
		e.native = nil
	}
	e.marks = slices.Compact(slices.Sorted(slices.Values(collectMarks(nil, err))))
	e.Hops = append(slices.Clip(e.Hops), hop)
	e.NotRun, e.cause = false, nil
	return e
}

// markOf identifies a sentinel across processes, without sending its text.
func markOf(err error) string {
	var text string
	switch e, ours := err.(*Error); { //nolint:errorlint // one link of a chain
	case !ours:
		text = fmt.Sprintf("%T %s", err, err)
	case !e.builtIn && isBuiltInName(e.Name):
		text = "application " + e.Name
	default:
		text = e.Name
	}
	return strconv.FormatUint(pattern.Digest(text), 36)
}

// maxMarks bounds how many wrapped errors stay recognisable across the wire.
const maxMarks = 32

func collectMarks(marks []string, err error) []string {
	if err == nil || len(marks) >= maxMarks {
		return marks
	}
	if e, ours := err.(*Error); ours { //nolint:errorlint // one link of a chain
		if e.isNestedRefusal() {
			return marks
		}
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
