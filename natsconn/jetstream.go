package natsconn

import (
	"errors"

	"github.com/nats-io/nats.go/jetstream"
)

// JetStream's error codes that nats.go has no name for.
const (
	codeUnavailable   jetstream.ErrorCode = 10008
	codeNotLeader     jetstream.ErrorCode = 10009
	codeStreamOffline jetstream.ErrorCode = 10118
)

// IsJetStreamTransient reports whether err is an answer that JetStream gives during a restart or an
// election, so that the request is worth another try. It is false for a timeout or a broken connection.
func IsJetStreamTransient(err error) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && (api.ErrorCode == codeUnavailable || api.ErrorCode == codeNotLeader || api.ErrorCode == codeStreamOffline)
}
