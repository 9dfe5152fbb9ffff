package hemera

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

type object = map[string]json.RawMessage

// envelope is a request. Its parts stay raw so that a reply can echo them.
type envelope struct {
	Pattern  json.RawMessage `json:"pattern"`
	Meta     json.RawMessage `json:"meta"`
	Delegate json.RawMessage `json:"delegate"`
	Trace    json.RawMessage `json:"trace"`
	Request  json.RawMessage `json:"request"`
}

type requestInfo struct {
	ID      string `json:"id"`
	Type    string `json:"type"`
	Service string `json:"service"`
	Method  string `json:"method"`
	// Timeout is Patchbay's own, in milliseconds. Node passes it to nobody, so it is never stale.
	Timeout float64 `json:"timeout,omitempty"`
}

const (
	typeRequest = "request"
	typeEvent   = "pubsub"
)

type reply struct {
	Meta    json.RawMessage `json:"meta"`
	Trace   json.RawMessage `json:"trace"`
	Request json.RawMessage `json:"request"`
	Result  json.RawMessage `json:"result"`
	Error   json.RawMessage `json:"error"`
}

// readEnvelope returns an envelope whose parts are all objects, even with an
// error: anything else in a reply can close a Node caller's connection.
func readEnvelope(data []byte) (env envelope, failure *core.Error) {
	if codec.Unmarshal(data, &env) != nil || !isObject(env.Pattern) {
		env, failure = envelope{}, driver.Refuse(core.ErrInvalid, `this topic takes Hemera's envelope, as in {"pattern":{"topic":…},"request":{}}`)
	}
	for _, part := range []*json.RawMessage{&env.Meta, &env.Delegate, &env.Trace, &env.Request} {
		if !isObject(*part) {
			*part = json.RawMessage("{}")
		}
	}
	return env, failure
}

// readReply returns the result of a reply, or its error.
func readReply(data []byte) (core.Raw, error) {
	fields, ok := read[object](data)
	known := func(key string) bool { return fields[key] != nil }
	if !ok || fields == nil || len(fields) > 0 && !slices.ContainsFunc([]string{"result", "error", "request"}, known) {
		return nil, core.ErrInternal.Withf("the reply is not a Hemera envelope: its result cannot be encoded, or its host does not list the topic")
	}
	if truthy(fields["error"]) {
		return nil, readError(fields["error"])
	}
	if !known("result") {
		return core.Raw("null"), nil
	}
	return core.Raw(fields["result"]), nil
}

// read decodes what a peer may have left out or given another type.
func read[T any](data []byte) (value T, ok bool) {
	var zero T
	if len(data) == 0 || codec.Unmarshal(data, &value) != nil {
		return zero, false
	}
	return value, true
}

func text(data []byte) string {
	s, _ := read[string](data)
	return s
}

// encode is for strings, finite numbers and checked JSON, which cannot fail.
func encode(v any) json.RawMessage {
	data, _ := codec.Marshal(v)
	return data
}

func isObject(data []byte) bool { return bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) }

// truthy is JavaScript's test.
func truthy(data []byte) bool {
	return !slices.Contains([]string{"", "null", "false", "0", `""`}, string(bytes.TrimSpace(data)))
}
