package streaming

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/wildcard"
)

// Message is what a bridged handler can decode.
type Message[T any] struct {
	Data       T         `json:"data"`
	Subject    string    `json:"subject"`
	Sequence   uint64    `json:"sequence"`
	Time       time.Time `json:"time"`
	Deliveries int       `json:"deliveries"`
	Attempt    int       `json:"attempt"`
}

var messageFields = []string{"data", "subject", "sequence", "time", "deliveries", "attempt"}

// Subscribe acts on each message of a subject as topic:natss.<subject>, with
// the fields of Message. Success acknowledges it, and an error retries it.
//
// Before the host starts it only declares the subscription, and Start reports
// what the server refuses. Ctx bounds the set-up, not the subscription.
func (s *Streams) Subscribe(ctx context.Context, o Subscription) (_ *Sub, err error) {
	defer func() { err = nested(err) }()
	sub, err := s.newSub(o)
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(o.Pattern) != "" {
		sub.fields = "," + o.Pattern
	}
	sub.pattern = patternOf(o.Subject) + sub.fields
	if err := checkFields(sub.pattern); err != nil {
		return nil, invalid(fmt.Errorf("subscription to %q: pattern: %w", o.Subject, err))
	}
	sub.match = sub.matchBridged
	// The handler is somebody else's route. This listener only makes the subscription show in Host.Routes.
	ignore := func(context.Context, *core.Request) error { return nil }
	return s.add(ctx, sub, func(opts []core.RouteOption) (*core.Route, error) {
		return s.host.On(sub.pattern, ignore, append(opts, core.Queue(sub.id.consumer))...)
	})
}

func checkFields(pattern string) error {
	_, fields, err := driver.ParsePattern(pattern)
	for _, f := range fields {
		if f.Value == nil || slices.Contains(messageFields, strings.ToLower(f.Key)) {
			return fmt.Errorf("field %q must be a plain value, and none of %s", f.Key, strings.Join(messageFields, ", "))
		}
	}
	return err
}

// job runs one attempt at a message, which has until a deadline on the clock of driver.Now.
type job func(ctx context.Context, deadline time.Duration) error

func (s *Sub) matchBridged(d *Delivery) (job, error) {
	if len(d.data) == 0 {
		return nil, errEmpty
	}
	if !staysInPlace(d.data) || s.opts.Forward && !json.Valid(d.data) {
		return nil, errNotJSON
	}
	host, pattern, body := s.streams.host, s.pattern, d.envelope()
	if d.Subject != s.opts.Subject {
		pattern = patternOf(d.Subject) + s.fields
	}
	if s.opts.Forward {
		return s.forward(pattern, body, d)
	}
	m, err := host.Driver().Match(pattern, body)
	switch {
	case errors.Is(err, core.ErrNotFound):
		return nil, ErrNoHandler.Withf("this host has no action for %s", pattern)
	case err != nil && !json.Valid(d.data): // the host's error would count bytes of the envelope
		return nil, errNotJSON
	case err != nil:
		return nil, ErrParse.Withf("%w", err)
	}
	return s.deliver(m, d), nil
}

// staysInPlace refuses a body such as `1,"admin":true`, which would add fields
// to the message around it. The host checks the rest of the syntax.
func staysInPlace(data []byte) bool {
	depth := 0
	for i := 0; i < len(data); i++ {
		switch data[i] {
		case '"':
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		case ',':
			if depth <= 0 {
				return false
			}
		}
	}
	return true
}

func (d *Delivery) envelope() []byte {
	b := append(make([]byte, 0, len(d.data)+2*len(d.Subject)+176), `{"topic":`...)
	b = append(append(append(b, quote(topicOf(d.Subject))...), `,"subject":`...), quote(d.Subject)...)
	b = strconv.AppendUint(append(b, `,"sequence":`...), d.Sequence, 10)
	b = d.Time.AppendFormat(append(b, `,"time":"`...), time.RFC3339Nano)
	b = strconv.AppendInt(append(b, `","deliveries":`...), int64(d.Deliveries), 10)
	b = strconv.AppendInt(append(b, `,"attempt":`...), int64(d.Attempt), 10)
	return append(append(append(b, `,"data":`...), d.data...), '}')
}

