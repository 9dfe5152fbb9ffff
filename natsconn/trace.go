package natsconn

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
)

// TraceHeader asks the servers to report to a subject where a message went. See Trace.
const TraceHeader = "Nats-Trace-Dest"

// ErrNoTraces is returned by a server that is too old for message traces.
var ErrNoTraces = errors.New("message traces need nats-server 2.11 or later")

// Receivers is who gets a message.
type Receivers struct {
	// Queues are the queue groups, and Plain counts the subscribers that are in none.
	Queues []string
	Plain  int
	// Watchers counts the subscribers to ">" and "_PB.>", which are not in Plain. They never answer.
	Watchers int
	// Streams counts the JetStream streams.
	Streams int
	// MappedTo is the other subject that a server gives the message, or "".
	MappedTo string
	// Hidden is set if the message goes where the trace cannot see.
	Hidden bool
}

// Nobody reports whether it is certain that only watchers get the message.
func (r Receivers) Nobody() bool { return len(r.Queues)+r.Plain+r.Streams == 0 && !r.Hidden }

// Trace adds up the servers' reports on one message, in whatever order they come. The zero value is ready.
type Trace struct {
	Receivers
	reported map[string]bool // by hop, for each that is known of
}

// Add takes a report, and says whether the trace is now complete.
func (t *Trace) Add(data []byte) (complete bool) {
	var report struct {
		Request struct{ Header nats.Header }
		Events  []struct {
			Type, Hop, Sub, Queue, To, Error string
			Kind                             int
		}
	}
	if t.reported == nil {
		t.reported = map[string]bool{"": false}
	}
	t.Hidden = json.Unmarshal(data, &report) != nil || t.Hidden
	t.reported[report.Request.Header.Get("Nats-Trace-Hop")] = true
	for _, e := range report.Events {
		const client = 0
		switch {
		case e.Type == "js":
			t.Streams++
		case e.Type == "sm":
			t.MappedTo = e.To
		case e.Error != "" || e.Type == "si" || e.Type == "se":
			t.Hidden = true
		case e.Type != "eg":
		case e.Kind != client:
			if _, known := t.reported[e.Hop]; !known {
				t.reported[e.Hop] = false
			}
		case e.Queue != "":
			t.Queues = append(t.Queues, e.Queue)
		case e.Sub == ">" || e.Sub == "_PB.>":
			t.Watchers++
		default:
			t.Plain++
		}
	}
	for _, reported := range t.reported {
		if !reported {
			return false
		}
	}
	return true
}

// CanTrace reports whether the server has message tracing. An older one would deliver the trace.
func (c *Conn) CanTrace() bool {
	var major, minor int
	_, err := fmt.Sscanf(c.ConnectedServerVersion(), "%d.%d", &major, &minor)
	return err == nil && (major > 2 || major == 2 && minor >= 11)
}

// TracesWork reports whether a trace has come back, and none has been denied since.
func (c *Conn) TracesWork() bool { return c.tracesWork.Load() && c.tracesDenied.Load() == nil }

// Receivers asks the servers who would get a message on subject, without delivering one.
// It needs the permissions to publish there and to an inbox. Once the latter is denied, it no longer asks.
func (c *Conn) Receivers(ctx context.Context, subject string) (Receivers, error) {
	if denied := c.tracesDenied.Load(); denied != nil {
		return Receivers{}, denied
	}
	if !c.CanTrace() {
		return Receivers{}, ErrNoTraces
	}
	reports, inbox := make(chan *nats.Msg, 256), c.NewInbox()
	sub, err := c.ChanSubscribe(inbox, reports)
	if err != nil {
		return Receivers{}, err
	}
	defer unsubscribe(sub)
	probe := &nats.Msg{Subject: subject, Header: nats.Header{TraceHeader: {inbox}, "Nats-Trace-Only": {"true"}}}
	if err := c.Check(ctx, func() error { return c.PublishMsg(probe) }, subject, inbox); err != nil {
		if denied, ok := errors.AsType[*Denied](err); ok && denied.Subject == inbox {
			c.tracesDenied.Store(denied)
		}
		return Receivers{}, err
	}
	for trace := (Trace{}); ; {
		select {
		case msg := <-reports:
			if trace.Add(msg.Data) {
				c.tracesWork.Store(true)
				return trace.Receivers, nil
			}
		case <-ctx.Done():
			return Receivers{}, ctx.Err()
		}
	}
}
