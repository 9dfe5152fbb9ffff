package hemera

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core/driver"
)

const (
	// Keys of Patchbay's metadata: which values were not strings, and Hemera's IDs of the trace.
	metaJSON  = "hemera-json"
	metaTrace = "hemera-trace"
	metaSpan  = "hemera-span"

	// Keys of Hemera's meta, which Node passes on to nested calls.
	wireDepth   = "patchbayDepth"
	traceParent = "traceparent"
	traceState  = "tracestate"
)

var reservedKeys = []string{metaJSON, metaTrace, metaSpan, wireDepth, traceParent, traceState}

type trace struct {
	TraceID      string  `json:"traceId"`
	SpanID       string  `json:"spanId"`
	ParentSpanID string  `json:"parentSpanId,omitempty"`
	Timestamp    float64 `json:"timestamp"`
	Service      string  `json:"service"`
	Method       string  `json:"method"`
}

var parentForm = regexp.MustCompile(`^00-([0-9a-f]{32})-([0-9a-f]{16})-[0-9a-f]{2}$`)

// importMeta turns Hemera's meta into Patchbay's, whose values are all strings.
func importMeta(meta object) map[string]string {
	values := make(map[string]string, len(meta))
	var notText []string
	for key, value := range meta {
		switch {
		case slices.Contains(reservedKeys, key):
		case len(value) > 0 && value[0] == '"':
			values[key] = text(value)
		default:
			values[key], notText = string(value), append(notText, key)
		}
	}
	if len(notText) > 0 {
		values[metaJSON] = string(encode(notText))
	}
	return values
}

// exportMeta undoes importMeta.
func exportMeta(values map[string]string) object {
	notText, _ := read[[]string]([]byte(values[metaJSON]))
	meta := object{}
	for key, value := range values {
		switch {
		case slices.Contains(reservedKeys, key):
		case slices.Contains(notText, key) && json.Valid([]byte(value)):
			meta[key] = json.RawMessage(value)
		default:
			meta[key] = encode(value)
		}
	}
	return meta
}

// readContext moves an envelope's meta, delegate and trace into a message.
func readContext(env *envelope, d *driver.Message) {
	meta, _ := read[object](env.Meta)
	depth, _ := read[int](meta[wireDepth])
	d.Depth, d.Meta, d.Header = uint8(min(max(depth, 0), driver.MaxDepth+1)), driver.NewMeta(importMeta(meta)), nats.Header{}
	if len(env.Delegate) > len("{}") {
		d.Header.Set(delegateHeader, string(env.Delegate))
	}

	ids, _ := read[object](env.Trace)
	traceID, spanID := text(ids["traceId"]), text(ids["spanId"])
	if traceID == "" {
		return
	}
	d.Meta = d.Meta.With(metaTrace, traceID).With(metaSpan, spanID)
	// The W3C context that Node has passed on holds the sampling decision, unless Node began a new trace.
	parent := text(meta[traceParent])
	if m := parentForm.FindStringSubmatch(parent); m == nil || m[1] != hexID(traceID, 16) {
		parent = "00-" + hexID(traceID, 16) + "-" + hexID(spanID, 8) + "-01"
	} else if state := text(meta[traceState]); state != "" {
		d.Header.Set(traceState, state)
	}
	d.Header.Set(traceParent, parent)
}

// hexID returns id if it is a W3C ID of that many bytes, and else one derived from it.
func hexID(id string, size int) string {
	if len(id) == 2*size && strings.Trim(id, "0123456789abcdef") == "" && strings.Trim(id, "0") != "" {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return hex.EncodeToString(sum[:size])
}

// writeContext returns the meta and the trace IDs of an outgoing call.
func writeContext(req *driver.Message) (object, trace) {
	values := req.Meta.All()
	meta := exportMeta(values)
	meta[wireDepth] = encode(max(req.Depth, 1))

	t := trace{TraceID: values[metaTrace], ParentSpanID: values[metaSpan]}
	parent := req.Header.Get(traceParent)
	if parent == "" && req.Unsampled {
		// Without it the next Go host would take the trace for Node's, and record it.
		parent = "00-" + hexID(rand.Text(), 16) + "-" + hexID(rand.Text(), 8) + "-00"
	}
	if m := parentForm.FindStringSubmatch(parent); m != nil {
		meta[traceParent] = encode(m[0])
		if state := req.Header.Get(traceState); state != "" {
			meta[traceState] = encode(state)
		}
		if t.TraceID == "" || hexID(t.TraceID, 16) != m[1] {
			t = trace{TraceID: m[1]}
		}
		if t.ParentSpanID == "" || hexID(t.ParentSpanID, 8) != m[2] {
			t.SpanID = m[2] // the span that telemetry made for this call
		}
	}
	if t.TraceID == "" {
		t.TraceID = hexID(rand.Text(), 16)
	}
	if t.SpanID == "" {
		t.SpanID = hexID(rand.Text(), 8)
	}
	return meta, t
}
