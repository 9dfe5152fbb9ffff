package streaming

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// Subscription says what to read and how. Only Subject is needed.
type Subscription struct {
	Subject string `json:"subject" doc:"The stored subject. It can hold wildcards after its first part."`
	Pattern string `json:"pattern" doc:"Fields to add to each bridged message, as in kind:news,lang:en."`
	Forward bool   `json:"forward" doc:"Acts on the most specific handler of any process, not only this host's."`

	Durable   string `json:"durable" default:"the service's name" doc:"Names the position, within the client ID or the queue group."`
	Queue     string `json:"queue" doc:"Shares the messages with every member of this group, whatever its client ID."`
	Ephemeral bool   `json:"ephemeral" doc:"Forgets the position when the last member leaves."`
	FanOut    bool   `json:"fan_out" doc:"Gives every message to this instance, and keeps no position."`

	Start         Start         `json:"start" default:"all" doc:"Where a new subscription starts: all, new or last."`
	StartSequence uint64        `json:"start_sequence" doc:"Starts a new subscription at this sequence."`
	StartTime     time.Time     `json:"start_time" doc:"Starts a new subscription at this time."`
	StartDelta    time.Duration `json:"start_delta" doc:"Starts a new subscription this long ago."`

	AckWait        time.Duration `json:"ack_wait" default:"30s" doc:"How long the server waits before it takes a message back from a process that is gone."`
	ManualAck      bool          `json:"manual_ack" doc:"Leaves acknowledging to Delivery.Ack, within ack_wait of the handler's return."`
	MaxInFlight    int           `json:"max_in_flight" default:"1024" doc:"Unacknowledged messages, over all members."`
	HandlerTimeout time.Duration `json:"handler_timeout" default:"5m" doc:"How long one attempt can take."`

	Concurrency int    `json:"concurrency" default:"1" doc:"Messages that this process handles at once."`
	OrderBy     string `json:"order_by" doc:"Keeps messages with one key in order in this process: subject, field:NAME or header:NAME."`
	Strict      bool   `json:"strict" doc:"Keeps the order across retries and replicas, with one message in flight."`

	MaxAttempts int           `json:"max_attempts" default:"10" doc:"Attempts before a message becomes a dead letter; -1 for no limit."`
	Backoff     time.Duration `json:"backoff" default:"1s" doc:"Delay after the first failure. It doubles with each one."`
	MaxBackoff  time.Duration `json:"max_backoff" default:"1m" doc:"The longest delay."`
}

// Start is where a subscription begins if it has no position yet.
type Start string

// The starts that need no value.
const (
	StartAll  Start = "all"  // the first stored message
	StartNew  Start = "new"  // the next message to be stored
	StartLast Start = "last" // the last stored message
)

const (
	minAckWait     = 100 * time.Millisecond
	maxConcurrency = 1 << 16
)

func (o Subscription) withDefaults(service string) (Subscription, error) {
	if err := o.check(); err != nil {
		return o, invalid(fmt.Errorf("subscription to %q: %w", clip(o.Subject, maxSubject), err))
	}
	if o.Ephemeral = o.Ephemeral || o.FanOut; o.Queue == "" {
		o.Durable = cmp.Or(o.Durable, service)
	}
	if o.Strict {
		o.MaxInFlight = 1
	}
	o.Concurrency = cmp.Or(o.Concurrency, 1)
	o.MaxInFlight = cmp.Or(o.MaxInFlight, max(1024, 2*o.Concurrency))
	o.AckWait = cmp.Or(o.AckWait, 30*time.Second)
	o.HandlerTimeout = cmp.Or(o.HandlerTimeout, 5*time.Minute)
	o.MaxAttempts = cmp.Or(o.MaxAttempts, 10)
	o.Backoff = cmp.Or(o.Backoff, time.Second)
	o.MaxBackoff = cmp.Or(o.MaxBackoff, max(time.Minute, o.Backoff))
	return o, nil
}

func (o Subscription) check() error {
	_, orderErr := keyReader(o.OrderBy)
	errs := []error{
		checkSubject(o.Subject), checkName("durable", o.Durable), checkName("queue", o.Queue), orderErr,
		notNegative("start_delta", o.StartDelta), notNegative("max_in_flight", o.MaxInFlight),
		notNegative("handler_timeout", o.HandlerTimeout), notNegative("backoff", o.Backoff), notNegative("max_backoff", o.MaxBackoff),
	}
	refuse := func(bad bool, format string, args ...any) {
		if bad {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	starts := 0
	for _, given := range []bool{o.Start != "", o.StartSequence != 0, !o.StartTime.IsZero(), o.StartDelta != 0} {
		if given {
			starts++
		}
	}
	refuse(starts > 1, "give only one of start, start_sequence, start_time and start_delta")
	refuse(o.Start != "" && o.Start != StartAll && o.Start != StartNew && o.Start != StartLast, "start must be all, new or last")
	refuse(o.AckWait != 0 && o.AckWait < minAckWait, "ack_wait must be at least %s", minAckWait)
	refuse(o.Concurrency < 0 || o.Concurrency > maxConcurrency, "concurrency must be from 1 to %d", maxConcurrency)
	refuse(o.MaxAttempts < -1, "max_attempts must be positive, or -1 for no limit")
	refuse(o.Strict && (o.Concurrency > 1 || o.MaxInFlight > 1), "strict allows no concurrency or max_in_flight above 1")
	refuse(o.FanOut && o.Queue != "", "fan_out and queue exclude each other")
	refuse((o.FanOut || o.Ephemeral) && o.Durable != "", "a subscription with fan_out or ephemeral cannot be durable")
	refuse(o.Forward && o.ManualAck, "a forwarded message cannot be acknowledged manually")
	return errors.Join(errs...)
}

// delay is the wait after the given number of failures.
func (o Subscription) delay(failures int) time.Duration {
	d := o.Backoff
	for ; failures > 1; failures-- {
		if d > o.MaxBackoff/2 {
			return o.MaxBackoff
		}
		d *= 2
	}
	return min(d, o.MaxBackoff)
}

func (o Subscription) exhausted(attempts int) bool {
	return o.MaxAttempts > 0 && attempts >= o.MaxAttempts
}
