package stream

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/natsconn"
)

// Call is a stream that has yet to be opened.
type Call struct {
	Pattern string
	In      any
	Options []core.CallOption
	// Act makes the stream's act, with the given options.
	Act func(context.Context, []core.CallOption) (core.Raw, error)

	// Idle and Window, if not 0, replace the endpoint's settings.
	Idle   time.Duration
	Window int64
	// Header, if set, gets the handler's headers before Next first returns.
	Header *nats.Header
}

// Chunk is one of a stream's replies.
type Chunk struct {
	Data   []byte
	IsJSON bool
}

// Receiver is the calling side of one stream.
type Receiver struct {
	order
	endpoint *Endpoint
	share    *share
	cancel   context.CancelCauseFunc
	changed  signal // wakes the pump
	arrived  signal // wakes the loop

	taken atomic.Int64 // the cost of what the loop has read
	moved atomic.Int64 // when a chunk last came or was read

	// These are the loop's own.
	announced  int64 // the cost that the pump was last woken for
	headerInto *nats.Header

	mu sync.Mutex
	progress
	chunks  []Chunk
	verdict error // set once no more chunks are taken
}

// progress is what the sender has said.
type progress struct {
	opening
	sender   string // its subject for credit, or "" before it opens
	local    bool   // it is in this host
	granting bool   // it keeps to its grants
	headers  nats.Header
	count    int64
	received int64 // the chunks' cost
	ended    bool
	heard    time.Duration
	gone     time.Duration // when the server said that nobody takes credit, or 0
}

// Open starts the call. It ends with ctx or Close, if not before.
func (e *Endpoint) Open(ctx context.Context, c Call) *Receiver {
	beat := min(max(e.host.Config().Heartbeat/3, minBeat), maxBeat)
	r := &Receiver{
		order:    order{e.inbox + "." + rand.Text(), cmp.Or(c.Window, e.cfg.Window), beat},
		endpoint: e, changed: make(signal, 1), arrived: make(signal, 1), headerInto: c.Header,
	}
	r.touch()
	e.mu.Lock()
	defer e.mu.Unlock()
	ctx, r.cancel = context.WithCancelCause(ctx)
	if e.stopped {
		r.cancel(nil)
		r.verdict = driver.Refuse(core.ErrUnavailable, "the host of %q has stopped", e.host.Name())
		return r
	}
	var grant int64
	r.share, grant = e.budget.open(r.window, r.changed)
	e.receivers[r.inbox] = r
	e.receiving.Go(func() {
		defer r.cancel(nil)
		if core.RequestFrom(ctx) == nil { // else it is part of a call that Stop finishes
			defer context.AfterFunc(e.overdue, func() { r.cancel(e.errStopping()) })()
		}
		(&pump{teller: teller{Receiver: r, due: make(signal, 1)}, idle: c.Idle}).run(ctx, c, grant)
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.receivers, r.inbox)
	})
	return r
}

// Close cancels the handler, if it still runs.
func (r *Receiver) Close() { r.cancel(nil) }

func (r *Receiver) touch() { r.moved.Store(int64(driver.Now())) }

// Next returns a chunk, ErrWhole or the stream's failure. Only the cancellation
// of ctx, which Open was given, goes before the chunks that have arrived.
func (r *Receiver) Next(ctx context.Context) (Chunk, error) {
	for {
		c, ok, verdict := r.take()
		switch {
		case verdict != nil:
			return c, verdict
		case !ok:
			<-r.arrived
		case errors.Is(ctx.Err(), context.Canceled):
			return Chunk{}, core.AsError(ctx.Err())
		default:
			r.touch()
			if taken := r.taken.Add(r.cost(c.Data)); taken-r.announced >= r.window/4 {
				r.announced = taken
				r.changed.raise()
			}
			return c, nil
		}
	}
}

