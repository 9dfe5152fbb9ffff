package stream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/patchbay-go/patchbay/core"
)

// Reader returns a stream's bytes, or its values as lines of JSON. The first Read starts the call.
func (e *Endpoint) Reader(ctx context.Context, c Call) io.ReadCloser {
	return &reader{ctx: ctx, call: c, endpoint: e}
}

type reader struct {
	ctx      context.Context
	call     Call
	endpoint *Endpoint
	rest     []byte
	err      error

	mu     sync.Mutex // Close may come while a Read waits
	from   *Receiver
	closed bool
}

var errReaderClosed = core.AsError(fmt.Errorf("the reader is closed: %w", context.Canceled))

func (r *reader) open() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return errReaderClosed
	}
	if r.from == nil {
		r.from = r.endpoint.Open(r.ctx, r.call)
	}
	return nil
}

// fill leaves unread bytes in rest, or returns how the stream ended.
func (r *reader) fill() error {
	if err := r.open(); err != nil {
		return err
	}
	r.from.touch() // reading slowly within one chunk is progress too
	for len(r.rest) == 0 && r.err == nil {
		var c Chunk
		c, r.err = r.from.Next(r.ctx)
		if r.rest = c.Data; c.IsJSON {
			r.rest = append(r.rest, '\n')
		}
	}
	switch {
	case errors.Is(r.err, ErrWhole):
		return io.EOF
	case errors.Is(r.err, io.EOF): // a handler's own, which many readers would take for the end
		return ErrTruncated.Withf("%w: %s", io.ErrUnexpectedEOF, r.err.Error())
	}
	return r.err
}

func (r *reader) Read(p []byte) (int, error) {
	if err := r.fill(); err != nil {
		return 0, err
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// WriteTo spares io.Copy its buffer.
func (r *reader) WriteTo(w io.Writer) (total int64, err error) {
	for err = r.fill(); err == nil; err = r.fill() {
		n, err := w.Write(r.rest)
		if total, r.rest = total+int64(n), r.rest[n:]; err != nil {
			return total, err
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return total, err
}

func (r *reader) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed = true; r.from != nil {
		r.from.cancel(errReaderClosed)
	}
	return nil
}
