package streaming

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/reader"
)

// Subscription says what to read and how. Only Subject is needed.
type Subscription struct {
	Subject string `json:"subject" doc:"The stored subject. It can hold wildcards after its first part."`
	Pattern string `json:"pattern" doc:"Fields to add to each bridged message, as in kind:news,lang:en."`
	Forward bool   `json:"forward" doc:"Acts on the most specific handler of any process, not only this host's."`
	Stream  string `json:"stream" default:"the one that holds the subject" doc:"The stream to read, such as a mirror. It is never made."`

	Group     string `json:"group" default:"the service's name" doc:"Names the position, whichever service runs it. It is the one that a service of that name has by default."`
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
	MaxInFlight    int           `json:"max_in_flight" default:"1024, or 16384 with order_by" doc:"Unacknowledged messages, over all members."`
	HandlerTimeout time.Duration `json:"handler_timeout" default:"5m" doc:"How long one attempt can take."`

	Concurrency int    `json:"concurrency" default:"1" doc:"Messages that this process handles at once."`
	OrderBy     string `json:"order_by" doc:"Keeps messages with one key in order, over all replicas: subject, field:NAME or header:NAME."`
	Strict      bool   `json:"strict" doc:"Keeps the order across retries and replicas, with one message in flight."`

	MaxAttempts int           `json:"max_attempts" default:"10, with a pause while all messages fail" doc:"Attempts before a message becomes a dead letter; -1 for no limit."`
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
	// orderedInFlight leaves room for other keys while the messages of a failing one wait.
	orderedInFlight = 16384
)

func (o Subscription) check() error {
	errs := []error{
		checkSubject(o.Subject), checkName("durable", o.Durable), checkName("queue", o.Queue), checkName("group", o.Group), checkOrderBy(o.OrderBy),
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
	refuse(o.Group != "" && (o.Queue != "" || o.FanOut), "group excludes queue and fan_out")
	refuse(checkName("stream", o.Stream) != nil || strings.ContainsAny(o.Stream, `.*>/\`), "stream is not the name of a stream")
	refuse(o.FanOut && o.Queue != "", "fan_out and queue exclude each other")
	refuse((o.FanOut || o.Ephemeral) && o.Durable != "", "a subscription with fan_out or ephemeral cannot be durable")
	refuse(o.Forward && o.ManualAck, "a forwarded message cannot be acknowledged manually")
	return errors.Join(errs...)
}

// identity names the subscription's position, on a host of that service, client ID and lineage.
func (o Subscription) identity(service, client, lineage string) format.Identity {
	if o.Queue != "" && o.Ephemeral {
		return format.Identify(format.EphemeralQueue, o.Queue, o.Queue, "", o.Subject)
	} else if o.Queue != "" {
		return format.Identify(format.Queue, o.Queue, o.Queue, o.Durable, o.Subject)
	}
	group, durable := cmp.Or(o.Group, client, service), cmp.Or(o.Durable, o.Group, service)
	switch {
	case o.FanOut:
		return format.Identify(format.FanOut, group, lineage, durable, o.Subject)
	case o.Ephemeral:
		return format.Identify(format.Ephemeral, group, group, durable, o.Subject)
	}
	return format.Identify(format.Durable, group, group, durable, o.Subject)
}

// readerConfig returns the settings with their defaults.
func (o Subscription) readerConfig() reader.Config {
	cfg := reader.Config{
		Subject: o.Subject, Stream: o.Stream, Start: o.setStart, ManualAck: o.ManualAck, Forward: o.Forward, Strict: o.Strict,
		AckWait: cmp.Or(o.AckWait, 30*time.Second), HandlerTimeout: cmp.Or(o.HandlerTimeout, 5*time.Minute),
		Concurrency: cmp.Or(o.Concurrency, 1), MaxInFlight: o.MaxInFlight, FitInFlight: o.MaxInFlight == 0,
		Retries: reader.Retries{MaxAttempts: cmp.Or(o.MaxAttempts, 10), Backoff: cmp.Or(o.Backoff, time.Second), Pause: o.MaxAttempts == 0},
	}
	switch cfg.MaxBackoff = cmp.Or(o.MaxBackoff, max(time.Minute, cfg.Backoff)); {
	case o.Strict:
		cfg.MaxInFlight = 1
	case o.MaxInFlight != 0:
	case o.OrderBy != "":
		cfg.MaxInFlight = max(orderedInFlight, 2*cfg.Concurrency)
	default:
		cfg.MaxInFlight = max(1024, 2*cfg.Concurrency)
	}
	return cfg
}

func (o Subscription) setStart(cfg *jetstream.ConsumerConfig, last uint64) {
	switch {
	case o.Start == StartNew || o.StartSequence > last: // JetStream would skip until that number
		cfg.DeliverPolicy = jetstream.DeliverNewPolicy
	case o.Start == StartLast:
		cfg.DeliverPolicy = jetstream.DeliverLastPolicy
	case o.StartSequence != 0:
		cfg.DeliverPolicy, cfg.OptStartSeq = jetstream.DeliverByStartSequencePolicy, o.StartSequence
	case o.StartDelta != 0:
		cfg.DeliverPolicy, cfg.OptStartTime = jetstream.DeliverByStartTimePolicy, new(time.Now().Add(-o.StartDelta).UTC())
	case !o.StartTime.IsZero():
		cfg.DeliverPolicy, cfg.OptStartTime = jetstream.DeliverByStartTimePolicy, new(o.StartTime.UTC())
	}
}
