package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/patchbaytest"
	"github.com/patchbay-go/patchbay/plugins/requestmany"
	"github.com/patchbay-go/patchbay/plugins/streaming"
	"github.com/patchbay-go/patchbay/plugins/telemetry"
)

const (
	someTrace = "0af7651916cd43dd8448eb211c80319c"
	someSpan  = "b7ad6b7169203331"
	sampled   = "00-" + someTrace + "-" + someSpan + "-01"
	unsampled = "00-" + someTrace + "-" + someSpan + "-00"
)

// callsInner serves pattern by calling topic:inner.
func callsInner(pattern string) patchbaytest.Setup {
	return func(h *core.Host) error {
		return route(pattern, func(ctx context.Context, _ *core.Request) (out any, err error) {
			err = h.Act(ctx, "topic:inner", nil, &out)
			return out, err
		})(h)
	}
}

func TestTraceFlowsThroughActsAndEvents(t *testing.T) {
	localAndRemote(t, func(t *testing.T, start func(both, service patchbaytest.Setup) *core.Host) {
		r := newRecorder()
		caller := start(r.plugin(), all(callsInner("topic:outer,cmd:go"), route("topic:inner", nothing), func(h *core.Host) error {
			_, err := h.On("topic:user.*", func(context.Context, *core.Request) error { return nil }, core.Queue("workers"))
			return err
		}))
		ctx, root := r.provider.Tracer("test").Start(t.Context(), "root")
		require.NoError(t, caller.Act(ctx, "topic:outer,cmd:go,id:7", nil, nil))
		require.NoError(t, caller.Publish(ctx, "topic:user.42", nil))
		root.End()

		r.requireChain(t, "root", "act outer cmd:go,id:*", "process outer cmd:go", "act inner", "process inner")
		r.requireChain(t, "root", "publish user.>", "process user.*")
		for name, kind := range map[string]trace.SpanKind{
			"act inner": trace.SpanKindClient, "process inner": trace.SpanKindServer,
			"publish user.>": trace.SpanKindProducer, "process user.*": trace.SpanKindConsumer,
		} {
			assert.Equal(t, kind, r.span(t, name).SpanKind(), name)
		}
		assert.Subset(t, r.span(t, "process user.*").Attributes(), []attribute.KeyValue{
			attribute.String("messaging.system", "nats"), attribute.String("messaging.operation.type", "process"),
			attribute.String("messaging.destination.name", "user.42"), attribute.String("messaging.destination.template", "user.*"),
			attribute.String("messaging.consumer.group.name", "workers"), attribute.String("patchbay.kind", "event"),
		})
	})
}

func TestTraceFlowsThroughGathersAndStreams(t *testing.T) {
	localAndRemote(t, func(t *testing.T, start func(both, service patchbaytest.Setup) *core.Host) {
		r, count := newRecorder(), requestmany.DefineStream[struct{}, int]("topic:count")
		caller := start(all(r.plugin(), func(h *core.Host) error {
			_, err := requestmany.New(h, requestmany.Config{})
			return err
		}), all(route("topic:status", nothing), route("topic:inner", nothing), func(h *core.Host) error {
			many, _ := requestmany.From(h)
			_, err := count.Add(many, func(ctx context.Context, _ struct{}, send func(int) error) error {
				return errors.Join(send(1), h.Act(ctx, "topic:inner", nil, nil), send(2))
			})
			return err
		}))
		many, _ := requestmany.From(caller)
		ctx, root := r.provider.Tracer("test").Start(t.Context(), "root")
		for _, err := range many.Gather(ctx, "topic:status", nil) {
			require.NoError(t, err)
		}
		for _, err := range count.Act(ctx, many, struct{}{}) {
			require.NoError(t, err)
		}
		root.End()
		r.requireChain(t, "root", "gather status", "process status")
		r.requireChain(t, "root", "stream count", "process count", "act inner", "process inner")
		assert.Equal(t, codes.Unset, r.span(t, "stream count").Status().Code)
	})
}

