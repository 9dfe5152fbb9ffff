package streaming

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// Ack says where a message is stored.
type Ack struct {
	Stream   string `json:"stream"`
	Sequence uint64 `json:"sequence"`
	// Duplicate is set if the stream already had a message with the given ID.
	Duplicate bool `json:"duplicate,omitempty"`
}

// PublishOption changes one publish.
type PublishOption func(*publication) error

type publication struct {
	id     string
	header nats.Header
	sent   func() // called once the message has its place in the order
}

const maxID = 255

// ID names a message. Within the stream's duplicate window, a second one with
// that ID and subject is acknowledged but not stored.
func ID(id string) PublishOption {
	return func(p *publication) error {
		if p.id = id; id == "" || len(id) > maxID || !isHeaderValue(id) {
			return fmt.Errorf("a message ID must have 1 to %d bytes, on one line, with no space at either end", maxID)
		}
		return nil
	}
}

// Header stores a header with the message.
func Header(key, value string) PublishOption {
	return func(p *publication) error {
		switch {
		case key == "" || strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) }):
			return fmt.Errorf("%q cannot name a header", clip(key, maxID))
		case isCredential(key) || hasPrefixFold(key, "Nats-") || hasPrefixFold(key, "Patchbay-"):
			return fmt.Errorf("header %s is reserved", key)
		case !isHeaderValue(value):
			return fmt.Errorf("header %s must be one line, with no space at either end", key)
		}
		p.header.Set(key, value)
		return nil
	}
}

// isHeaderValue reports whether a header can carry text unchanged.
func isHeaderValue(text string) bool {
	return !strings.ContainsAny(text, "\r\n") && strings.TrimSpace(text) == text
}

// Publish stores value under subject, and returns once the stream has it.
// The body is value as JSON, or the bytes themselves if it is a core.Raw.
//
// After context.DeadlineExceeded the message may or may not be stored. Publish
// it again with the same ID to have it once.
func (s *Streams) Publish(ctx context.Context, subject string, value any, opts ...PublishOption) (Ack, error) {
	ack, err := s.publish(ctx, subject, value, opts, nil)
	return ack, nested(err)
}

// Receipt is the outcome of an asynchronous publish.
type Receipt struct {
	done chan struct{}
	ack  Ack
	err  error
}

// Done is closed when the outcome is known.
func (r *Receipt) Done() <-chan struct{} { return r.done }

// Wait returns what Publish would have, within the publish timeout.
func (r *Receipt) Wait() (Ack, error) {
	<-r.done
	return r.ack, nested(r.err)
}

func failed(err error) *Receipt {
	r := &Receipt{done: make(chan struct{}), err: err}
	close(r.done)
	return r
}

// PublishAsync is Publish that returns once the message is on its way. It
// blocks while MaxPendingPublishes others wait, and ctx can end only that wait.
// Messages are stored in the order of the calls, unless one has to be sent again.
func (s *Streams) PublishAsync(ctx context.Context, subject string, value any, opts ...PublishOption) *Receipt {
	if err := s.pending.Acquire(ctx, 1); err != nil {
		return failed(core.AsError(err))
	}
	r, sent := &Receipt{done: make(chan struct{})}, make(chan struct{})
	go func() {
		defer s.pending.Release(1)
		defer close(r.done)
		r.ack, r.err = s.publish(context.WithoutCancel(ctx), subject, value, opts, sync.OnceFunc(func() { close(sent) }))
	}()
	select {
	case <-sent:
	case <-r.done:
	}
	return r
}

func (s *Streams) publish(ctx context.Context, subject string, value any, opts []PublishOption, sent func()) (Ack, error) {
	p := publication{header: nats.Header{}, sent: sent}
	body, err := p.prepare(subject, value, opts)
	if err != nil {
		return Ack{}, invalid(err)
	}
	var ack Ack
	m := driver.Message{Kind: core.KindDurable, Topic: topicOf(subject), Pattern: patternOf(subject), Body: body, Deadline: driver.Now() + min(s.cfg.PublishTimeout, math.MaxInt64/4)}
	reply := s.host.Driver().Send(ctx, m, func(ctx context.Context, m driver.Message) (reply driver.Reply) {
		if ack, err = s.send(ctx, subject, &m, &p); err != nil {
			reply.Err = core.AsError(err)
		}
		return reply
	})
	if reply.Err != nil {
		return Ack{}, reply.Err
	}
	return ack, nil
}

func (p *publication) prepare(subject string, value any, opts []PublishOption) ([]byte, error) {
	if err := checkSubject(subject); err != nil {
		return nil, err
	}
	if isWild(subject) {
		return nil, fmt.Errorf("cannot publish to the wildcard %q", subject)
	}
	for _, opt := range opts {
		if err := opt(p); err != nil {
			return nil, err
		}
	}
	if raw, ok := value.(core.Raw); ok {
		return bytes.Clone(raw), nil // it may be sent after the call has returned
	}
	body, err := codec.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("the payload cannot be encoded: %w", err)
	}
	return body, nil
}

// send is the inner end of the calling side's middleware, which may run it
// more than once: the message keeps its ID, and is stored once.
func (s *Streams) send(ctx context.Context, subject string, req *driver.Message, p *publication) (Ack, error) {
	if err := s.ready(); err != nil {
		return Ack{}, err
	}
	msg := &nats.Msg{Subject: subject, Data: req.Body, Header: make(nats.Header, len(p.header)+1)}
	for key, values := range p.header {
		msg.Header[key] = values
	}
	for _, key := range traceHeaders {
		if values := req.Header[key]; values != nil {
			msg.Header[key] = values
		}
	}
	if req.Meta != "" {
		text := encodeMeta(req.Meta.All())
		if text != "" {
			msg.Header.Set(headerMeta, text)
		}
	}
	if p.id != "" {
		t, err := s.streamFor(ctx, subject)
		if err != nil {
			return Ack{}, err
		}
		msg.Header.Set(jetstream.MsgIDHeader, storedID(p.id, subject, t.config.Subjects))
	} else if msg.Header[jetstream.MsgIDHeader] == nil {
		p.header.Set(jetstream.MsgIDHeader, nuid.Next())
		msg.Header[jetstream.MsgIDHeader] = p.header[jetstream.MsgIDHeader]
	}
	ack, err := s.store(ctx, msg, p.sent)
	ack.Duplicate = ack.Duplicate && p.id != ""
	return ack, err
}
