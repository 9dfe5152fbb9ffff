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
func (s *sinks) newRoot(ctx context.Context) (_ context.Context, unsampled trace.SpanContext) {
	if s.roots == nil {
		return ctx, unsampled
	}
	traceID, spanID := ids{}.NewIDs(context.Background())
	if s.roots.ShouldSample(sdktrace.SamplingParameters{ParentContext: context.Background(), TraceID: traceID}).Decision == sdktrace.Drop {
		return ctx, trace.NewSpanContext(trace.SpanContextConfig{TraceID: traceID, SpanID: spanID})
	}
	return context.WithValue(ctx, ids{}, traceID), unsampled
}

// ids gives the SDK the trace ID that newRoot has chosen. It is also that ID's context key.
type ids struct{}

func (g ids) NewIDs(ctx context.Context) (trace.TraceID, trace.SpanID) {
	id, chosen := ctx.Value(g).(trace.TraceID)
	if !chosen {
		binary.BigEndian.PutUint64(id[:8], max(rand.Uint64(), 1))
		binary.BigEndian.PutUint64(id[8:], rand.Uint64())
	}
	return id, g.NewSpanID(ctx, id)
}

func (ids) NewSpanID(context.Context, trace.TraceID) (id trace.SpanID) {
	binary.BigEndian.PutUint64(id[:], max(rand.Uint64(), 1))
	return id
}
