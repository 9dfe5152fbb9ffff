package reader

import (
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/group"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/health"
)

// Config describes a Reader. Its settings are those of streaming.Subscription, with the defaults filled in.
type Config struct {
	ID              format.Identity
	Subject, Stream string
	// Start sets where a new position begins, in a stream with that last sequence.
	Start func(cfg *jetstream.ConsumerConfig, last uint64)
	// RefuseNew, if set, is returned in place of making a new position.
	RefuseNew error

	AckWait, HandlerTimeout    time.Duration
	ManualAck, Forward, Strict bool
	Concurrency, MaxInFlight   int
	// FitInFlight lowers MaxInFlight to the server's limit, which otherwise refuses it.
	FitInFlight bool
	// Key, if set, orders the messages with one key, over all members.
	Key func(*format.Original) string
	Retries

	// Handle makes one attempt. It may return ErrBusy or an Unreachable, which cost none.
	Handle func(*Attempt) error
	// Judge says whether an attempt's error is Failed, Permanent or Unfit.
	Judge func(*Attempt, error) group.Result

	// Instance is the host's ID, and Lineage that of the first host that it replaces in its process.
	Instance, Lineage string
	CanAnswer         func(subject string) bool
	// Suspects lets the messages that may have ended a process run one at a time.
	Suspects *semaphore.Weighted
	Health   *health.Status
}

// Retries says how often and when a failed message runs again.
type Retries struct {
	MaxAttempts         int // or -1
	Backoff, MaxBackoff time.Duration
	// Pause stops spending attempts while different messages all fail.
	Pause bool
}

// delay is the wait after the given number of failures.
func (r Retries) delay(failures int) time.Duration {
	d := r.Backoff
	for ; failures > 1; failures-- {
		if d > r.MaxBackoff/2 {
			return r.MaxBackoff
		}
		d *= 2
	}
	return min(d, r.MaxBackoff)
}

func (r Retries) exhausted(attempts int) bool { return r.MaxAttempts > 0 && attempts >= r.MaxAttempts }
