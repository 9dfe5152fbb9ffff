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

// newRoot decides about a new trace ahead of the SDK. It returns either the
// trace as unsampled, or a context in which to start its first span.
func (s *sinks) newRoot(ctx context.Context, o *operation) (_ context.Context, unsampled trace.SpanContext) {
	if s.roots == nil {
		return ctx, unsampled
	}
	ids := idsOf(randomIDs())
	result := s.roots.ShouldSample(sdktrace.SamplingParameters{ParentContext: ctx, TraceID: ids.TraceID, Name: o.spanName, Kind: o.spanKind})
	if result.Decision == sdktrace.Drop && result.Tracestate.Len() == 0 {
		return ctx, trace.NewSpanContext(ids)
	}
	// The SDK takes the trace ID of a parent that has no span ID, and still makes a root.
	return trace.ContextWithSpanContext(ctx, trace.SpanContext{}.WithTraceID(ids.TraceID)), unsampled
}

// randomIDs returns a trace ID and a span ID, neither of them zero.
func randomIDs() [3]uint64 { return [3]uint64{rand.Uint64() | 1, rand.Uint64(), rand.Uint64() | 1} }

func idsOf(random [3]uint64) (span trace.SpanContextConfig) {
	binary.BigEndian.PutUint64(span.TraceID[:8], random[0])
	binary.BigEndian.PutUint64(span.TraceID[8:], random[1])
	binary.BigEndian.PutUint64(span.SpanID[:], random[2])
	return span
}
