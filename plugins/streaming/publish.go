package streaming

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/store"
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
	subject string
	body    []byte
	due     time.Time // zero unless it is a timer
	id      string
	random  string // stands in for a missing ID
	header  nats.Header
	sent    func() // called once the message has its place in the order
}

const (
	maxID = 255
	// headroom is what a message leaves of max_payload, for the envelope in which it may be forwarded.
	headroom = 4 << 10
)

// ID names a message. Within the stream's duplicate window, a second one with
// that ID and subject is acknowledged but not stored.
func ID(id string) PublishOption {
	return func(p *publication) error {
		p.id = id
		return checkID(id)
	}
}

func checkID(id string) error {
	if id == "" || len(id) > maxID || !isHeaderValue(id) {
		return fmt.Errorf("a message ID must have 1 to %d bytes, on one line, with no space at either end", maxID)
	}
	return nil
}

// Header stores a header with the message.
func Header(key, value string) PublishOption {
	return func(p *publication) error {
		switch {
		case key == "" || strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) }):
			return fmt.Errorf("%q cannot name a header", format.Clip(key, maxID))
		case format.IsReserved(key):
			return fmt.Errorf("header %s is reserved", key)
		case !isHeaderValue(value):
			return fmt.Errorf("header %s must be one line, with no space at either end", key)
		}
		if p.header == nil {
			p.header = nats.Header{}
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
	ack, err := s.publish(ctx, subject, value, opts)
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

// PublishAsync is Publish that returns once the message is on its way. It blocks while
// MaxPendingPublishes others, or MaxPendingBytes, wait, and ctx can end only that wait.
// Messages are stored in the order of the calls, unless one has to be sent again.
func (s *Streams) PublishAsync(ctx context.Context, subject string, value any, opts ...PublishOption) *Receipt {
	p, err := prepare(subject, value, opts)
	if err != nil {
		return failed(err)
	}
	size := min(int64(len(p.body)+format.HeaderSize(p.header)), int64(s.cfg.MaxPendingBytes))
	if err := s.pending.Acquire(ctx, 1); err != nil {
		return failed(core.AsError(err))
	}
	if err := s.pendingBytes.Acquire(ctx, size); err != nil {
		s.pending.Release(1)
		return failed(core.AsError(err))
	}
	r, sent := &Receipt{done: make(chan struct{})}, make(chan struct{})
	p.sent = sync.OnceFunc(func() { close(sent) })
	go func() {
		defer s.pending.Release(1)
		defer s.pendingBytes.Release(size)
		defer close(r.done)
		r.ack, r.err = s.send(context.WithoutCancel(ctx), p)
	}()
	select {
	case <-sent:
	case <-r.done:
	}
	return r
}

// Check returns the error with which Publish would refuse a subject, or a message with
// that many bytes of body, headers and metadata. It asks the server nothing.
func (s *Streams) Check(subject string, size int) error {
	return nested(cmp.Or(invalid(checkLiteral(subject)), s.checkSize(size)))
}

func (s *Streams) checkSize(size int) error {
	most := int(s.host.Config().MaxPayload)
	if nc := s.host.Conn(); nc != nil {
		most = cmp.Or(int(nc.MaxPayload()), most)
	}
	if limit := most - min(headroom, most/4); size > limit {
		return core.ErrTooLarge.Withf("the message has %d bytes with its headers, and max_payload leaves room for %d", size, limit)
	}
	return nil
}

func (s *Streams) publish(ctx context.Context, subject string, value any, opts []PublishOption) (Ack, error) {
	p, err := prepare(subject, value, opts)
	if err != nil {
		return Ack{}, err
	}
	return s.send(ctx, p)
}

func prepare(subject string, value any, opts []PublishOption) (*publication, error) {
	p, err := &publication{subject: subject}, checkLiteral(subject)
	for _, opt := range opts {
		err = errors.Join(err, opt(p))
	}
	if err != nil {
		return nil, invalid(err)
	}
	if raw, ok := value.(core.Raw); ok {
		p.body = bytes.Clone(raw) // it may be sent after the call has returned
	} else if p.body, err = codec.Marshal(value); err != nil {
		return nil, invalid(fmt.Errorf("the payload cannot be encoded: %w", err))
	}
	if p.id == "" {
		p.random = nuid.Next()
	}
	return p, nil
}

// send takes a publication through the calling side's middleware. That may
// repeat the call: the message keeps its ID, and is stored once.
func (s *Streams) send(ctx context.Context, p *publication) (Ack, error) {
	var ack store.Ack
	m := driver.Message{
		Kind: core.KindDurable, Topic: topicOf(p.subject), Pattern: patternOf(p.subject), Body: p.body,
		Deadline: driver.Now() + min(s.cfg.PublishTimeout, math.MaxInt64/4),
	}
	reply := s.host.Driver().Send(ctx, m, func(ctx context.Context, m driver.Message) (reply driver.Reply) {
		var err error
		if ack, err = s.put(ctx, p, &m); err != nil {
			reply.Err = core.AsError(err)
		}
		return reply
	})
	if reply.Err != nil {
		return Ack{}, reply.Err
	}
	return Ack{ack.Stream, ack.Sequence, ack.Duplicate && p.id != ""}, nil
}

func (s *Streams) put(ctx context.Context, p *publication, m *driver.Message) (none store.Ack, _ error) {
	header := p.headerFor(m)
	size := format.HeaderSize(header)
	if size > format.MaxHeaders {
		return none, core.ErrTooLarge.Withf("the headers and metadata have %d bytes, and the limit is %d", size, format.MaxHeaders)
	}
	if err := cmp.Or(s.ready(), s.checkSize(size+len(m.Body))); err != nil {
		return none, err
	}
	t, err := s.store.StreamFor(ctx, p.subject)
	switch {
	case err != nil:
		return none, err
	case !p.due.IsZero():
		timer := format.Timer{Subject: p.subject, ID: cmp.Or(p.id, p.random), Due: p.due, Header: header, Data: m.Body}
		if limit := int(t.Config.MaxMsgSize); limit > 0 && timer.Fired().Size() > limit {
			return none, core.ErrTooLarge.Withf("stream %s takes messages of at most %d bytes", t.Config.Name, limit)
		}
		return s.timers.Set(ctx, timer, t.Config.Name, p.sent)
	case p.id == "":
		header.Set(jetstream.MsgIDHeader, p.random)
	case t.Config.Duplicates == 0:
		return none, core.ErrInvalid.Withf("stream %s has no duplicate window, so it cannot honour an ID; give it one", t.Config.Name)
	default:
		header.Set(jetstream.MsgIDHeader, format.StoredID(p.id, p.subject, &t.Config))
	}
	return s.store.Put(ctx, &nats.Msg{Subject: p.subject, Header: header, Data: m.Body}, p.sent)
}

// headerFor returns the publication's own headers, with the trace context and the metadata of its call.
func (p *publication) headerFor(m *driver.Message) nats.Header {
	header := make(nats.Header, len(p.header)+1)
	maps.Copy(header, p.header)
	for _, key := range format.TraceHeaders {
		if values := m.Header[key]; values != nil {
			header[key] = values
		}
	}
	if m.Meta != "" {
		if text := format.EncodeMeta(m.Meta.All()); text != "" {
			header.Set(format.HeaderMeta, text)
		}
	}
	return header
}
