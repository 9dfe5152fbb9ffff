package natsconn

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
)

type traceReport struct {
	Hops   int `json:"hops"`
	Events []struct {
		Type  string `json:"type"`
		Kind  int    `json:"kind"`
		Queue string `json:"queue"`
		Error string `json:"error"`
	} `json:"events"`
}

// CanTrace reports whether the server has message tracing. An older one would deliver the trace.
func (c *Conn) CanTrace() bool {
	var major, minor int
	_, err := fmt.Sscanf(c.ConnectedServerVersion(), "%d.%d", &major, &minor)
	return err == nil && (major > 2 || major == 2 && minor >= 11)
}

// Receivers is who would get a message.
type Receivers struct {
	// Queues are the queue groups, and Plain counts the subscribers that are in none.
	Queues []string
	Plain  int
	// Streams counts the JetStream streams.
	Streams int
	// Hidden is set if the message would go where the trace cannot see.
	Hidden bool
}

// ErrNoTraces is returned by a server that is too old for message traces.
var ErrNoTraces = errors.New("message traces need nats-server 2.11 or later")

// Receivers asks the servers who would get a message on subject, without delivering one.
// It needs the permissions to publish there and to an inbox.
func (c *Conn) Receivers(ctx context.Context, subject string) (found Receivers, err error) {
	if !c.CanTrace() {
		return found, ErrNoTraces
	}
	reports := make(chan *nats.Msg, 256)
	inbox := c.NewInbox()
	sub, err := c.ChanSubscribe(inbox, reports)
	if err != nil {
		return found, err
	}
	defer Subs{sub}.Close()
	probe := &nats.Msg{Subject: subject, Header: nats.Header{"Nats-Trace-Dest": {inbox}, "Nats-Trace-Only": {"true"}}}
	if err := c.Check(ctx, func() error { return c.PublishMsg(probe) }, subject, inbox); err != nil {
		return found, err
	}
	// Each server reports once, and says how many more it passed the trace to.
	for seen, expected := 0, 1; seen < expected; seen++ {
		var msg *nats.Msg
		select {
		case msg = <-reports:
		case <-ctx.Done():
			return found, ctx.Err()
		}
		var report traceReport
		if err := json.Unmarshal(msg.Data, &report); err != nil {
			return found, err
		}
		expected += report.Hops
		for _, e := range report.Events {
			const client = 0
			switch delivered := e.Type == "eg" && e.Kind == client; {
			case e.Type == "js":
				found.Streams++
			case delivered && e.Queue != "":
				found.Queues = append(found.Queues, e.Queue)
			case delivered:
				found.Plain++
			case e.Error != "" || e.Type == "si":
				found.Hidden = true
			}
		}
	}
	return found, nil
}