func TestTraceFlowsThroughDurableMessages(t *testing.T) {
	localAndRemote(t, func(t *testing.T, start func(both, service patchbaytest.Setup) *core.Host) {
		r, placed := newRecorder(), streaming.Define[core.Raw]("orders.placed")
		caller := start(all(r.plugin(), func(h *core.Host) error {
			_, err := streaming.New(h, streaming.Config{})
			return err
		}), all(route("topic:inner", nothing), route("topic:natss.news", nothing, core.Local()), func(h *core.Host) error {
			streams, _ := streaming.From(h)
			_, typedErr := placed.On(h, func(ctx context.Context, _ core.Raw) error { return h.Act(ctx, "topic:inner", nil, nil) })
			_, bridgedErr := streams.Subscribe(t.Context(), streaming.Subscription{Subject: "news"})
			return errors.Join(typedErr, bridgedErr)
		}))
		streams, _ := streaming.From(caller)
		ctx, root := r.provider.Tracer("test").Start(t.Context(), "root")
		_, typedErr := placed.Publish(ctx, caller, core.Raw("not JSON"))
		_, bridgedErr := streams.Publish(ctx, "news", "hello")
		require.NoError(t, errors.Join(typedErr, bridgedErr))
		root.End()
		r.requireChain(t, "root", "publish orders.>", "process orders.placed", "act inner", "process inner")
		r.requireChain(t, "root", "publish news", "process natss.news")
		assert.Subset(t, r.span(t, "process orders.placed").Attributes(), []attribute.KeyValue{
			attribute.String("messaging.destination.name", "orders.placed"), attribute.String("patchbay.kind", "durable"),
			attribute.String("messaging.consumer.group.name", "service"),
		})
	})
}

// seen is the trace context that a handler finds.
type seen struct {
	Trace, State string
	Sampled      bool
}

func tellTrace(ctx context.Context, _ *core.Request) (any, error) {
	span := trace.SpanContextFromContext(ctx)
	return seen{span.TraceID().String(), span.TraceState().String(), span.IsSampled()}, nil
}

func TestAPlainClientsTraceContinues(t *testing.T) {
	r, server := newRecorder(), patchbaytest.NewServer(t)
	server.Host(t, "outer", r.plugin(), callsInner("topic:outer"))
	server.Host(t, "inner", r.plugin(), route("topic:inner", tellTrace))
	ask := func(header nats.Header) string {
		reply, err := server.Connect(t).RequestMsg(&nats.Msg{Subject: "outer", Data: []byte("{}"), Header: header}, patience)
		require.NoError(t, err)
		return string(reply.Data)
	}
	const want = `{"Trace":"` + someTrace + `","State":"a=1,b=2","Sampled":%t}`

	assert.JSONEq(t, fmt.Sprintf(want, false), ask(nats.Header{"traceparent": {unsampled}, "tracestate": {"a=1", "b=2"}}))
	assert.Empty(t, r.Started(), "an unsampled trace gets no span")

	assert.JSONEq(t, fmt.Sprintf(want, true), ask(nats.Header{"Traceparent": {sampled}, "Tracestate": {"a=1,b=2"}}))
	assert.Equal(t, someSpan, r.span(t, "process outer").Parent().SpanID().String())

	assert.NotContains(t, ask(nats.Header{"traceparent": {"garbage"}}), "0000000000000000", "a new trace starts")
}

func TestTheCallersDecisionNotToSampleHolds(t *testing.T) {
	never, always, server := newRecorder(sdktrace.WithSampler(sdktrace.NeverSample())), newRecorder(), patchbaytest.NewServer(t)
	server.Host(t, "outer", callsInner("topic:outer")) // no plugin
	server.Host(t, "inner", always.plugin(), route("topic:inner", tellTrace))
	caller := server.Host(t, "caller", never.plugin())
	traces := map[string]bool{}
	for range 50 { // on the topic subject at first, then directly
		var got seen
		require.NoError(t, caller.Act(t.Context(), "topic:outer", nil, &got))
		require.False(t, got.Sampled)
		traces[got.Trace] = true
	}
	assert.Len(t, traces, 50)
	assert.Empty(t, always.Started())
}

