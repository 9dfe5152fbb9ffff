package link

import (
	"context"
	"encoding/json"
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
func (l *Link) CanTrace() bool {
	var major, minor int
	_, err := fmt.Sscanf(l.ConnectedServerVersion(), "%d.%d", &major, &minor)
	return err == nil && (major > 2 || major == 2 && minor >= 11)
}

// Receivers asks the servers who would get a message on subject, without
// delivering one. Streams and the queue groups that isMute accepts never reply.
// Others may, and so may whatever the trace cannot see past.
func (l *Link) Receivers(ctx context.Context, subject string, isMute func(queue string) bool) (mute, others int, err error) {
	inbox := l.NewInbox()
	sub, err := l.SubscribeSync(inbox)
	if err != nil {
		return 0, 0, err
	}
	defer Subs{sub}.Close()
	probe := &nats.Msg{Subject: subject, Header: nats.Header{"Nats-Trace-Dest": {inbox}, "Nats-Trace-Only": {"true"}}}
	if err := l.Check(ctx, func() error { return l.PublishMsg(probe) }, subject, inbox); err != nil {
		return 0, 0, err
	}
	// Each server reports once, and says how many more it passed the trace to.
	for seen, expected := 0, 1; seen < expected; seen++ {
		msg, err := sub.NextMsgWithContext(ctx)
		if err != nil {
			return 0, 0, err
		}
		var report traceReport
		if err := json.Unmarshal(msg.Data, &report); err != nil {
			return 0, 0, err
		}
		expected += report.Hops
		for _, e := range report.Events {
			const client = 0
			switch delivered := e.Type == "eg" && e.Kind == client; {
			case e.Type == "js" || delivered && isMute(e.Queue):
				mute++
			case delivered || e.Error != "" || e.Type == "si":
				others++
			}
		}
	}
	return mute, others, nil
}
