package telemetry

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

const (
	// maxKinds bounds the kinds of call under one label: callers choose them.
	maxKinds = 8
	// maxErrorNames bounds error.type for one operation: other processes choose the names.
	maxErrorNames = 16
	maxErrorName  = 64
)

// bounds are the conventions' buckets, and finer ones, since most calls take under 5 ms.
var bounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond,
	5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond, 75 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond, 750 * time.Millisecond, time.Second,
	2500 * time.Millisecond, 5 * time.Second, 7500 * time.Millisecond, 10 * time.Second,
}

// role is the calling or the serving side.
type role int

const (
	calling role = iota
	serving
)

// side holds the counts of one role. They are atomics rather than the SDK's
// instruments, which cost several times as much for each call.
type side struct {
	role role

	mu      sync.Mutex
	byLabel map[label]*series
	cells   []*cell
}

// series is one label's calls.
type series struct {
	side       *side
	label      label
	operations [maxKinds]atomic.Pointer[operation]
}

// operation is one kind of call under one label.
type operation struct {
	side       *side
	kind       core.Kind
	spanName   string
	spanKind   trace.SpanKind
	spanStart  []trace.SpanStartOption
	attributes []attribute.KeyValue
	succeeded  *cell

	mu     sync.Mutex
	failed map[string]*cell
}

// cell is one histogram.
type cell struct {
	attributes attribute.Set
	record     []metric.RecordOption

	buckets [len(bounds) + 1]atomic.Uint64
	// In microseconds, which last for centuries with a thousand calls running.
	sum atomic.Uint64
}

func (t *Telemetry) series(r role, l label) *series {
	s := &t.counts.sides[r]
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byLabel[l] == nil && len(s.byLabel) >= t.cfg.MaxPatterns {
		l = label{topic: other, pattern: other}
	}
	if s.byLabel[l] == nil {
		s.byLabel[l] = &series{side: s, label: l}
	}
	return s.byLabel[l]
}

func (s *side) newCell(attributes []attribute.KeyValue) *cell {
	c := &cell{attributes: attribute.NewSet(slices.Clone(attributes)...)}
	c.record = []metric.RecordOption{metric.WithAttributeSet(c.attributes)}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cells = append(s.cells, c)
	return c
}

func (s *side) allCells() []*cell {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clip(s.cells)
}

func (s *series) operation(kind core.Kind) *operation {
	for i := 0; ; i++ {
		if i == maxKinds-1 {
			kind = otherKind
		}
		slot := &s.operations[i]
		if slot.Load() == nil {
			// A loser's cell stays at zero, and so is never reported.
			slot.CompareAndSwap(nil, s.newOperation(kind))
		}
		if o := slot.Load(); o.kind == kind {
			return o
		}
	}
}

var otherKind = driver.NewKind(other, 0)

func (s *series) newOperation(kind core.Kind) *operation {
	oneWay := kind.Has(driver.OneWay)
	name, step, spanKind := kind.String(), semconv.MessagingOperationTypeSend, trace.SpanKindClient
	switch {
	case s.side.role == serving && oneWay:
		name, step, spanKind = "process", semconv.MessagingOperationTypeProcess, trace.SpanKindConsumer
	case s.side.role == serving:
		name, step, spanKind = "process", semconv.MessagingOperationTypeProcess, trace.SpanKindServer
	case oneWay:
		name, spanKind = "publish", trace.SpanKindProducer
	}
	attributes := slices.Clip(append(s.label.attributes(), step, semconv.MessagingOperationName(name), kindKey.String(kind.String())))
	return &operation{
		side: s.side, kind: kind, spanName: name + " " + s.label.title(), attributes: attributes, succeeded: s.side.newCell(attributes),
		spanKind: spanKind, spanStart: []trace.SpanStartOption{trace.WithSpanKind(spanKind)},
	}
}

// outcome returns the cell for an error's name, or for success if that is "".
func (o *operation) outcome(name string) *cell {
	if name == "" {
		return o.succeeded
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.failed[name] == nil && len(o.failed) >= maxErrorNames {
		name = other
	}
	if o.failed[name] == nil {
		if o.failed == nil {
			o.failed = map[string]*cell{}
		}
		o.failed[name] = o.side.newCell(append(o.attributes, semconv.ErrorTypeKey.String(name))) //nolint:gocritic // clipped, so it copies
	}
	return o.failed[name]
}

// errorType is an error's name, never its message, which may quote a payload.
func errorType(e *core.Error) string {
	if e.Name == "" || len(e.Name) > maxErrorName {
		return other
	}
	return strings.ToValidUTF8(e.Name, "?")
}

func (c *cell) calls() (n uint64) {
	for i := range c.buckets {
		n += c.buckets[i].Load()
	}
	return n
}

func (c *cell) count(took time.Duration) {
	i := 0
	for i < len(bounds) && took > bounds[i] {
		i++
	}
	c.sum.Add(uint64((took + time.Microsecond/2) / time.Microsecond))
	c.buckets[i].Add(1)
}
