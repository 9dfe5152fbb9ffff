package requestmany

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// errWhole closes the queue of a stream that has arrived in full. It cannot be
// io.EOF, which a handler may return as its failure.
var errWhole = errors.New("the stream is complete")

// receiver is the calling side of one stream.
type receiver struct {
	order
	many    *Many
	chunks  *queue[chunk]
	cancel  context.CancelCauseFunc
	changed signal // wakes the pump

	taken     atomic.Int64 // the cost of what the loop has read
	announced int64        // of that, what the pump was last woken for; the loop's own
	moved     atomic.Int64 // when a chunk last came or was read

	mu sync.Mutex
	progress
}

// progress is what the sender has said.
type progress struct {
	opening
	sender   string // its subject for credit, or "" before it opens
	local    bool   // it is in this host
	count    int64
	received int64 // the chunks' cost
	ended    bool
	heard    time.Duration
	gone     time.Duration // when the server said that nobody takes credit, or 0
}

// open starts the call. It ends with ctx, if not before.
func (c call) open(ctx context.Context) *receiver {
	m := c.many
	beat := min(max(m.host.Config().Heartbeat/3, minBeat), maxBeat)
	r := &receiver{
		order: order{m.inbox + "." + rand.Text(), int64(m.cfg.Window), beat},
		many:  m, chunks: newQueue[chunk](), changed: make(signal, 1),
	}
	r.touch()
	m.mu.Lock()
	defer m.mu.Unlock()
	ctx, r.cancel = context.WithCancelCause(ctx)
	if m.stopped {
		r.cancel(nil)
		r.chunks.close(driver.Refuse(core.ErrUnavailable, "the host of %q has stopped", m.host.Name()))
		return r
	}
	m.receivers[r.inbox] = r
	m.receiving.Go(func() {
		defer r.cancel(nil)
		if core.RequestFrom(ctx) == nil { // else it is part of a call that Stop finishes
			defer context.AfterFunc(m.overdue, func() { r.cancel(m.errStopping()) })()
		}
		(&pump{receiver: r, idle: idleIn(c.opts)}).run(ctx, c)
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.receivers, r.inbox)
	})
	return r
}

func (r *receiver) touch() { r.moved.Store(int64(now())) }

// next returns a chunk, errWhole or the stream's failure. Only cancellation
// goes before the chunks that have arrived.
func (r *receiver) next(ctx context.Context) (chunk, error) {
	for {
		c, ok, closed, reason := r.chunks.take()
		switch {
		case closed:
			return c, reason
		case !ok:
			<-r.chunks.changed
		case errors.Is(ctx.Err(), context.Canceled):
			return chunk{}, core.AsError(ctx.Err())
		default:
			r.touch()
			if taken := r.taken.Add(r.cost(c.data)); taken-r.announced >= r.window/4 {
				r.announced = taken
				r.changed.raise()
			}
			return c, nil
		}
	}
}

func (m *Many) onInbox(msg *nats.Msg) {
	m.mu.RLock()
	r := m.receivers[msg.Subject]
	m.mu.RUnlock()
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.accept(msg); err != nil {
		r.chunks.close(err) // at once, so that nothing after a gap is read
		r.cancel(err)
	}
}

func (r *receiver) accept(msg *nats.Msg) error {
	if statusOf(msg) == noResponders {
		if r.gone == 0 {
			r.gone = now()
		}
		r.changed.raise()
		return nil
	}
	if text := msg.Header.Get(headerOpen); text != "" {
		return r.begin(text, msg)
	}
	if r.sender == "" {
		return ErrTruncated.Withf("the stream's opening is missing")
	}
	if msg.Reply != r.sender {
		return nil // of an earlier try
	}
	r.heard, r.gone = now(), 0
	switch number, end := msg.Header.Get(headerChunk), msg.Header.Get(headerEnd); {
	case number == "" && end+msg.Header.Get(headerBeat) == decimal(r.count):
		if end != "" {
			r.ended = true
			r.changed.raise()
		}
	case number != decimal(r.count+1):
		return errMissingChunk(r.count + 1)
	case r.received-r.taken.Load() >= r.window:
		return ErrTruncated.Withf("the sender overran its window")
	default:
		r.count++
		r.received += r.cost(msg.Data)
		r.moved.Store(int64(r.heard))
		r.chunks.put(chunk{msg.Data, r.format == FormatJSON})
	}
	return nil
}

// begin takes an opening. A second one means that middleware has repeated the call.
func (r *receiver) begin(text string, msg *nats.Msg) error {
	o, ok := parseOpening(text)
	if _, named := topicOf(msg.Reply); !ok || !named {
		return core.ErrInternal.Withf("the service opened the stream in an unknown way")
	}
	if r.count > 0 {
		return ErrTruncated.Withf("the call was repeated after %d chunks", r.count)
	}
	r.progress = progress{opening: o, sender: msg.Reply, local: msg.Sub == nil, heard: now()}
	r.touch()
	return nil
}

func (r *receiver) snapshot() progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.progress
}
