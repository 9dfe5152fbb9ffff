package requestmany

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

var errReturned = errors.New("the stream's handler has returned")

// sender is the serving side of one stream.
type sender struct {
	order
	many    *Many
	subject string // where credit comes
	limit   int    // of a chunk's size
	plain   bool   // the caller gives no credit
	local   bool   // the caller is this host

	ctx    context.Context
	cancel context.CancelCauseFunc
	tap    atomic.Pointer[tap]

	credit   atomic.Int64
	credited signal
	heard    atomic.Int64 // when the caller last spoke or, if it is plain, was sent a chunk

	turn  sync.Mutex // held for a whole value or Write
	spent int64

	posting sync.Mutex // keeps beats in step with chunks
	count   int64
}

func (s *sender) sendValue(value any) error {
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
func (s *sender) Write(data []byte) (n int, err error) {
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

func (s *sender) send(data []byte) error {
	for !s.plain && s.spent-s.credit.Load() >= s.window && s.ctx.Err() == nil {
		select {
		case <-s.credited:
		case <-s.ctx.Done():
		}
	}
	s.posting.Lock()
	defer s.posting.Unlock()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	if err := s.post(headerChunk, decimal(s.count+1), data); err != nil {
		s.cancel(errLost("sending to NATS: %w", err))
		return context.Cause(s.ctx)
	}
	s.count++
	if s.spent += s.cost(data); s.plain {
		s.heard.Store(int64(now()))
	}
	return nil
}

// announce tells the caller how many chunks there have been, so that it notices the loss of the last.
func (s *sender) announce(header string) error {
	s.posting.Lock()
	defer s.posting.Unlock()
	return s.post(header, decimal(s.count), nil)
}

func (s *sender) post(header, value string, data []byte) error {
	msg := &nats.Msg{Subject: s.inbox, Reply: s.subject, Header: nats.Header{header: {value}}, Data: data}
	if !s.local {
		return s.many.conn.PublishMsg(msg)
	}
	msg.Data = slices.Clone(data)
	s.many.onInbox(msg)
	return nil
}

func (s *sender) onDirect(msg *nats.Msg) {
	if statusOf(msg) == noResponders {
		s.cancel(errLost("nobody listens on the caller's inbox"))
	} else if !s.plain {
		s.untap()
		s.onCredit(msg.Data)
	}
}

func (s *sender) onCredit(text []byte) {
	if string(text) == stopWord {
		s.cancel(context.Canceled)
	} else if credit, err := strconv.ParseInt(string(text), 10, 64); err == nil && credit >= 0 {
		s.heard.Store(int64(now()))
		s.credit.Store(credit)
		s.credited.raise()
	}
}

// watch ends a stream whose caller has gone. A host judges progress itself; for a plain client the sender does.
func (s *sender) watch(idle time.Duration) {
	ticker, began := time.NewTicker(s.beat), now()
	defer ticker.Stop()
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-ticker.C:
		}
		switch quiet, limit := now()-time.Duration(s.heard.Load()), s.many.cfg.PlainTimeout; {
		case s.plain && quiet > idle:
			s.cancel(errIdle(idle))
		case s.plain && now()-began > limit:
			s.cancel(errTimeUp(fmt.Sprintf("a stream to a plain client lasts at most %s", limit)))
		case s.plain:
		case !s.local && quiet > s.silence():
			s.cancel(errLost("the caller has been silent for %s", s.silence()))
		default:
			if errors.Is(s.announce(headerBeat), nats.ErrConnectionClosed) { // other failures may pass
				s.cancel(errClosed)
			}
		}
	}
}

func errIdle(idle time.Duration) error { return errTimeUp(fmt.Sprintf("no chunk came for %s", idle)) }

func errTimeUp(why string) error {
	e := ErrTruncated.Withf("%s: %w", why, context.DeadlineExceeded)
	e.Code = core.AsError(context.DeadlineExceeded).Code
	return e
}
