package telemetry

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

// The short cuts must read and write what OpenTelemetry's propagator does.
func FuzzTraceContext(f *testing.F) {
	for _, flags := range []string{"00", "01", "02", "03", "ff", ""} {
		f.Add("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-"+flags, "a=1")
	}
	f.Fuzz(func(t *testing.T, parent, state string) {
		ctx := propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{traceparent: parent, tracestate: state})
		want := trace.SpanContextFromContext(ctx)
		require.Equal(t, want, trace.SpanContextFromContext(&remoteParent{context.Background(), parent, state}))
		require.False(t, isUnsampled(parent) && want.IsSampled())
		if want.IsValid() {
			written := propagation.MapCarrier{}
			propagation.TraceContext{}.Inject(ctx, written)
			header := withTrace(nil, want)
			require.Equal(t, written[traceparent], header.Get(traceparent))
			require.Equal(t, written[tracestate], header.Get(tracestate))
		}
	})
}
