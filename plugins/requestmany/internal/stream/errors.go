package stream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
)

var (
	// ErrTruncated means that replies are missing.
	ErrTruncated = core.NewError(502, "Truncated", "the replies are incomplete")
	// ErrClosed is for replies that a closed connection has cut off.
	ErrClosed = Lost("%w", nats.ErrConnectionClosed)
	// ErrWhole ends a stream that has arrived in full. It cannot be io.EOF, which a handler may return as its failure.
	ErrWhole = errors.New("the stream is complete")

	// errAfterEnd is among a handler's errors once it has sent the end. The caller
	// then waits for that, since the error can overtake chunks.
	errAfterEnd = errors.New("the stream has sent its end")
)

type endedError struct{ error }

func (e endedError) Unwrap() []error { return []error{errAfterEnd, e.error} }

// Lost returns the error for replies whose other end has gone.
func Lost(format string, args ...any) error {
	return ErrTruncated.Withf("%w", core.ErrUnavailable.Withf(format, args...))
}

// MissingChunk returns the error for a gap.
func MissingChunk(n int64) error { return ErrTruncated.Withf("chunk %d is missing", n) }

func errIdle(idle time.Duration) error { return errTimeUp(fmt.Sprintf("no chunk came for %s", idle)) }

func errTimeUp(why string) error {
	e := ErrTruncated.Withf("%s: %w", why, context.DeadlineExceeded)
	e.Code = core.AsError(context.DeadlineExceeded).Code
	return e
}
