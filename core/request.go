package core

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/pattern"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/codec"
)

// Kind says what sort of call a Request is. Its String method gives the name. Plugins can define more kinds.
type Kind = driver.Kind

// The kinds of call that any handler may meet.
var (
	KindAct   Kind
	KindEvent = driver.Event
	// KindDurable is a stored message, as the streaming plugin publishes and delivers it.
	KindDurable = driver.NewKind("durable", driver.Watched|driver.NoRetry|driver.OneWay)
)

// Request is one call, on the calling or the serving side.
type Request struct {
	// Kind is what the caller says it is; it proves nothing unless InProcess is set.
	Kind Kind
	// InProcess is set, on the serving side, if this host made the call.
	InProcess bool
	// Unsampled stands in for the traceparent of a new trace that is not recorded,
	// at a fraction of a header's cost. It becomes that header on the topic
	// subject, and passes on to nested calls.
	Unsampled bool
	// Topic is the message's subject, never a wildcard.
	Topic string
	// Pattern is the canonical text of the route's pattern or, on the calling side, the act's.
	Pattern string
	// Body is the message: a JSON object, except in a raw durable delivery and under Mount.
	Body []byte
	// Header holds NATS headers for one hop, and may be nil. Only traceparent
	// and tracestate pass on to nested calls; use metadata for the rest.
	Header nats.Header
	// Reply is where a caller that used the topic subject waits, or "".
	Reply string
	// Route is the route that serves the call. It is nil on the calling side.
	Route *Route

	call     *call            // serving side
	opts     *options         // calling side
	act      *pattern.Pattern // calling side, unless the payload is the whole message
	deadline time.Duration    // on the clock of package clock
}

// Handler serves a call. Its result is sent as JSON, or as it is if it is Raw.
type Handler func(ctx context.Context, req *Request) (any, error)

// Middleware wraps every kind of call. On the calling side, next returns the reply as Raw.
type Middleware func(next Handler) Handler

// Raw is bytes that travel unencoded. As a payload it must be a JSON object. A
// *Raw takes a reply as it came, in the memory that it has, as json.RawMessage does.
type Raw []byte

// Decode reads the message into v, and calls its Validate() error method if it
// has one. Its errors are ErrInvalid.
func (r *Request) Decode(v any) error {
	if len(r.Body) > 0 {
		if err := decodeInto(r.Body, v); err != nil {
			return ErrInvalid.Withf("%w", err)
		}
	}
	checked, ok := v.(validator)
	if p := reflect.ValueOf(v); !ok && p.Kind() == reflect.Pointer && p.Elem().Kind() == reflect.Pointer && !p.Elem().IsNil() {
		checked, ok = reflect.TypeAssert[validator](p.Elem())
	}
	if ok {
		if err := checked.Validate(); err != nil {
			return ErrInvalid.Withf("%w", err)
		}
	}
	return nil
}

type validator interface{ Validate() error }

// Deadline returns when the call ends, whether its context or the default set that.
func (r *Request) Deadline() time.Time { return clock.Time(r.deadline) }

// SetHeader sets one of the request's headers.
func (r *Request) SetHeader(key, value string) {
	if r.Header == nil {
		r.Header = nats.Header{}
	}
	r.Header.Set(key, value)
}

// SetReplyHeader sets a NATS header on the reply to a request that is being served.
// Call it on the handler's goroutine, before it returns.
func (r *Request) SetReplyHeader(key, value string) {
	if c := r.call; c != nil {
		if c.replyHeader == nil {
			c.replyHeader = nats.Header{}
		}
		c.replyHeader.Set(key, value)
	}
}

// ReplyHeader returns what SetReplyHeader has set so far, or nil.
func (r *Request) ReplyHeader() nats.Header {
	if r.call == nil {
		return nil
	}
	return r.call.replyHeader
}

// RequestFrom returns the call that a handler's context belongs to, or nil.
func RequestFrom(ctx context.Context) *Request {
	if c := callFrom(ctx); c != nil {
		return &c.req
	}
	return nil
}

func encode(v any) ([]byte, error) {
	if raw, ok := v.(Raw); ok {
		return raw, nil
	}
	return codec.Marshal(v)
}

func decodeInto(data []byte, v any) error {
	if raw, ok := v.(*Raw); ok {
		*raw = append((*raw)[:0], data...)
		return nil
	}
	return codec.Unmarshal(data, v)
}

func chain(inner Handler, layers []Middleware) Handler {
	for _, wrap := range slices.Backward(layers) {
		inner = wrap(inner)
	}
	return inner
}
