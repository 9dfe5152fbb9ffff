package streaming

import (
	"errors"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
)

// Errors for errors.Is, besides those of package core.
var (
	// ErrParse is a stored message that does not fit its handler. It is not retried.
	// A handler that parses raw bytes can return it.
	ErrParse = fault.ErrParse
	// ErrPermanent is a failure that is not retried. See Permanent.
	ErrPermanent = fault.ErrPermanent
	// ErrFull means that the stream, its account or its server has no room for a message.
	ErrFull = fault.ErrFull
	// ErrNoHandler is reported while a subscription's messages wait for a handler.
	ErrNoHandler = fault.ErrNoHandler
	// ErrPaused is reported while a subscription only probes, because different messages all fail.
	ErrPaused = fault.ErrPaused
	// ErrDeleted is reported when a subscription's consumer or stream was deleted under it.
	ErrDeleted = fault.ErrDeleted
	// ErrSkipped is reported when a stream dropped messages before they were handled.
	ErrSkipped = fault.ErrSkipped
)

var (
	errEmpty   = ErrParse.Withf("the body is empty")
	errNotJSON = ErrParse.Withf("the body is not JSON")
)

// Permanent marks a handler's error as one that another attempt cannot mend,
// so that the message becomes a dead letter at once. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return ErrPermanent.Withf("%w", err)
}

// nested marks err as a call's, so that a handler that returns it gives
// core.ErrDownstream, and does not seem to refuse its own message.
func nested(err error) error {
	if _, ok := errors.AsType[*core.Error](err); !ok {
		return err
	}
	return driver.CallError(err)
}
