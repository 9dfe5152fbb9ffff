package requestmany

import (
	"context"
	"errors"
	"io"
)

type reader struct {
	ctx    context.Context
	cancel context.CancelFunc
	call   call
	from   *receiver
	rest   []byte
	err    error
}

func newReader(ctx context.Context, c call) *reader {
	r := &reader{call: c}
	r.ctx, r.cancel = context.WithCancel(ctx)
	return r
}

// fill leaves unread bytes in rest, or returns how the stream ended.
func (r *reader) fill() error {
	if r.from == nil {
		r.from = r.call.open(r.ctx)
	}
	r.from.touch() // reading slowly within one chunk is progress too
	for len(r.rest) == 0 && r.err == nil {
		var c chunk
		c, r.err = r.from.next(r.ctx)
		if r.rest = c.data; c.isJSON {
			r.rest = append(r.rest, '\n')
		}
	}
	if r.err == nil {
		return nil
	}
	r.cancel()
	switch {
	case errors.Is(r.err, errWhole):
		return io.EOF
	case errors.Is(r.err, io.EOF): // a handler's own, which many readers would take for the end
		return ErrTruncated.Withf("%w: %v", io.ErrUnexpectedEOF, r.err.Error())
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

// Close may be called while a Read waits.
func (r *reader) Close() error {
	r.cancel()
	return nil
}
