package core

import (
	"bytes"
	"context"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// sharedMark starts the last part of a shared message's reply subject. That of a lone call is its ID.
const sharedMark = "s"

// callRemote sends a call to a host, or to the topic subject if host is "".
func (h *Host) callRemote(ctx context.Context, out *outgoing, host string, doubtful bool) outcome {
	w := h.pending.open(out.topic, out.deadline, host)
	w.frame = out.frame
	w.frame.ID = w.id
	if doubtful {
		h.pending.mu.Lock()
		w.doubtAt = now() + doubtAfter
		h.pending.mu.Unlock()
	}
	h.calls.put(w)
	got := h.pending.wait(ctx, w)
	if got.expected {
		h.calls.arrived()
	}
	switch {
	case w.progress.CompareAndSwap(queued, withdrawn):
		w.frame.Body = nil // a stalled outbox may keep w for long
		if got.err != nil {
			got.err.NotRun = true
		}
	case got.err == nil && got.status != nobodyThere && w.progress.Load() != claimed:
		w.recycle()
	case got.err != nil && got.err.Name == NameCanceled:
		h.calls.put(&waiter{topic: w.topic, host: wire.All, frame: h.cancelFrame(w)})
	}
	return got
}

func (h *Host) cancelFrame(w *waiter) wire.Frame {
	if w.host == "" {
		return wire.Frame{Reply: h.replySubject("", w.id)}
	}
	return wire.Frame{Reply: h.inbox, ID: w.id}
}

func (h *Host) replySubject(mark string, n uint64) string {
	return h.inbox + "." + mark + strconv.FormatUint(n, 10)
}

func (w *waiter) subject() string {
	if w.host == "" {
		return w.topic
	}
	return wire.Subject(wire.Call, w.host, w.topic)
}

// onReply takes a message on the host's inbox.
func (h *Host) onReply(msg *nats.Msg) {
	token, shared := strings.CutPrefix(msg.Subject[len(h.inbox)+1:], sharedMark)
	n, _ := strconv.ParseUint(token, 10, 64) // 0 is no call's
	nobody := len(msg.Data) == 0 && msg.Header.Get("Status") == "503"
	switch {
	case shared && nobody:
		h.pending.resolveWhere(func(w *waiter) (outcome, bool) {
			return outcome{status: nobodyThere}, n > 0 && w.host != "" && w.progress.Load() == n
		})
	case shared:
		h.pending.resolveAll(wire.NewReader(msg.Data, wire.Replies), &h.calls.coming)
	case nobody:
		h.pending.resolve(n, outcome{status: nobodyThere})
	default:
		_, fromHost := msg.Header[wire.HeaderHost]
		if fromHost || !isStreamAck(msg.Data) {
			h.pending.resolve(n, outcome{err: errorIn(msg), fromHost: fromHost, body: msg.Data})
		}
	}
}

// isStreamAck recognises what JetStream replies when a stream captures a topic's subject.
func isStreamAck(body []byte) bool {
	if !bytes.HasPrefix(body, []byte(`{"stream":`)) && !bytes.HasPrefix(body, []byte(`{"error":{"code":`)) {
		return false
	}
	var fields map[string]any
	if len(body) > 4096 || codec.Unmarshal(body, &fields) != nil || fields["stream"] == nil || fields["seq"] == nil {
		return false
	}
	for _, key := range []string{"stream", "seq", "domain", "duplicate", "error", "val", "batch", "count"} {
		delete(fields, key)
	}
	return len(fields) == 0
}
