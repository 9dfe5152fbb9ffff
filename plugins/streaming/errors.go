package streaming

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// Errors for errors.Is, besides those of package core.
var (
	// ErrParse is a stored message that does not fit its handler. It is not retried.
	// A handler that parses raw bytes can return it.
	ErrParse = core.NewError(400, "ParseError", "the message cannot be parsed")
	// ErrPermanent is a failure that is not retried. See Permanent.
	ErrPermanent = core.NewError(422, "Permanent", "permanent failure")
	// ErrFull means that the stream, its account or its server has no room for a message.
	ErrFull = core.NewError(507, "StreamFull", "the stream is full")
	// ErrNoHandler is reported while a subscription's messages wait for a handler.
	ErrNoHandler = core.NewError(503, "NoHandler", "no handler is reachable")
	// ErrDeleted is reported when a subscription's consumer or stream was deleted under it.
	ErrDeleted = core.NewError(410, "Deleted", "deleted by someone else")
	// ErrSkipped is reported when a stream dropped messages before they were handled.
	ErrSkipped = core.NewError(410, "Skipped", "messages were removed before they were handled")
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

// JetStream's error codes that nats.go has no name for.
const (
	codeAccountFull     jetstream.ErrorCode = 10002
	codeNoPeers         jetstream.ErrorCode = 10005
	codeUnavailable     jetstream.ErrorCode = 10008
	codeNotLeader       jetstream.ErrorCode = 10009
	codeServerFull      jetstream.ErrorCode = 10023
	codeNotClustered    jetstream.ErrorCode = 10074
	codeStoreFailed     jetstream.ErrorCode = 10077
	codeStreamOffline   jetstream.ErrorCode = 10118
	codeConsumerOffline jetstream.ErrorCode = 10119
	codeTooManyUnacked  jetstream.ErrorCode = 10121
	codeBeingStored     jetstream.ErrorCode = 10158
)

func hasCode(err error, codes ...jetstream.ErrorCode) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, api.ErrorCode)
}

// transient reports whether err is what a restart or an election causes.
func transient(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrReconnectBufExceeded) ||
		errors.Is(err, nats.ErrDisconnected) ||
		hasCode(err, codeUnavailable, codeNotLeader, codeStreamOffline, codeConsumerOffline, codeBeingStored)
}

const (
	// requestTime bounds one request to JetStream, whose answer a restart may lose.
	requestTime = 5 * time.Second
	// setupTime bounds a step that waits out an election.
	setupTime = 30 * time.Second
	// retryPause separates two tries at the same thing.
	retryPause = 100 * time.Millisecond
)

// persist repeats a step for as long as it fails in a way that passes.
func persist[T any](ctx context.Context, step func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, setupTime)
	defer cancel()
	for {
		try, cancel := context.WithTimeout(ctx, requestTime)
		value, err := step(try)
		cancel()
		if errors.Is(err, nats.ErrNoResponders) {
			err = core.ErrUnavailable.Withf("JetStream does not answer; is it enabled for this account and domain? (%w)", err)
		}
		if !transient(err) || !pause(ctx, retryPause) {
			return value, err
		}
	}
}

// pause waits for d, and returns false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
