package telemetry

import (
	"context"
	"encoding/hex"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/patchbay-go/patchbay/core"
)

const (
	traceparent = "traceparent"
	tracestate  = "tracestate"
	// parentLength is that of version 00: "00-", 32 digits, "-", 16 digits, "-" and 2 digits of flags.
	parentLength = 55
)

// headerValues ignores case. NATS does not, and clients that borrow HTTP's
// header type send "Traceparent".
func headerValues(header nats.Header, name string) []string {
	if values, ok := header[name]; ok || len(header) == 0 {
		return values
	}
	for key, values := range header {
		if strings.EqualFold(key, name) {
			return values
		}
	}
	return nil
}

func headerValue(header nats.Header, name string) string {
	if values := headerValues(header, name); len(values) > 0 {
		return values[0]
	}
	return ""
}

func stateOf(header nats.Header) string {
	if len(header) < 2 {
		return ""
	}
	return strings.Join(headerValues(header, tracestate), ",")
}

// isUnsampled reads only the flags of a traceparent.
func isUnsampled(parent string) bool {
	return len(parent) == parentLength && (strings.HasSuffix(parent, "-00") || strings.HasSuffix(parent, "-02"))
}

// remoteParent is a context whose span is the one that a header names. It parses
// on demand, since few handlers of an unsampled call ask.
type remoteParent struct {
	context.Context
	parent, state string
}

func (c *remoteParent) Value(key any) any {
	if key != spanKey {
		return c.Context.Value(key)
	}
	carrier := propagation.MapCarrier{traceparent: c.parent, tracestate: c.state}
	return propagation.TraceContext{}.Extract(c.Context, carrier).Value(key)
}

// unsampledParent is a context in the trace that Request.Unsampled stands for.
// It makes up the IDs for the first who asks.
type unsampledParent struct {
	context.Context
	span atomic.Pointer[trace.Span]
}

func (c *unsampledParent) Value(key any) any {
	if key != spanKey {
		return c.Context.Value(key)
	}
	if c.span.Load() == nil {
		c.span.CompareAndSwap(nil, new(trace.SpanFromContext(trace.ContextWithRemoteSpanContext(c.Context, unsampledIn(newTraceID())))))
	}
	return *c.span.Load()
}

// spanKey is the key under which package trace looks for a context's span.
var spanKey = func() any {
	probe := &keyProbe{Context: context.Background()}
	trace.SpanFromContext(probe)
	return probe.key
}()

type keyProbe struct {
	context.Context
	key any
}

func (p *keyProbe) Value(key any) any {
	p.key = key
	return nil
}

// outgoingParent returns a context that holds the parent of a call's span. A
// traceparent that the caller set on the request wins over the context's span,
// and is reported as given. One that the host passed on from the call being served does not.
func outgoingParent(ctx context.Context, req *core.Request) (_ context.Context, given bool) {
	parent := headerValue(req.Header, traceparent)
	if parent == "" {
		return ctx, false
	}
	if served := core.RequestFrom(ctx); served != nil && served.Header.Get(traceparent) == parent && trace.SpanContextFromContext(ctx).IsValid() {
		return ctx, false
	}
	return &remoteParent{ctx, parent, stateOf(req.Header)}, true
}

// withTrace returns a copy of header that names span as the parent. The
// original may belong to an earlier attempt that is still being sent.
func withTrace(header nats.Header, span trace.SpanContext) nats.Header {
	// The propagator would allocate three times for the same text.
	var text [parentLength]byte
	traceID, spanID := span.TraceID(), span.SpanID()
	parent := hex.AppendEncode(append(text[:0], "00-"...), traceID[:])
	parent = hex.AppendEncode(append(parent, '-'), spanID[:])
	parent = append(parent, '-', '0', '0'+byte(span.TraceFlags()&(trace.FlagsSampled|trace.FlagsRandom)))

	with := nats.Header{traceparent: {string(parent)}}
	if state := span.TraceState(); state.Len() > 0 {
		with.Set(tracestate, state.String())
	}
	for key, values := range header {
		if !strings.EqualFold(key, traceparent) && !strings.EqualFold(key, tracestate) {
			with[key] = values
		}
	}
	return with
}
