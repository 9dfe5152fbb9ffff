package stream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/natsconn"
)

// maxHeaders bounds the encoded headers of a stream.
const maxHeaders = 64 << 10

var errReturned = errors.New("the stream's handler has returned")

// Sender is the serving side of one stream.
type Sender struct {
	order
	endpoint *Endpoint
	subject  string // where credit comes
	limit    int    // of a chunk's size
	plain    bool   // the caller gives no credit
	local    bool   // the caller is this host

	ctx    context.Context
	cancel context.CancelCauseFunc
	tap    atomic.Pointer[tap]

	granting bool // it keeps to the caller's grants
	granted  atomic.Int64
	credit   atomic.Int64
	credited signal
	heard    atomic.Int64 // when the caller last spoke or, if it is plain, was sent a chunk

	turn  sync.Mutex // held for a whole value or Write
	spent int64

	posting sync.Mutex // keeps beats in step with chunks
	count   int64
	usage
	lately  int64 // the weight of the chunks since the last beat
	headers url.Values
	headed  bool // the headers have been sent
}

// SetHeader sets a header of the stream whose handler got ctx. It does nothing for another context, or after the first chunk.
func SetHeader(ctx context.Context, key, value string) {
	s, ok := ctx.Value(senderKey{core.RequestFrom(ctx)}).(*Sender)
	if !ok || s.plain {
		return
	}
	s.posting.Lock()
	defer s.posting.Unlock()
	if s.count == 0 && !s.headed {
		if s.headers == nil {
			s.headers = url.Values{}
		}
		s.headers.Set(key, value)
	}
}

// senderKey has the request, since the handler of a nested local call inherits the context's values.
type senderKey struct{ req *core.Request }

// SendValue sends a value as a chunk of JSON.
func (s *Sender) SendValue(value any) error {
	if raw, ok := value.(core.Raw); ok {
		value = json.RawMessage(raw)
	}
	data, err := codec.Marshal(value)
	switch {
	case err != nil: // its text may quote the value
		s.cancel(core.ErrInternal.Withf("a chunk of type %T cannot be encoded", value))
	case len(data) > s.limit:
		s.cancel(core.ErrTooLarge.Withf("a chunk has %d bytes, and the limit is %d", len(data), s.limit))
	default:
		if err := driver.CheckChunk(s.ctx, data); err != nil {
			s.cancel(err)
		}
	}
	s.turn.Lock()
	defer s.turn.Unlock()
	return s.send(data)
}

// Write sends no empty chunk, which a plain client would take for the end.
func (s *Sender) Write(data []byte) (n int, err error) {
	s.turn.Lock()
	defer s.turn.Unlock()
	for part := range slices.Chunk(data, s.limit) {
		if err := s.send(part); err != nil {
			return n, err
		}
		n += len(part)
	}
	return n, nil
}

func (s *Sender) send(data []byte) error {
	for s.ctx.Err() == nil {
		if s.plain || s.spent-s.credit.Load() < s.window {
			sent, err := s.trySend(data)
			if err != nil {
				s.cancel(err)
			} else if sent {
				return nil
			}
		}
		select {
		case <-s.credited:
		case <-s.ctx.Done():
		}
	}
	return context.Cause(s.ctx)
}

// trySend sends a chunk, or asks for the grant that it lacks.
func (s *Sender) trySend(data []byte) (sent bool, err error) {
	s.posting.Lock()
	defer s.posting.Unlock()
	if s.ctx.Err() != nil {
		return false, nil
	}
	if s.granting && s.used+weight(data) > s.granted.Load() {
		if s.want == 0 {
			s.want = weight(data)
			_ = s.announce(headerBeat) // the next beat asks again
		}
		return false, nil
	}
	if err := s.sendHeaders(); err != nil {
		return false, err
	}
	if err := s.post(HeaderChunk, decimal(s.count+1), data); err != nil {
		return false, Lost("sending to NATS: %w", err)
	}
	s.count, s.used, s.lately, s.want = s.count+1, s.used+weight(data), s.lately+weight(data), 0
	if s.spent += s.cost(data); s.plain {
		s.heard.Store(int64(driver.Now()))
	}
	return true, nil
}