// take returns the oldest chunk. Only when there is none does it return the verdict, if there is one.
func (r *Receiver) take() (c Chunk, ok bool, verdict error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.headerInto != nil && (len(r.chunks) > 0 || r.verdict != nil) {
		*r.headerInto, r.headerInto = r.headers, nil
	}
	if len(r.chunks) == 0 {
		return c, false, r.verdict
	}
	c, r.chunks[0] = r.chunks[0], c
	r.chunks = r.chunks[1:]
	return c, true, nil
}

// finish refuses further chunks. The first verdict stands. The caller holds mu.
func (r *Receiver) finish(verdict error) {
	if r.verdict == nil {
		r.verdict = verdict
	}
	r.arrived.raise()
}

func (e *Endpoint) onInbox(msg *nats.Msg) {
	e.mu.RLock()
	r := e.receivers[msg.Subject]
	e.mu.RUnlock()
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.accept(msg); err != nil {
		r.finish(err) // at once, so that nothing after a gap is read
		r.cancel(err)
	}
}

func (r *Receiver) accept(msg *nats.Msg) error {
	if natsconn.NoResponders(msg) {
		if r.gone == 0 {
			r.gone = driver.Now()
		}
		r.changed.raise()
		return nil
	}
	if r.isRepeat(msg) {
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
	r.heard, r.gone = driver.Now(), 0
	if r.count == 0 {
		if err := r.takeHeaders(msg.Header.Get(headerHeaders)); err != nil {
			return err
		}
	}
	switch number, end := msg.Header.Get(HeaderChunk), msg.Header.Get(headerEnd); {
	case number == "" && end+msg.Header.Get(headerBeat) == decimal(r.count):
		if end != "" {
			r.ended = true
			r.share.forgo()
			r.changed.raise()
		} else if u, ok := parseUsage(msg.Header.Get(headerUsage)); ok && r.granting {
			r.share.report(u)
		}
	case number != decimal(r.count+1):
		return MissingChunk(r.count + 1)
	case r.received-r.taken.Load() >= r.window:
		return ErrTruncated.Withf("the sender overran its window")
	default:
		r.count++
		r.received += r.cost(msg.Data)
		r.moved.Store(int64(r.heard))
		if r.granting {
			r.share.arrive(weight(msg.Data))
		}
		if r.verdict == nil {
			r.chunks = append(r.chunks, Chunk{msg.Data, r.format == FormatJSON})
			r.arrived.raise()
		}
	}
	return nil
}

// isRepeat recognises a message that has come before, as some do when the inbox's subscription is repaired.
func (r *Receiver) isRepeat(msg *nats.Msg) bool {
	if msg.Reply != r.sender || r.sender == "" {
		return false
	}
	if chunk, ok := parseCount(msg.Header.Get(HeaderChunk)); ok {
		return chunk <= r.count
	}
	beat, ok := parseCount(msg.Header.Get(headerBeat))
	return ok && beat < r.count || msg.Header.Get(headerOpen) != ""
}

func (r *Receiver) takeHeaders(text string) error {
	switch {
	case text == headersSent && r.headers == nil:
		return ErrTruncated.Withf("the stream's headers are missing")
	case text != headersSent && text != "":
		values, err := url.ParseQuery(text)
		if err != nil {
			return core.ErrInternal.Withf("the stream's headers cannot be read")
		}
		r.headers = nats.Header(values)
	}
	return nil
}

// begin takes an opening. A second one means that middleware has repeated the call.
func (r *Receiver) begin(text string, msg *nats.Msg) error {
	o, ok := parseOpening(text)
	if _, named := topicOf(msg.Reply); !ok || !named {
		return core.ErrInternal.Withf("the service opened the stream in an unknown way")
	}
	if r.count > 0 {
		return ErrTruncated.Withf("the call was repeated after %d chunks", r.count)
	}
	r.progress = progress{opening: o, sender: msg.Reply, local: msg.Sub == nil, heard: driver.Now()}
	if _, r.granting = parseUsage(msg.Header.Get(headerUsage)); r.granting {
		r.share.report(usage{})
	} else {
		r.share.forgo()
	}
	r.touch()
	return nil
}

func (r *Receiver) snapshot() progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.progress
}
