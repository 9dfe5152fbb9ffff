package upload

import (
	"context"
	"crypto/rand"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/natsconn"
)

// receiver is the serving side of one upload, and the handler's reader.
type receiver struct {
	ctx    context.Context
	fail   context.CancelCauseFunc
	grant  func(credit int64) // tells the sender
	credit atomic.Int64
	read   atomic.Int64 // bytes
	silent atomic.Int32 // beats since the sender was heard

	// Of the sender's messages, which come one at a time.
	heard  func()
	chunks chan []byte // closed at the end of the file
	count  int64
	ended  bool

	// Of Read.
	rest  []byte
	taken int64
}

type fileKey struct{}

// untimed hides an upload's distant deadline, so that nested acts get the default one.
type untimed struct{ context.Context }

func (untimed) Deadline() (time.Time, bool) { return time.Time{}, false }

// receiving refuses a call that brings no file, and runs the handler only once the sender has answered.
func receiving(h *core.Host) core.Middleware {
	return func(next core.Handler) core.Handler {
		return func(ctx context.Context, req *core.Request) (any, error) {
			if req.Kind != Kind {
				return nil, core.ErrInvalid.Withf("%s takes a file, so it must be called as an upload", req.Pattern)
			}
			inbox, file, err := parseOffer(req.Header.Get(headerOffer))
			if err != nil {
				return nil, err
			}
			if time.Until(req.Deadline()) > forever/2 {
				ctx = untimed{ctx}
			}
			opened := make(chan struct{})
			r := &receiver{chunks: make(chan []byte, window), heard: sync.OnceFunc(func() { close(opened) })}
			r.ctx, r.fail = context.WithCancelCause(ctx)
			defer r.fail(nil)
			disconnect, err := r.connect(h, inbox, req.Topic)
			if err != nil {
				return nil, err
			}
			defer disconnect()
			go r.beat(min(max(h.Config().Heartbeat/3, 10*time.Millisecond), time.Second))
			select {
			case <-opened:
			case <-r.ctx.Done():
				return nil, context.Cause(r.ctx)
			}
			file.Reader = r
			return next(context.WithValue(r.ctx, fileKey{}, file), req)
		}
	}
}

func (r *receiver) connect(h *core.Host, inbox, topic string) (disconnect func(), _ error) {
	if local, ok := core.Decoration[*localSenders](h); ok {
		found, _ := local.Load(inbox)
		if s, ok := found.(*sender); ok {
			deliver := func(header nats.Header, data []byte) error {
				r.onMessage(&nats.Msg{Header: header, Data: slices.Clone(data)})
				return nil
			}
			r.grant = func(credit int64) { s.onCredit(credit, r.read.Load(), deliver) }
			return func() {}, nil
		}
	}
	if !h.Driver().CanAnswer(inbox) {
		return nil, core.ErrInvalid.Withf("the upload's subject is not an inbox")
	}
	conn, subject := h.Conn(), driver.SideSubject(rand.Text(), topic)
	sub, err := conn.Subscribe(subject, r.onMessage)
	if err != nil {
		return nil, core.ErrUnavailable.Withf("%w", err)
	}
	r.grant = func(credit int64) {
		header := nats.Header{headerRead: {decimal(r.read.Load())}}
		_ = conn.PublishMsg(&nats.Msg{Subject: inbox, Reply: subject, Header: header, Data: []byte(decimal(credit))}) // the next beat repeats it
	}
	return func() { _ = sub.Unsubscribe() }, nil
}

func (r *receiver) beat(interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for r.silent.Add(1) <= missedBeats {
		r.grant(r.credit.Load())
		select {
		case <-ticker.C:
		case <-r.ctx.Done():
			return
		}
	}
	r.fail(ErrIncomplete.Withf("the caller is gone, or lacks the NATS permissions of a direct caller"))
}

func (r *receiver) onMessage(msg *nats.Msg) {
	if natsconn.NoResponders(msg) {
		return // the caller may be reconnecting
	}
	r.silent.Store(0)
	r.heard()
	switch number, count := msg.Header.Get(headerChunk), decimal(r.count); {
	case r.ended, msg.Header.Get(headerBeat) == count:
	case msg.Header.Get(headerEnd) == count:
		r.ended = true
		close(r.chunks)
	case number != decimal(r.count+1):
		r.fail(ErrIncomplete.Withf("chunk %d is missing", r.count+1))
	case r.count >= r.credit.Load():
		r.fail(ErrIncomplete.Withf("the caller sent more than was asked for"))
	default:
		r.count++
		r.chunks <- msg.Data // the credit leaves room
	}
}

// Read implements io.Reader.
func (r *receiver) Read(p []byte) (int, error) {
	for len(r.rest) == 0 {
		if credit := r.taken + window; credit-r.credit.Load() >= window/4 {
			r.credit.Store(credit)
			r.grant(credit)
		}
		select {
		case chunk, more := <-r.chunks:
			if !more {
				return 0, io.EOF
			}
			r.rest = chunk
			r.taken++
		case <-r.ctx.Done():
			return 0, r.failure()
		}
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	r.read.Add(int64(n))
	return n, nil
}

func (r *receiver) failure() error {
	cause := context.Cause(r.ctx)
	if core.AsError(cause).Same(ErrIncomplete) {
		return cause
	}
	return ErrIncomplete.Withf("%w", cause)
}
