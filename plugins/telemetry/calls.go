package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/patchbay-go/patchbay/core"
)

var epoch = time.Now()

// observation is one call being timed.
type observation struct {
	sinks     *sinks
	operation *operation
	span      trace.Span // nil unless it records
	dropped   bool       // it began a trace that is not sampled
	start     time.Duration
	failure   string
}

func (t *Telemetry) observeCalling(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		o := observation{sinks: t.sinks.Load(), operation: t.seriesOfAct(req).operation(req.Kind)}
		header, unsampled := req.Header, req.Unsampled
		ctx, given := outgoingParent(ctx, req)
		if !given || o.sinks.traces(headerValue(header, traceparent)) {
			var current trace.SpanContext
			switch ctx, current = t.startSpan(ctx, &o, req); {
			case o.dropped && req.Kind != core.KindDurable:
				req.Unsampled = true // nobody has seen the trace's ID, so the other side can make it up
			case current.IsValid():
				req.Header, req.Unsampled = withTrace(header, current), false
			}
		}
		o.begin()
		defer func() {
			req.Header, req.Unsampled = header, unsampled // outer middleware may send the request again
			o.end(ctx)
		}()
		result, err := next(ctx, req)
		if o.failure = ""; err != nil {
			o.failure = errorType(core.AsError(err))
		}
		return result, err
	}
}

func (t *Telemetry) observeServing(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		o := observation{sinks: t.sinks.Load(), operation: t.seriesOfRoute(req.Route).operation(req.Kind)}
		parent := headerValue(req.Header, traceparent)
		if parent != "" {
			ctx = &remoteParent{ctx, parent, stateOf(req.Header)}
		} else if req.Unsampled {
			ctx = &unsampledParent{ctx, randomIDs()}
		}
		if o.sinks.traces(parent) && (parent != "" || !req.Unsampled || o.sinks.resample) {
			var current trace.SpanContext
			if ctx, current = t.startSpan(ctx, &o, req); o.span == nil {
				ctx = trace.ContextWithSpanContext(ctx, current) // nested calls follow the decision
			}
		}
		o.begin()
		defer o.end(ctx)
		result, err := next(ctx, req)
		if o.failure = ""; err != nil {
			o.failure = errorType(req.Route.Failure(err))
		}
		return result, err
	}
}

// startSpan starts a span if one is due, and returns the trace context to pass on.
func (t *Telemetry) startSpan(ctx context.Context, o *observation, req *core.Request) (context.Context, trace.SpanContext) {
	s, current := o.sinks, trace.SpanContextFromContext(ctx)
	if s.tracer == nil || current.IsValid() && !current.IsSampled() && !s.resample {
		return ctx, current
	}
	root := !current.IsValid()
	if root {
		if ctx, current = s.newRoot(ctx, o.operation); current.IsValid() {
			o.dropped = true
			return ctx, current
		}
	}
	// Attributes come after the start, which would copy them even for a span that is dropped.
	ctx, span := s.tracer.Start(ctx, o.operation.spanName, o.operation.spanStart...)
	if span.IsRecording() {
		o.span = span
		span.SetAttributes(o.operation.attributes...)
		span.SetAttributes(
			semconv.MessagingDestinationName(subjectOf(req)), semconv.MessagingMessageBodySize(len(req.Body)), semconv.MessagingClientID(t.host.ID()),
		)
	}
	current = span.SpanContext()
	o.dropped = root && o.span == nil && current.IsValid() && current.TraceState().Len() == 0
	return ctx, current
}

func (o *observation) begin() {
	o.failure = core.ErrInternal.Name // stays if the handler panics
	o.start = time.Since(epoch)
}

func (o *observation) end(ctx context.Context) {
	took := time.Since(epoch) - o.start
	c := o.operation.outcome(o.failure)
	c.count(took)
	if duration := o.sinks.durations[o.operation.side.role]; duration != nil {
		duration.Record(ctx, took.Seconds(), c.record...)
	}
	if o.span == nil {
		return
	}
	if o.failure != "" {
		o.span.SetAttributes(semconv.ErrorTypeKey.String(o.failure))
		o.span.SetStatus(codes.Error, o.failure)
	}
	o.span.End()
}
