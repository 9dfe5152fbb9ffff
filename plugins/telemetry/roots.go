package telemetry

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// samplerOfEnvironment returns the sampler that OTEL_TRACES_SAMPLER applies to
// new traces, or nil if that takes them all. It also reports whether it may
// sample a trace that arrives unsampled.
//
// Asking it about a trace ID costs far less than starting a span that is then
// dropped. The SDK reads the same variables, and has the last word.
func samplerOfEnvironment() (roots sdktrace.Sampler, ignoresParent bool) {
	name, followsParent := strings.CutPrefix(strings.ToLower(strings.TrimSpace(os.Getenv("OTEL_TRACES_SAMPLER"))), "parentbased_")
	switch name {
	case "always_on":
		return nil, !followsParent
	case "always_off":
		return sdktrace.NeverSample(), false
	case "traceidratio":
		if ratio, err := strconv.ParseFloat(strings.TrimSpace(os.Getenv("OTEL_TRACES_SAMPLER_ARG")), 64); err == nil && ratio >= 0 {
			roots = sdktrace.TraceIDRatioBased(ratio)
		}
		return roots, !followsParent
	}
	return nil, false
}

// newRoot decides about a new trace ahead of the SDK. If it is sampled, the
// context is the one in which to start its first span.
func (o *observation) newRoot(ctx context.Context) (_ context.Context, sampled bool) {
	p := sdktrace.SamplingParameters{ParentContext: ctx, Name: o.operation.spanName, Kind: o.operation.spanKind}
	p.TraceID = newTraceID()
	result := o.sinks.roots.ShouldSample(p)
	switch {
	case result.Decision != sdktrace.Drop || result.Tracestate.Len() > 0:
		// The SDK takes the trace ID of a parent that has no span ID, and still makes a root.
		return trace.ContextWithSpanContext(ctx, trace.SpanContext{}.WithTraceID(p.TraceID)), true
	case o.anonymous:
		o.dropped = true
		return ctx, false
	}
	return trace.ContextWithSpanContext(ctx, unsampledIn(p.TraceID)), false
}

func newTraceID() (id trace.TraceID) {
	binary.BigEndian.PutUint64(id[:8], rand.Uint64()|1)
	binary.BigEndian.PutUint64(id[8:], rand.Uint64())
	return id
}

func unsampledIn(id trace.TraceID) trace.SpanContext {
	span := trace.SpanContextConfig{TraceID: id}
	binary.BigEndian.PutUint64(span.SpanID[:], rand.Uint64()|1)
	return trace.NewSpanContext(span)
}