// deliver returns the job that gives a message to its route, and waits while that has no room.
func (s *Sub) deliver(m driver.Message, d *Delivery) job {
	return func(ctx context.Context, deadline time.Duration) error {
		m := m
		m.Kind, m.Reach, m.Meta, m.Context, m.Deadline = core.KindDurable, driver.Actions|driver.LocalRoutes, d.meta, ctx, deadline
		for key, value := range d.trace {
			if m.Header == nil {
				m.Header = nats.Header{}
			}
			m.Header.Set(key, value)
		}
		switch err := s.streams.host.Driver().Deliver(m).Err; {
		case err == nil:
			return nil
		case err.NotRun && len(err.Hops) == 0: // the route is busy, or has just been removed
			return unreachable{ErrNoHandler.Withf("%w", err)}
		default:
			return err
		}
	}
}

func (s *Sub) forward(pattern string, body []byte, d *Delivery) (job, error) {
	if !s.streams.conn().IsConnected() {
		return nil, ErrNoHandler.Withf("the host is not connected")
	}
	opts := []core.CallOption{core.Attach(core.KindDurable)}
	for key, value := range d.trace {
		opts = append(opts, core.Header(key, value))
	}
	return func(ctx context.Context, deadline time.Duration) error {
		ctx, cancel := context.WithTimeout(core.WithAllMeta(ctx, d.meta.All()), deadline-driver.Now())
		defer cancel()
		host := s.streams.host
		// With the topic's routes known the call goes to one instance, whose death is then noticed.
		if !s.unlisted.Load() && !host.Config().TopicOnly {
			_, err := host.Driver().Winner(ctx, pattern, nil) // the call has the last word on any failure
			s.unlisted.Store(errors.Is(err, core.ErrForbidden))
		}
		err := host.Act(ctx, pattern, body, nil, opts...)
		denied := errors.Is(err, core.ErrForbidden) && len(core.AsError(err).Hops) == 0 // by NATS, not by a service
		if core.NotRun(err) && (denied || errors.Is(err, core.ErrUnavailable) || errors.Is(err, core.ErrNotFound) || errors.Is(err, core.ErrOverloaded)) {
			return unreachable{ErrNoHandler.Withf("%w", err)}
		}
		return err
	}, nil
}

// unreachable is a call that reached no handler. No handler can return one.
type unreachable struct{ error }

// PublishInput is the message of the action topic:natss,cmd:publish.
type PublishInput struct {
	Subject string          `json:"subject"`
	Data    json.RawMessage `json:"data"`
	ID      string          `json:"id,omitempty"`
}

// Validate requires the data, so that a misspelt field is not stored as nothing.
func (in PublishInput) Validate() error {
	if len(in.Data) == 0 {
		return errors.New(`field "data" is missing`)
	}
	return checkSubject(in.Subject)
}

var publishAction = core.Define[PublishInput, Ack]("topic:" + bridgeTopic + ",cmd:publish")

func (s *Streams) addPublishAction() error {
	var opts []core.RouteOption
	if len(s.cfg.Expose) == 0 {
		opts = append(opts, core.Local())
	}
	_, err := publishAction.Add(s.host, func(ctx context.Context, in PublishInput) (Ack, error) {
		exposed := slices.ContainsFunc(s.cfg.Expose, func(filter string) bool { return wildcard.Covers(filter, in.Subject) })
		if !exposed && !core.RequestFrom(ctx).InProcess {
			return Ack{}, core.ErrForbidden.Withf("service %q does not expose subject %q", s.host.Name(), in.Subject)
		}
		var opts []PublishOption
		if in.ID != "" {
			opts = append(opts, ID(in.ID))
		}
		return s.publish(ctx, in.Subject, core.Raw(in.Data), opts, nil) // its refusals are the action's own
	}, opts...)
	return err
}
