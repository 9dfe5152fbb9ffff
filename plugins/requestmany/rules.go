package requestmany

import (
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core/driver"
)

// ErrStalled is the cause of an ErrTruncated when the Stall time passed before
// the count or the sentinel came.
var ErrStalled = errors.New("the replies stalled")

// End says why a Request's loop ended.
type End string

// The ends of a Request. Whether one is a failure depends on what was asked for; the loop's error says so.
const (
	EndCount    End = "count"
	EndSentinel End = "sentinel"
	EndStall    End = "stall"
	EndDeadline End = "deadline"
	EndBreak    End = "break" // the caller left the loop
	EndError    End = "error" // any other failure, cancellation included
)

// Option changes a Request.
type Option func(*rules)

type rules struct {
	count    int
	stall    time.Duration
	sentinel func(*nats.Msg) bool
	end      *End
	timeout  time.Duration
	invalid  string
}

// MaxMessages ends the loop after n replies. Fewer is ErrTruncated, unless a Sentinel came.
func MaxMessages(n int) Option {
	return func(r *rules) {
		if r.count = n; n <= 0 {
			r.invalid = "MaxMessages must be above 0"
		}
	}
}

// Stall ends the loop when, after the first reply, none comes for d.
func Stall(d time.Duration) Option {
	return func(r *rules) {
		if r.stall = d; d <= 0 {
			r.invalid = "Stall must be above 0"
		}
	}
}

// Sentinel ends the loop at the first reply for which isLast returns true, and
// withholds that reply. Its absence is ErrTruncated, unless MaxMessages was reached.
func Sentinel(isLast func(*nats.Msg) bool) Option {
	return func(r *rules) {
		if r.sentinel = isLast; isLast == nil {
			r.invalid = "Sentinel needs a function, such as Empty"
		}
	}
}

// Empty is the standard sentinel: a reply with no payload that is not an error.
func Empty(msg *nats.Msg) bool {
	return len(msg.Data) == 0 && statusOf(msg) == "" && driver.ErrorIn(msg) == nil
}

// Ended stores in *end why the loop ended.
func Ended(end *End) Option { return func(r *rules) { r.end = end } }

// statusOf returns the status of a message that the server sent in place of a reply, or "".
func statusOf(msg *nats.Msg) string {
	if status := msg.Header.Get("Status"); len(msg.Data) == 0 && len(status) == 3 && status >= "300" && status <= "599" {
		return status
	}
	return ""
}
