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
	start     time.Duration
	failure   string
}

func (t *Telemetry) observeCalling(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		o := observation{sinks: t.sinks.Load(), operation: t.seriesOfAct(req).operation(req.Kind)}
		header := req.Header
		ctx, given := outgoingParent(ctx, req)
		if !given || o.sinks.traces(headerValue(header, traceparent)) {
			var current trace.SpanContext
			if ctx, current = t.startSpan(ctx, &o, req); current.IsValid() {
				req.Header = withTrace(header, current)
			}
		}
		o.begin()
		defer func() {
			req.Header = header // outer middleware may send the request again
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
		}
		if o.sinks.traces(parent) {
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
	if !current.IsValid() {
		if ctx, current = s.newRoot(ctx); current.IsValid() {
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
	return ctx, span.SpanContext()
}

func (o *observation) begin() {
	o.failure = core.ErrInternal.Name // stays if the handler panics
	o.start = time.Since(epoch)
}

func (o *observation) end(ctx context.Context) {
	took := time.Since(epoch) - o.start
	c := o.operation.outcome(o.failure)
	c.count(took)
	if app := o.sinks.instruments[o.operation.side.role]; app != nil {
		app.messages.Add(ctx, 1, c.add...)
		app.duration.Record(ctx, took.Seconds(), c.record...)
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
