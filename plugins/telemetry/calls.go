package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

var epoch = time.Now()

// observation is one call being timed.
type observation struct {
	sinks     *sinks
	operation *operation
	span      trace.Span // nil unless it records
	anonymous bool       // a new trace that is not sampled needs no ID
	dropped   bool       // it began such a trace
	start     time.Duration
	failure   string
}

func (t *Telemetry) observeCalling(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		o := observation{sinks: t.sinks.Load(), operation: t.seriesOfAct(req).operation(req.Kind)}
		header, unsampled := req.Header, req.Unsampled
		ctx, given := outgoingParent(ctx, req)
		if !given || o.sinks.traces(headerValue(header, traceparent)) {
			// A sampler that ignores parents must see the same trace ID on both sides.
			o.anonymous = req.Kind != core.KindDurable && !o.sinks.resample
			if ctx = t.startSpan(ctx, &o, req); o.dropped {
				req.Unsampled = true // nobody has seen the trace's ID, so the other side can make it up
			} else if current := trace.SpanContextFromContext(ctx); current.IsValid() {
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
			ctx = &unsampledParent{Context: ctx}
		}
		if o.sinks.traces(parent) && (parent != "" || !req.Unsampled || o.sinks.resample) {
			ctx = t.startSpan(ctx, &o, req)
		}
		o.begin()
		defer o.end(ctx)
		result, err := next(ctx, req)
		if o.failure = ""; err != nil {
			o.failure = errorType(driver.Failure(err, core.Hop{}))
		}
		return result, err
	}
}

// startSpan starts a span if one is due. The context has the trace to pass on, unless that is dropped.
func (t *Telemetry) startSpan(ctx context.Context, o *observation, req *core.Request) context.Context {
	s := o.sinks
	if s.tracer == nil {
		return ctx
	}
	parent := trace.SpanContextFromContext(ctx)
	root := !parent.IsValid()
	if !root && !parent.IsSampled() && !s.resample {
		return ctx
	}
	if root && s.roots != nil {
		var sampled bool
		if ctx, sampled = o.newRoot(ctx); !sampled {
			return ctx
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
	if root && o.anonymous && o.span == nil {
		current := span.SpanContext()
		o.dropped = current.IsValid() && current.TraceState().Len() == 0
	}
	return ctx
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
