package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/patchbay-go/patchbay/core"
)

const (
	eventStream = "text/event-stream"
	// statusTime is how long the status waits for a stream's first value, so that an early failure gets its own.
	statusTime = 2 * time.Second
	// keepAlive is shorter than the idle limits that proxies usually have.
	keepAlive = 15 * time.Second
	// readAhead lets values that come quickly share a write.
	readAhead = 16
)

// stream sends a streamed reply as server-sent events. It returns a failure that came before any.
func (g *Gateway) stream(ctx context.Context, w http.ResponseWriter, r *http.Request, rt *route, c call) error {
	ctx, cancel := context.WithCancel(ctx)
	defer context.AfterFunc(g.streams, cancel)()
	values := make(chan json.RawMessage, readAhead)
	var failure error // set before values is closed
	go func() {
		defer close(values)
		for value, err := range g.many.Stream(ctx, c.pattern, c.payload, withTrace(c.meant.stream, r)...) {
			if failure = err; err == nil {
				values <- value
			}
		}
	}()
	defer func() {
		cancel()
		for range values {
		}
	}()

	out := events{Gateway: g, w: w}
	out.unlimitWriting()
	quiet := time.NewTimer(statusTime)
	defer quiet.Stop()
	for out.err == nil && (!out.started || r.Method != http.MethodHead) {
		select {
		case value, more := <-values:
			if !more {
				return out.finish(rt, failure)
			}
			out.send(len(values) == 0, "data: %s\n\n", oneLine(value))
		case <-quiet.C:
			out.send(true, ":\n\n")
		}
		quiet.Reset(keepAlive)
	}
	return nil
}

// oneLine keeps a value from ending its event. In JSON a line break is only ever white space.
func oneLine(value []byte) []byte {
	if bytes.IndexByte(value, '\n') < 0 && bytes.IndexByte(value, '\r') < 0 {
		return value
	}
	return bytes.Join(bytes.FieldsFunc(value, func(r rune) bool { return r == '\n' || r == '\r' }), nil)
}

type events struct {
	*Gateway
	w       http.ResponseWriter
	started bool
	err     error
}

func (e *events) send(flush bool, format string, args ...any) {
	if header := e.w.Header(); !e.started {
		e.started = true
		header.Set("Content-Type", eventStream)
		header.Set("Cache-Control", "no-store")
		header.Set("X-Accel-Buffering", "no")
	}
	e.limitWriting(e.w)
	defer e.unlimitWriting()
	if _, e.err = fmt.Fprintf(e.w, format, args...); e.err == nil && flush {
		if err := http.NewResponseController(e.w).Flush(); !errors.Is(err, http.ErrNotSupported) {
			e.err = err
		}
	}
}

// unlimitWriting is for the time between events, which is not the client's doing.
func (e *events) unlimitWriting() { _ = http.NewResponseController(e.w).SetWriteDeadline(time.Time{}) }

// finish always says how the stream ended: a connection that just closes would look complete.
func (e *events) finish(rt *route, failure error) error {
	switch {
	case failure == nil:
		e.send(true, "event: end\ndata: {}\n\n")
	case e.started:
		e.send(true, "event: error\ndata: %s\n\n", e.problemOf(rt, failure).encode())
	default:
		// Bad input never runs, and a handler's own error has a hop: what is left is an action that does not stream.
		if f := core.AsError(failure); f.Same(core.ErrInvalid) && !f.NotRun && len(f.Hops) == 0 {
			return core.ErrDownstream.Withf("%w", failure)
		}
		return failure
	}
	return nil
}