func TestResampleAsksTheSampler(t *testing.T) {
	r := newRecorder(sdktrace.WithSampler(sdktrace.AlwaysSample()))
	h := patchbaytest.Host(t, plugin(telemetry.Config{TracerProvider: r.provider, Resample: true}), route("topic:a", nothing))
	require.NoError(t, h.Act(t.Context(), "topic:a", nil, nil, core.Header("traceparent", unsampled)))
	assert.Equal(t, someTrace, r.span(t, "process a").SpanContext().TraceID().String())
}

func TestTraceContextPassesWithoutATracer(t *testing.T) {
	h := patchbaytest.Host(t, plugin(telemetry.Config{}), callsInner("topic:outer"), route("topic:inner", tellTrace))
	ctx, root := newRecorder().provider.Tracer("test").Start(t.Context(), "root")
	var got seen
	require.NoError(t, h.Act(ctx, "topic:outer", nil, &got))
	assert.Equal(t, seen{Trace: root.SpanContext().TraceID().String(), Sampled: true}, got)
}

func TestAHandlersOwnSpanIsTheParent(t *testing.T) {
	r := newRecorder()
	var h *core.Host
	h = patchbaytest.Host(t, r.plugin(), route("topic:inner", nothing), route("topic:outer", func(ctx context.Context, _ *core.Request) (any, error) {
		ctx, span := r.provider.Tracer("test").Start(ctx, "work")
		defer span.End()
		return nil, h.Act(ctx, "topic:inner", nil, nil)
	}))
	require.NoError(t, h.Act(t.Context(), "topic:outer", nil, nil, core.Header("traceparent", sampled)))
	r.requireChain(t, "act outer", "process outer", "work", "act inner")
	assert.Equal(t, someSpan, r.span(t, "act outer").Parent().SpanID().String())
}

func TestRepeatedAttemptsAreSiblings(t *testing.T) {
	r := newRecorder()
	h := patchbaytest.Host(t, func(h *core.Host) error {
		return h.Hook(core.Hook{Stage: driver.StageObserve, Call: func(next core.Handler) core.Handler {
			return func(ctx context.Context, req *core.Request) (any, error) {
				_, _ = next(ctx, req)
				return next(ctx, req)
			}
		}})
	}, r.plugin())
	ctx, root := r.provider.Tracer("test").Start(t.Context(), "root")
	require.Error(t, h.Act(ctx, "topic:a", nil, nil))
	require.Len(t, r.Ended(), 2)
	for _, span := range r.Ended() {
		assert.Equal(t, root.SpanContext().SpanID(), span.Parent().SpanID())
	}
}

func TestFailuresAreNamedButNotQuoted(t *testing.T) {
	r := newRecorder()
	h := patchbaytest.Host(t, r.plugin(),
		route("topic:fail", func(_ context.Context, req *core.Request) (any, error) { return nil, fmt.Errorf("bad %s", req.Body) }),
		route("topic:panic", func(context.Context, *core.Request) (any, error) { panic("boom") }))
	require.Error(t, h.Act(t.Context(), "topic:fail,card:hunter2", map[string]string{"pin": "hunter2"}, nil))
	require.ErrorIs(t, h.Act(t.Context(), "topic:panic", nil, nil), core.ErrInternal)
	for name, failure := range map[string]string{"act fail card:*": "HandlerError", "process fail": "HandlerError", "process panic": "Internal"} {
		span := r.span(t, name)
		assert.Equal(t, sdktrace.Status{Code: codes.Error, Description: failure}, span.Status())
		assert.Contains(t, span.Attributes(), attribute.String("error.type", failure))
		for _, a := range span.Attributes() {
			assert.NotContains(t, a.Value.AsString(), "hunter2")
		}
		assert.Empty(t, span.Events())
	}
	_, page := get(t, h, "/metrics")
	assert.NotContains(t, page, "hunter2")
}
