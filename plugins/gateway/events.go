package gateway

import (
	"bytes"
	"time"
)

const (
	eventStream = "text/event-stream"
	// statusTime is how long the status waits for a stream's first value, so that an early failure gets its own.
	statusTime = 2 * time.Second
	// keepAlive is shorter than the idle limits that proxies usually have.
	keepAlive = 15 * time.Second
	comment   = ":\n\n"
)

// events is a response of server-sent events.
type events struct {
	*exchange
	holding int // bytes that stay in memory for as long as a write waits
	started bool
	err     error // of a write
}

func (e *events) send(parts ...[]byte) {
	if !e.started {
		e.started = true
		header := e.w.Header()
		header.Set("Content-Type", eventStream)
		header.Set("Cache-Control", "no-store")
		header.Set("X-Accel-Buffering", "no")
	}
	if e.err == nil {
		e.err = e.writeNow(e.holding, parts...)
	}
}

// fail ends the events with a problem. It returns err if it is not too late for a status.
func (e *events) fail(err error) error {
	if !e.started {
		return err
	}
	e.send([]byte("event: error\ndata: "), e.problemOf(e.rt, err).encode(), []byte("\n\n"))
	return nil
}

// oneLine keeps a value from ending its event. In JSON a line break is only ever white space.
func oneLine(value []byte) []byte {
	if bytes.IndexByte(value, '\n') < 0 && bytes.IndexByte(value, '\r') < 0 {
		return value
	}
	return bytes.Join(bytes.FieldsFunc(value, func(r rune) bool { return r == '\n' || r == '\r' }), nil)
}
