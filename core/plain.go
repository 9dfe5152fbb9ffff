package core

import "github.com/nats-io/nats.go"

// CanAnswer reports whether the host may publish to a subject that a caller
// named for replies: one that leads neither to its topics nor to Patchbay's own subjects.
func (h *Host) CanAnswer(subject string) bool { return h.dir.CanAnswer(subject) }

// ErrorIn returns the *Error that a reply carries in NATS micro's headers, or nil.
func ErrorIn(reply *nats.Msg) error {
	if e := errorIn(reply); e != nil {
		return e
	}
	return nil
}

// Refuse returns kind, with more text, for a call that a plugin turns away on
// the calling side. It counts as NotRun, and a handler that returns it gives ErrDownstream.
func Refuse(kind *Error, format string, args ...any) *Error { return refuse(kind, format, args...) }