// sendHeaders sends the handler's headers, once. The caller holds posting.
func (s *Sender) sendHeaders() error {
	if s.headers == nil || s.headed {
		return nil
	}
	text := s.headers.Encode()
	if limit := min(s.limit-chunkHeadroom, maxHeaders); len(text) > limit {
		return core.ErrTooLarge.Withf("a stream's headers have %d bytes, and the limit is %d", len(text), limit)
	}
	if err := s.publish(nats.Header{headerBeat: {"0"}, headerHeaders: {text}}, nil); err != nil {
		return Lost("sending to NATS: %w", err)
	}
	s.headed = true
	return nil
}

// sendBeat also gives back a grant that is far more than the stream has lately used.
func (s *Sender) sendBeat() error {
	s.posting.Lock()
	defer s.posting.Unlock()
	if s.want == 0 {
		s.used = max(s.used, s.granted.Load()-max(2*s.lately, allowance))
	}
	s.lately = 0
	return s.announce(headerBeat)
}

// announce tells the caller how many chunks there have been, so that it notices the loss of the last. The caller holds posting.
func (s *Sender) announce(header string) error { return s.post(header, decimal(s.count), nil) }

func (s *Sender) post(name, value string, data []byte) error {
	header := nats.Header{name: {value}}
	if s.granting && name != HeaderChunk {
		header.Set(headerUsage, s.usage.header())
	}
	if s.headed && s.count == 0 {
		header.Set(headerHeaders, headersSent)
	}
	return s.publish(header, data)
}

func (s *Sender) publish(header nats.Header, data []byte) error {
	msg := &nats.Msg{Subject: s.inbox, Reply: s.subject, Header: header, Data: data}
	if !s.local {
		return s.endpoint.conn.PublishMsg(msg)
	}
	msg.Data = slices.Clone(data)
	s.endpoint.onInbox(msg)
	return nil
}

func (s *Sender) onDirect(msg *nats.Msg) {
	if natsconn.NoResponders(msg) {
		s.cancel(Lost("nobody listens on the caller's inbox"))
	} else if !s.plain {
		s.untap()
		s.onCredit(msg.Data)
	}
}

func (s *Sender) onCredit(word []byte) {
	first, second, _ := strings.Cut(string(word), " ")
	if first == stopWord {
		s.cancel(context.Canceled)
	} else if credit, ok := parseCount(first); ok {
		s.heard.Store(int64(driver.Now()))
		s.credit.Store(credit)
		// Words come by more than one way, and a grant is never taken back.
		for grant, ok := parseCount(second); ok; {
			was := s.granted.Load()
			ok = grant > was && !s.granted.CompareAndSwap(was, grant)
		}
		s.credited.raise()
	}
}

// watch ends a stream whose caller has gone. A host judges progress itself; for a plain client the sender does.
func (s *Sender) watch(idle time.Duration) {
	ticker, began := time.NewTicker(s.beat), driver.Now()
	defer ticker.Stop()
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-ticker.C:
		}
		switch quiet, limit := driver.Now()-time.Duration(s.heard.Load()), s.endpoint.cfg.PlainTimeout; {
		case s.plain && quiet > idle:
			s.cancel(errIdle(idle))
		case s.plain && driver.Now()-began > limit:
			s.cancel(errTimeUp(fmt.Sprintf("a stream to a plain client lasts at most %s", limit)))
		case s.plain:
		case !s.local && quiet > s.silence():
			s.cancel(Lost("the caller has been silent for %s", s.silence()))
		default:
			if errors.Is(s.sendBeat(), nats.ErrConnectionClosed) { // other failures may pass
				s.cancel(ErrClosed)
			}
		}
	}
}
