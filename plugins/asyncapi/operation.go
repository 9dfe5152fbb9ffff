package asyncapi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/micro"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/schema"
)

type object = map[string]any

// Extensions of an operation, which also tie it to its route when the document is read back.
const (
	extensionPattern = "x-patchbay-pattern"
	extensionKind    = "x-patchbay-kind"
	extensionService = "x-patchbay-service"
)

var summaries = map[string]string{
	kindAction:    "Answers %s",
	kindStream:    "Streams replies to %s",
	kindUpload:    "Takes a file with %s, from a Patchbay host",
	kindListener:  "Listens for %s on one replica",
	kindBroadcast: "Listens for %s on every replica",
	kindDurable:   "Takes stored messages for %s, at least once",
	kindMicro:     "Answers on %s",
}

func ref(path ...string) object { return object{"$ref": "#/" + strings.Join(path, "/")} }

// add gives each endpoint a channel of its own. A message must fit exactly one
// of its channel's definitions, but may fit several patterns of a topic.
func (d *Document) add(id string, e endpoint) {
	message := "request"
	if !e.replies() {
		message = "event"
	}
	channel := channelFor(e.subject)
	channel["messages"] = object{message: d.incoming(id+"."+message, e)}
	d.Channels[id] = channel

	op := object{
		"action": "receive", "channel": ref("channels", id), "messages": []any{ref("channels", id, "messages", message)},
		"summary": fmt.Sprintf(summaries[e.kind], e), extensionKind: e.kind,
	}
	if e.doc != "" {
		op["description"] = e.doc
	}
	if e.service != "" {
		op[extensionService], op["tags"] = e.service, []any{object{"name": e.service}}
	}
	if e.pattern != "" {
		op[extensionPattern] = e.pattern
	}
	if e.queue != "" {
		op["bindings"] = object{"nats": object{"queue": e.queue, "bindingVersion": bindingVersion}}
	}
	if e.replies() {
		op["reply"] = d.addReply(id+".reply", e)
	}
	d.Operations[id] = op
}

// inAddress escapes what has a meaning in an AsyncAPI address but none in a subject.
var inAddress = strings.NewReplacer("{", "%7B", "}", "%7D", "?", "%3F", "#", "%23")

func channelFor(subject string) object {
	tokens, parameters := strings.Split(inAddress.Replace(subject), "."), object{}
	for i, token := range tokens {
		name, description := fmt.Sprintf("token%d", i+1), "Any one token of the subject."
		if token == ">" {
			name, description = "rest", "One or more tokens, separated by dots."
		} else if token != "*" {
			continue
		}
		tokens[i], parameters[name] = "{"+name+"}", object{"description": description}
	}
	channel := object{"address": strings.Join(tokens, ".")}
	if channel["address"] != subject || strings.Contains(subject, "/") {
		channel[extensionSubject] = subject
	}
	if len(parameters) > 0 {
		channel["parameters"] = parameters
	}
	return channel
}

// extensionSubject is a channel's subject, where its address cannot spell it.
const extensionSubject = "x-nats-subject"

func (d *Document) incoming(name string, e endpoint) object {
	message := object{"name": name}
	switch {
	case e.kind == kindMicro || e.kind == kindDurable && e.binary && len(e.in) == 0:
		message["contentType"] = "application/octet-stream" // it need not be JSON
	case e.kind == kindDurable:
		message["payload"] = d.embed(name, e.in)
	default:
		message["payload"] = withFields(d.embed(name, e.in), e)
	}
	return message
}

// embed returns a schema for a message's payload. One that refers to its own
// parts also goes under components, where those references then lead.
func (d *Document) embed(name string, s schema.Schema) object {
	moved := s.At("#/components/schemas/" + name)
	payload := maps.Clone(moved)
	if text, _ := json.Marshal(moved); bytes.Contains(text, []byte(`"$ref":`)) {
		d.Components.Schemas[name] = moved
		delete(payload, "definitions")
		delete(payload, "$defs")
	}
	if payload["$ref"] != nil {
		return object{"allOf": []any{object{"$ref": payload["$ref"]}, without(payload, "$ref")}}
	}
	return payload
}

func without(o object, key string) object {
	o = maps.Clone(o)
	delete(o, key)
	return o
}

// withFields lays a pattern over a payload, as a message does.
func withFields(payload object, e endpoint) object {
	properties := object{}
	declared, _ := payload["properties"].(object)
	maps.Copy(properties, declared)
	required, _ := payload["required"].([]any)
	required = slices.Clone(required)
	for _, f := range e.fields {
		constraint := object{"type": "string", "pattern": f.Regexp}
		if f.Value != nil {
			constraint = object{"const": f.Value}
		}
		if own, _ := properties[f.Key].(object); own["$ref"] != nil || own["const"] != nil || own["pattern"] != nil {
			constraint["allOf"] = []any{own}
		} else if own != nil {
			merged := maps.Clone(own)
			maps.Copy(merged, constraint)
			constraint = merged
		}
		if properties[f.Key] = constraint; !slices.Contains(required, any(f.Key)) {
			required = append(required, f.Key)
		}
	}
	// The subject says it, so a message need not.
	required = slices.DeleteFunc(required, func(key any) bool { return key == "topic" })
	if properties["topic"] == nil && payload["additionalProperties"] != nil {
		properties["topic"] = object{"type": "string", "description": "The message's subject."}
	}
	payload["type"] = "object"
	if delete(payload, "required"); len(required) > 0 {
		payload["required"] = required
	}
	if len(properties) > 0 {
		payload["properties"] = properties
	}
	return payload
}

// addReply adds a channel with no address, since an inbox is made for each caller.
func (d *Document) addReply(id string, e endpoint) object {
	name := "result"
	if e.kind == kindStream {
		name = "chunk"
	}
	// The error's header tells the two messages apart, whatever their payloads are.
	result := object{"name": id, "headers": object{"type": "object", "not": object{"required": []any{micro.ErrorCodeHeader}}}}
	if e.binary || e.kind == kindMicro {
		result["contentType"] = "application/octet-stream"
	} else if len(e.out) > 0 {
		result["payload"] = d.embed(id, e.out)
	}
	if e.kind == kindStream {
		result["summary"] = "One of any number of chunks."
	}
	d.Channels[id] = object{"address": nil, "description": "The caller's inbox.", "messages": object{name: result, "error": d.errorMessage(e)}}
	return object{
		"channel":  ref("channels", id),
		"messages": []any{ref("channels", id, "messages", name), ref("channels", id, "messages", "error")},
	}
}

func (d *Document) errorMessage(e endpoint) object {
	name := "error"
	if e.kind == kindMicro {
		name = "microError"
	}
	if d.Components.Messages[name] == nil {
		message := object{"name": name, "summary": "The call failed.", "headers": object{
			"type": "object", "required": []any{micro.ErrorHeader, micro.ErrorCodeHeader},
			"properties": object{
				micro.ErrorHeader:     object{"type": "string", "description": "The error's message."},
				micro.ErrorCodeHeader: object{"type": "string", "description": "The error's code, such as 400."},
			},
		}}
		if e.kind != kindMicro {
			message["payload"], _ = schema.For(reflect.TypeFor[core.Error]()) // a fixed type
		}
		d.Components.Messages[name] = message
	}
	return ref("components", "messages", name)
}
