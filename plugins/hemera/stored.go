package hemera

import (
	"bytes"
	"strings"
)

// wrapStored gives a forwarded stored message the data that hemera-nats-streaming's handlers read.
func wrapStored(message object) {
	message["data"] = encode(object{"message": message["data"], "sequence": message["sequence"]})
}

// unwrapStored undoes wrapStored for a Go handler. A message from Node's own plugin has no sequence beside its data, and stays as it is.
func unwrapStored(topic string, body []byte) []byte {
	if !strings.HasPrefix(topic, durablePrefix) {
		return body
	}
	message, _ := read[object](body)
	data, _ := read[object](message["data"])
	if len(data) != 2 || data["message"] == nil || data["sequence"] == nil || !bytes.Equal(data["sequence"], message["sequence"]) {
		return body
	}
	message["data"] = data["message"]
	return encode(message)
}
