package streaming

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/reader"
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
// the fields of Message. Success acknowledges it, and an error retries it. Without Forward
// the action is this host's own, and other processes can no longer call it.
//
// Before the host starts it only declares the subscription, and Start reports
// what the server refuses. Ctx bounds the set-up, not the subscription.
func (s *Streams) Subscribe(ctx context.Context, o Subscription) (_ *Sub, err error) {
	defer func() { err = nested(err) }()
	b := &bridged{streams: s, subject: o.Subject, forward: o.Forward}
	sub, err := s.newSub(o, nil, b.handle)
	if err != nil {
		return nil, err
	}
	if strings.TrimSpace(o.Pattern) != "" {
		b.fields = "," + o.Pattern
	}
	b.pattern = patternOf(o.Subject) + b.fields
	fields, err := parseFields(b.pattern)
	if err != nil {
		return nil, invalid(fmt.Errorf("subscription to %q: pattern: %w", o.Subject, err))
	}
	if !o.Forward {
		if err := s.bridges.add(s.host, o.Subject, fields); err != nil {
			return nil, err
		}
	}
	// The handler is somebody else's route. This listener only makes the subscription show in Host.Routes.
	ignore := func(context.Context, *core.Request) error { return nil }
	return s.add(ctx, sub, func(opts []core.RouteOption) (*core.Route, error) {
		return s.host.On(b.pattern, ignore, append(opts, core.Queue(sub.Name()))...)
	})
}

func parseFields(pattern string) ([]driver.Field, error) {
	_, fields, err := driver.ParsePattern(pattern)
	for _, f := range fields {
		if f.Value == nil || slices.Contains(messageFields, strings.ToLower(f.Key)) {
			return nil, fmt.Errorf("field %q must be a plain value, and none of %s", f.Key, strings.Join(messageFields, ", "))
		}
	}
	return fields, err
}

// bridged makes acts of a subscription's messages.
type bridged struct {
	streams  *Streams
	subject  string
	pattern  string // of a message with that very subject
	fields   string // its part after the topic
	forward  bool
	unlisted atomic.Bool // the host may not read the routing table
}

func (b *bridged) handle(_ *Sub, a *reader.Attempt) error {
	if len(a.Data) == 0 {
		return errEmpty
	}
	if !staysInPlace(a.Data) || b.forward && !json.Valid(a.Data) {
		return errNotJSON
	}
	pattern := b.pattern
	if a.Subject != b.subject {
		pattern = patternOf(a.Subject) + b.fields
	}
	if b.forward {
		return b.send(pattern, appendEnvelope(nil, a), a)
	}
	room, _ := envelopes.Get().(*[]byte)
	*room = appendEnvelope((*room)[:0], a)
	m, err := b.streams.host.Driver().Match(pattern, *room)
	envelopes.Put(room) // the message has a copy
	switch {
	case errors.Is(err, core.ErrNotFound):
		return reader.Unreachable{Err: ErrNoHandler.Withf("this host has no action for %s", pattern)}
	case err != nil && !json.Valid(a.Data): // the host's error would count bytes of the envelope
		return errNotJSON
	case err != nil:
		return ErrParse.Withf("%w", err)
	}
	return b.streams.deliver(&m, a)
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

var envelopes = sync.Pool{New: func() any { return new([]byte) }}

// appendEnvelope writes a stored message as a Message.
func appendEnvelope(b []byte, a *reader.Attempt) []byte {
	subject := quoter.Replace(a.Subject)
	b = append(slices.Grow(b, len(a.Data)+2*len(subject)+176), `{"topic":"`+bridgeTopic+`.`...)
	b = append(append(append(append(b, subject...), `","subject":"`...), subject...), '"')
	b = strconv.AppendUint(append(b, `,"sequence":`...), a.Sequence, 10)
	b = a.Time.AppendFormat(append(b, `,"time":"`...), time.RFC3339Nano)
	b = strconv.AppendInt(append(b, `","deliveries":`...), int64(a.Deliveries), 10)
	b = strconv.AppendInt(append(b, `,"attempt":`...), int64(a.Number), 10)
	return append(append(append(b, `,"data":`...), a.Data...), '}')
}

// send forwards a message to the most specific action of any process.
func (b *bridged) send(pattern string, body []byte, a *reader.Attempt) error {
	host := b.streams.host
	if !host.Conn().IsConnected() {
		return reader.Unreachable{Err: ErrNoHandler.Withf("the host is not connected")}
	}
	meta, trace, err := contextOf(a)
	if err == nil {
		_, err = a.Begin()
	}
	if err != nil {
		return err
	}
	opts := []core.CallOption{core.Attach(core.KindDurable)}
	for key := range trace {
		opts = append(opts, core.Header(key, trace.Get(key)))
	}
	ctx, cancel := context.WithTimeout(core.WithAllMeta(a, meta.All()), a.TimeLimit())
	defer cancel()
	// With the topic's routes known the call goes to one instance, whose death is then noticed.
	if !b.unlisted.Load() && !host.Config().TopicOnly {
		_, err := host.Driver().Winner(ctx, pattern, nil) // the call has the last word on any failure
		b.unlisted.Store(errors.Is(err, core.ErrForbidden))
	}
	if err = host.Act(ctx, pattern, body, nil, opts...); !core.NotRun(err) {
		return err
	}
	denied := errors.Is(err, core.ErrForbidden) && len(core.AsError(err).Hops) == 0 // by NATS, not by a service
	switch {
	case errors.Is(err, core.ErrOverloaded) || errors.Is(err, context.DeadlineExceeded):
		return reader.ErrBusy
	case denied || errors.Is(err, core.ErrUnavailable) || errors.Is(err, core.ErrNotFound):
		return reader.Unreachable{Err: ErrNoHandler.Withf("%w", err)}
	}
	return err
}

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
		return s.publish(ctx, in.Subject, core.Raw(in.Data), opts) // its refusals are the action's own
	}, opts...)
	return err
}
