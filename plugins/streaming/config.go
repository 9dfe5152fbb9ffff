package streaming

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/wildcard"
)

// Config is the plugin's settings. The zero value is the default.
type Config struct {
	ClientID            string         `json:"client_id" doc:"Scopes durable names. Hosts with one ID share their positions." default:"the service's name"`
	PublishTimeout      time.Duration  `json:"publish_timeout" default:"30s" doc:"How long a publish waits for the store, with its retries."`
	MaxPendingPublishes int            `json:"max_pending_publishes" default:"16384" doc:"Asynchronous publishes that can wait for the store."`
	MaxPendingBytes     core.Size      `json:"max_pending_bytes" default:"16MiB" doc:"Bytes of asynchronous publishes that can wait for the store."`
	ReportFor           time.Duration  `json:"report_for" default:"5m" doc:"How long a deletion or a loss of messages fails the health check."`
	Expose              []string       `json:"expose" doc:"Subjects, with wildcards, that other processes can publish to through topic:natss,cmd:publish."`
	Streams             StreamConfig   `json:"streams" doc:"The streams that the plugin makes. Someone else's stream is never altered."`
	Subscriptions       []Subscription `json:"subscriptions" doc:"Subjects to bridge to patterns."`
}

// StreamConfig describes the streams that are made for subjects that have none.
type StreamConfig struct {
	Subjects        []string      `json:"subjects" doc:"Wildcard subjects that get one stream each. Any other subject gets a stream of its own."`
	Replicas        int           `json:"replicas" default:"3, or as many as the cluster allows" doc:"Copies of each stream."`
	MaxBytes        core.Size     `json:"max_bytes" default:"no limit" doc:"Size at which a stream drops its oldest handled messages, or else refuses new ones."`
	MaxMessages     int64         `json:"max_messages" default:"no limit" doc:"Count at which a stream refuses new messages."`
	MaxAge          time.Duration `json:"max_age" default:"no limit" doc:"Age at which messages are dropped, read or not."`
	DuplicateWindow time.Duration `json:"duplicate_window" default:"2m" doc:"How long a stream remembers message IDs."`
}

const maxReplicas = 5

func (c Config) withDefaults() (Config, error) {
	s := c.Streams
	errs := []error{
		notNegative("publish_timeout", c.PublishTimeout), notNegative("max_pending_publishes", c.MaxPendingPublishes),
		notNegative("max_pending_bytes", c.MaxPendingBytes), notNegative("report_for", c.ReportFor), checkName("client_id", c.ClientID),
		notNegative("streams.max_bytes", s.MaxBytes), notNegative("streams.max_messages", s.MaxMessages),
		notNegative("streams.max_age", s.MaxAge), notNegative("streams.duplicate_window", s.DuplicateWindow),
	}
	if s.Replicas < 0 || s.Replicas > maxReplicas {
		errs = append(errs, fmt.Errorf("streams.replicas must be from 1 to %d", maxReplicas))
	}
	if s.MaxAge > 0 && s.DuplicateWindow > s.MaxAge {
		errs = append(errs, errors.New("streams.duplicate_window cannot exceed streams.max_age"))
	}
	for _, subject := range slices.Concat(c.Expose, s.Subjects) {
		errs = append(errs, checkSubject(subject))
	}
	for i, subject := range s.Subjects {
		if j := slices.IndexFunc(s.Subjects[:i], func(other string) bool { return wildcard.Overlap(subject, other) }); j >= 0 {
			errs = append(errs, fmt.Errorf("streams.subjects %q and %q overlap", s.Subjects[j], subject))
		}
	}
	c.MaxPendingBytes = cmp.Or(c.MaxPendingBytes, 16<<20)
	c.PublishTimeout = cmp.Or(c.PublishTimeout, 30*time.Second)
	c.MaxPendingPublishes = cmp.Or(c.MaxPendingPublishes, 16384)
	c.ReportFor = cmp.Or(c.ReportFor, 5*time.Minute)
	return c, invalid(errs...)
}

func notNegative[T ~int | ~int64](name string, value T) error {
	if value < 0 {
		return fmt.Errorf("%s cannot be negative", name)
	}
	return nil
}

func invalid(errs ...error) error {
	if err := errors.Join(errs...); err != nil {
		return core.ErrInvalid.Withf("%w", err)
	}
	return nil
}
