package upload

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// stallFactor times the host's timeout is how long a handler may neither read nor answer.
const stallFactor = 6

// sender is the calling side of one upload.
type sender struct {
	file     File
	credited chan struct{}

	mu     sync.Mutex // also keeps beats and chunks in order
	post   post       // nil until the receiver has been heard
	credit int64
	read   int64 // bytes, by the handler
	sent   int64
	ended  bool
}

// failure is why the sender gave up its call.
type failure struct{ error }

// send offers the file while act makes the call.
func send(ctx context.Context, h *core.Host, file File, act func(context.Context, core.CallOption) error) error {
	if file.Reader == nil || file.Size < 0 {
		return driver.Refuse(core.ErrInvalid, "the file has no reader, or a negative size")
	}
	s := &sender{file: file, credited: make(chan struct{}, 1)}
	inbox, chunkSize := nats.InboxPrefix+rand.Text(), int64(maxChunk)
	if conn := h.Conn(); conn != nil {
		inbox = conn.NewInbox()
		if limit := conn.MaxPayload(); limit > chunkHeadroom {
			chunkSize = min(chunkSize, limit-chunkHeadroom)
		}
		sub, err := conn.Subscribe(inbox, func(msg *nats.Msg) {
			if credit, err := strconv.ParseInt(string(msg.Data), 10, 64); err == nil {
				read, _ := strconv.ParseInt(msg.Header.Get(headerRead), 10, 64) // without it, only credit shows progress
				s.onCredit(credit, read, func(header nats.Header, data []byte) error {
					return conn.PublishMsg(&nats.Msg{Subject: msg.Reply, Header: header, Data: data})
				})
			}
		})
		if err != nil {
			return driver.Refuse(core.ErrUnavailable, "%w", err)
		}
		defer sub.Unsubscribe() //nolint:errcheck // it fails only if it has ended already
	}
	if local, ok := core.Decoration[*localSenders](h); ok {
		local.Store(inbox, s)
		defer local.Delete(inbox)
	}

	patience := stallFactor * min(h.Config().Timeout, forever/stallFactor)
	if _, timed := ctx.Deadline(); timed {
		patience = forever
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { cancel(failure{s.pump(ctx, chunkSize, patience)}) }()
	err := act(ctx, core.Header(headerOffer, encodeOffer(inbox, file)))

	s.mu.Lock()
	defer s.mu.Unlock()
	if f, ok := errors.AsType[failure](context.Cause(ctx)); ok && err != nil {
		return driver.CallError(f.error)
	} else if err == nil && s.post == nil {
		return driver.CallError(core.ErrInternal.Withf("the action takes no upload, and has run without the file"))
	}
	return err
}

func (s *sender) onCredit(credit, read int64, to post) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.post = to
	_ = s.report() // the receiver notices silence
	// A slow reader can take longer than the sender's patience to earn more credit.
	if credit > s.credit || read > s.read {
		s.credit, s.read = max(s.credit, credit), max(s.read, read)
		select {
		case s.credited <- struct{}{}:
		default:
		}
	}
}

func (s *sender) report() error {
	if s.ended {
		return s.post(nats.Header{headerEnd: {decimal(s.sent)}}, nil)
	}
	return s.post(nats.Header{headerBeat: {decimal(s.sent)}}, nil)
}

// pump sends the file as credit comes. It returns only with a reason to end the call.
func (s *sender) pump(ctx context.Context, chunkSize int64, patience time.Duration) error {
	var buffer []byte
	var total int64
	for {
		if err := s.awaitCredit(ctx, patience); err != nil {
			return err
		}
		if buffer == nil {
			buffer = make([]byte, chunkSize)
		}
		n, err := fill(ctx, s.file, buffer)
		total += int64(n)
		switch whole := err == io.EOF; { //nolint:errorlint // as io.Reader defines it
		case err != nil && !whole:
			return fmt.Errorf("reading the file: %w", err)
		case s.file.Size > 0 && (total > s.file.Size || whole && total < s.file.Size):
			return core.ErrInvalid.Withf("the file does not have the %d bytes that its Size says", s.file.Size)
		default:
			if err := s.sendChunk(buffer[:n], whole); err != nil {
				return ErrIncomplete.Withf("%w", err)
			}
		}
	}
}

// awaitCredit also waits out the call once the whole file is sent.
func (s *sender) awaitCredit(ctx context.Context, patience time.Duration) error {
	for {
		s.mu.Lock()
		free := s.sent < s.credit && !s.ended
		s.mu.Unlock()
		if free {
			return ctx.Err()
		}
		select {
		case <-s.credited:
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(patience):
			return fmt.Errorf("the handler has neither read nor answered for %s: %w", patience, context.DeadlineExceeded)
		}
	}
}

// fill differs from io.ReadFull in that it tells the file's end from a reader's own io.ErrUnexpectedEOF.
func fill(ctx context.Context, r io.Reader, buffer []byte) (n int, err error) {
	for n < len(buffer) && err == nil {
		var more int
		if more, err = r.Read(buffer[n:]); err == nil {
			err = ctx.Err()
		}
		n += more
	}
	return n, err
}

func (s *sender) sendChunk(data []byte, last bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(data) > 0 {
		s.sent++
		if err := s.post(nats.Header{headerChunk: {decimal(s.sent)}}, data); err != nil {
			return err
		}
	}
	if s.ended = last; last {
		return s.report()
	}
	return nil
}
