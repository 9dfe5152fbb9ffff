package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
)

const (
	// streamWindow is how far a stream's handler may run ahead of its client.
	streamWindow = 512 << 10
	// readAhead lets values that come quickly share a write, if they are no larger than smallValue.
	readAhead  = 16
	smallValue = 4 << 10
)

var dataPrefix, dataSuffix = []byte("data: "), []byte("\n\n")

// stream sends a streamed reply to the client. It returns a failure that came before any of it.
func (x *exchange) stream(ctx context.Context, c call) error {
	if !x.budget.Take(streamWindow, true) {
		return x.errFull()
	}
	x.budget.Release(streamWindow) // it counts only while the client keeps a write waiting
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(x.streams, cancel)()
	x.unlimitWriting()
	defer x.limitWriting(0) // for what net/http writes at the end
	var header nats.Header
	opts := append(slices.Clip(x.withHeaders(c.meant.stream)), requestmany.Window(streamWindow), requestmany.Header(&header))
	send := x.sendValues
	if c.format == requestmany.FormatBytes {
		send = x.sendBytes
	}
	err := send(ctx, c, opts, &header)
	// Bad input never runs, and a handler's own error has a hop: what is left is an action that does not stream.
	if f, _ := errors.AsType[*core.Error](err); f.Same(core.ErrInvalid) && !f.NotRun && len(f.Hops) == 0 {
		return core.ErrDownstream.Withf("%w", err)
	}
	return err
}

// sendValues sends each value as a server-sent event.
func (x *exchange) sendValues(ctx context.Context, c call, opts []core.CallOption, header *nats.Header) error {
	ctx, cancel := context.WithCancel(ctx)
	values := make(chan []byte, readAhead)
	var failure error // set before values is closed
	go func(many *requestmany.Many) {
		defer close(values)
		for value, err := range many.Stream(ctx, c.pattern, c.payload, opts...) {
			if failure = err; err != nil {
				return
			}
			values <- value
			if len(value) > smallValue {
				for range readAhead { // fills the channel, so that no second large value waits in it
					values <- nil
				}
			}
		}
	}(x.many)
	defer func() {
		cancel()
		for range values {
		}
	}()

	out := events{exchange: x}
	quiet := time.NewTimer(statusTime)
	defer quiet.Stop()
	var parts [][]byte
	for out.err == nil && (!out.started || x.r.Method != http.MethodHead) {
		select {
		case value, more := <-values:
			if !out.started && len(parts) == 0 && (more || failure == nil) {
				x.passHeaders(*header)
			}
			if value != nil {
				parts, out.holding = append(parts, dataPrefix, oneLine(value), dataSuffix), out.holding+len(value)
			}
			if len(parts) > 0 && (len(values) == 0 || out.holding > readAhead*smallValue) {
				out.holding += streamWindow
				out.send(parts...)
				clear(parts)
				parts, out.holding = parts[:0], 0
			}
			// The last event always says how the stream ended: a connection that just closes would look complete.
			if !more && failure != nil {
				return out.fail(failure)
			} else if !more {
				out.send([]byte("event: end\ndata: {}\n\n"))
				return nil
			}
		case <-quiet.C:
			out.send([]byte(comment))
		}
		quiet.Reset(keepAlive)
	}
	return nil
}

// sendBytes sends a stream of bytes as the response's body.
func (x *exchange) sendBytes(ctx context.Context, c call, opts []core.CallOption, header *nats.Header) error {
	started := false
	start := func() {
		if !started {
			started = true
			x.describeBody(cmp.Or(x.passHeaders(*header), x.rt.ContentType, anyBytes))
			if length := headerValue(*header, "Content-Length"); length != "" {
				x.w.Header().Set("Content-Length", length)
			}
			x.w.WriteHeader(cmp.Or(x.rt.Status, http.StatusOK))
		}
	}
	for chunk, err := range x.many.Bytes(ctx, c.pattern, c.payload, opts...) {
		if err != nil && !started {
			return err
		}
		if start(); err == nil {
			err = x.writeNow(streamWindow+len(chunk), chunk)
		} else if ctx.Err() == nil {
			x.warn(x.rt, "a download was cut short", "error", err)
		}
		if err != nil && x.r.Context().Value(http.ServerContextKey) != nil {
			panic(http.ErrAbortHandler) // net/http's way to keep a part from looking whole
		} else if err != nil || x.r.Method == http.MethodHead {
			return nil
		}
	}
	start()
	return nil
}
