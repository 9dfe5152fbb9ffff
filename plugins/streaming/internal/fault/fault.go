// Package fault has streaming's errors, and tells JetStream's passing failures from its final ones.
package fault

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/natsconn"
)

// Package streaming has the same values, and describes them.
var (
	ErrParse     = core.NewError(400, "ParseError", "the message cannot be parsed")
	ErrPermanent = core.NewError(422, "Permanent", "permanent failure")
	ErrFull      = core.NewError(507, "StreamFull", "the stream is full")
	ErrNoHandler = core.NewError(503, "NoHandler", "no handler is reachable")
	ErrPaused    = core.NewError(503, "Paused", "paused, because different messages all fail")
	ErrDeleted   = core.NewError(410, "Deleted", "deleted by someone else")
	ErrSkipped   = core.NewError(410, "Skipped", "messages were removed before they were handled")
)

// ErrStopped is returned for what the host's stop cuts short.
var ErrStopped = core.ErrUnavailable.Withf("the host has stopped")

// JetStream's error codes that nats.go has no name for.
const (
	CodeAccountFull      jetstream.ErrorCode = 10002
	CodeNoPeers          jetstream.ErrorCode = 10005
	CodeServerFull       jetstream.ErrorCode = 10023
	CodeNoStorage        jetstream.ErrorCode = 10047
	CodeNotClustered     jetstream.ErrorCode = 10074
	CodeStoreFailed      jetstream.ErrorCode = 10077
	CodeMaxBytesRequired jetstream.ErrorCode = 10113
	CodeConsumerOffline  jetstream.ErrorCode = 10119
	CodeNoTier           jetstream.ErrorCode = 10120
	CodeTooManyUnacked   jetstream.ErrorCode = 10121
	CodeBeingStored      jetstream.ErrorCode = 10158
)

// Transient reports whether err is what a restart or an election causes.
func Transient(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, nats.ErrReconnectBufExceeded) ||
		errors.Is(err, nats.ErrDisconnected) ||
		natsconn.IsJetStreamTransient(err) || natsconn.HasJetStreamCode(err, CodeConsumerOffline, CodeBeingStored)
}

// Missing reports whether err says that a stream, a consumer or a message does not exist.
func Missing(err error) bool {
	return errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, jetstream.ErrConsumerNotFound) || errors.Is(err, jetstream.ErrMsgNotFound)
}

const (
	// RequestTime bounds one request to JetStream, whose answer a restart may lose.
	RequestTime = 5 * time.Second
	// RetryPause separates two tries at the same thing.
	RetryPause = 100 * time.Millisecond
	// setupTime bounds a step that waits out an election.
	setupTime = 30 * time.Second
)

// Persist repeats a step for as long as it fails in a way that passes.
func Persist[T any](ctx context.Context, step func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, setupTime)
	defer cancel()
	for {
		try, cancel := context.WithTimeout(ctx, RequestTime)
		value, err := step(try)
		cancel()
		if errors.Is(err, nats.ErrNoResponders) {
			err = core.ErrUnavailable.Withf("JetStream does not answer; is it enabled for this account and domain? (%w)", err)
		}
		if !Transient(err) || !Sleep(ctx, RetryPause) {
			return value, err
		}
	}
}

// Retry is Persist for a step that has no result.
func Retry(ctx context.Context, step func(context.Context) error) error {
	_, err := Persist(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, step(ctx) })
	return err
}

// Sleep waits for d, and returns false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
