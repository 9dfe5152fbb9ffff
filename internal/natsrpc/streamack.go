package natsrpc

import (
	"bytes"

	"github.com/patchbay-go/patchbay/codec"
)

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
