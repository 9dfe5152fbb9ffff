package natsconn

import (
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// JetStream's error codes that nats.go has no name for.
const (
	codeUnavailable     jetstream.ErrorCode = 10008
	codeNotLeader       jetstream.ErrorCode = 10009
	codeStreamOffline   jetstream.ErrorCode = 10118
	codeWriteInProgress jetstream.ErrorCode = 10164
)

// HasJetStreamCode reports whether err is an answer of JetStream with one of the codes.
func HasJetStreamCode(err error, codes ...jetstream.ErrorCode) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && slices.Contains(codes, api.ErrorCode)
}

// IsJetStreamConflict reports whether a write that expected a subject's last sequence has lost to another.
func IsJetStreamConflict(err error) bool {
	return HasJetStreamCode(err, jetstream.JSErrCodeStreamWrongLastSequence)
}

// IsJetStreamTransient reports whether a request is worth another try. JetStream gives such answers during
// a restart or an election, and to a conditional write while a cluster still stores the subject's last one,
// which may be the writer's own and already confirmed. It is false for a timeout or a broken connection.
func IsJetStreamTransient(err error) bool {
	return HasJetStreamCode(err, codeUnavailable, codeNotLeader, codeStreamOffline, codeWriteInProgress)
}

// StreamDeletionTime is how long to wait before making a stream again that has disappeared. The server
// frees the name before it removes the files, so a stream that is made in between loses its own.
const StreamDeletionTime = time.Second
