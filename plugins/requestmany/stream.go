package requestmany

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"reflect"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// A streaming route has the note NoteStream, whose value is its format.
// Its RouteInfo.Out is the type of one chunk.
const (
	NoteStream  = "patchbay.stream"
	FormatJSON  = "json"
	FormatBytes = "bytes"
)

// The kinds of the plugin's calls.
var (
	// KindStream is an act whose replies are streamed.
	KindStream = driver.NewKind("stream", driver.LongLived)
	// KindGather is an act that is one instance's part of a gather.
	KindGather = driver.NewKind("gather", driver.NoRetry)
)

// Forever is an Idle time for a live feed, which may be quiet for any time.
const Forever = 100 * 365 * 24 * time.Hour

type idleTime time.Duration

// idleOption can be read from a list of options, as well as from a route.
type idleOption struct {
	core.Option
	idle time.Duration
}

// Idle replaces Config.Idle for one route or call: how long the handler may
// take over its next chunk. A call's wins, and replaces Config.Pause too.
func Idle(d time.Duration) core.Option {
	d = max(d, 0)
	return idleOption{core.Attach(idleTime(d)), d}
}

func idleIn[O any](opts []O) time.Duration {
	for _, opt := range slices.Backward(opts) {
		if o, ok := any(opt).(idleOption); ok {
			return o.idle
		}
	}
	return 0
}

// definition is what the two typed kinds of stream share.
type definition[In any] struct {
	action *core.Action[In, core.Raw]
}

// Pattern returns the pattern as it was given.
func (d definition[In]) Pattern() string { return d.action.Pattern() }

func (d definition[In]) add(m *Many, format string, chunk reflect.Type, opts []core.RouteOption, handle func(context.Context, In, *sender) error) (*core.Route, error) {
	opts = append(m.routeOptions(format, opts), core.Attach(driver.Types{In: reflect.TypeFor[In](), Out: chunk}))
	return d.action.Add(m.host, func(ctx context.Context, in In) (core.Raw, error) {
		return m.serve(ctx, format, func(ctx context.Context, s *sender) error { return handle(ctx, in, s) })
	}, opts...)
}

func (d definition[In]) call(m *Many, in In, opts []core.CallOption) call {
	return call{m, d.Pattern(), in, opts, func(ctx context.Context, opts []core.CallOption) (core.Raw, error) {
		return d.action.Act(ctx, m.host, in, opts...)
	}}
}

var errNoHandler = core.ErrInvalid.Withf("the handler is nil")

// Stream is an action that replies with a series of values. The service and its callers share it.
type Stream[In, Out any] struct{ definition[In] }

// DefineStream returns a typed stream. A bad pattern is reported by Add and Act.
func DefineStream[In, Out any](pattern string, opts ...core.Option) *Stream[In, Out] {
	return &Stream[In, Out]{definition[In]{core.Define[In, core.Raw](pattern, opts...)}}
}

// Add serves the stream. Send waits while the caller is a window behind, and is
// safe for concurrent use. Once it has failed, so has the stream.
func (s *Stream[In, Out]) Add(m *Many, handle func(ctx context.Context, in In, send func(Out) error) error, opts ...core.RouteOption) (*core.Route, error) {
	if handle == nil {
		return nil, errNoHandler
	}
	return s.add(m, FormatJSON, reflect.TypeFor[Out](), opts, func(ctx context.Context, in In, to *sender) error {
		return handle(ctx, in, func(value Out) error { return to.sendValue(value) })
	})
}

// Act yields the values of the most specific stream that fits in. An error is
// the last item, and leaving the loop cancels the handler.
func (s *Stream[In, Out]) Act(ctx context.Context, m *Many, in In, opts ...core.CallOption) iter.Seq2[Out, error] {
	return chunks(ctx, s.call(m, in, opts), func(c chunk) (value Out, err error) {
		if err := codec.Unmarshal(c.asJSON(), &value); err != nil {
			return value, core.ErrInternal.Withf("a chunk does not fit the result: %w", err)
		}
		return value, nil
	})
}

// Bytes is an action that replies with any amount of raw bytes.
type Bytes[In any] struct{ definition[In] }

// DefineBytes returns a stream of bytes. A bad pattern is reported by Add, Act and Read.
func DefineBytes[In any](pattern string, opts ...core.Option) *Bytes[In] {
	return &Bytes[In]{definition[In]{core.Define[In, core.Raw](pattern, opts...)}}
}

// Add serves the stream. Each Write is a chunk, or several if it exceeds
// max_payload, and waits while the caller is a window behind.
func (b *Bytes[In]) Add(m *Many, handle func(ctx context.Context, in In, w io.Writer) error, opts ...core.RouteOption) (*core.Route, error) {
	if handle == nil {
		return nil, errNoHandler
	}
	return b.add(m, FormatBytes, reflect.TypeFor[[]byte](), opts, func(ctx context.Context, in In, to *sender) error {
		return handle(ctx, in, to)
	})
}

// Act yields the chunks, which the caller may keep, as [Stream.Act] yields values.
func (b *Bytes[In]) Act(ctx context.Context, m *Many, in In, opts ...core.CallOption) iter.Seq2[[]byte, error] {
	return chunks(ctx, b.call(m, in, opts), asBytes)
}

// Reader returns the stream as a reader, as [Many.Reader] does.
func (b *Bytes[In]) Reader(ctx context.Context, m *Many, in In, opts ...core.CallOption) io.ReadCloser {
	return &reader{ctx: ctx, call: b.call(m, in, opts)}
}

// AddStream is the untyped form of [Stream.Add].
func (m *Many) AddStream(pattern string, handle func(ctx context.Context, req *core.Request, send func(any) error) error, opts ...core.RouteOption) (*core.Route, error) {
	if handle == nil {
		return nil, errNoHandler
	}
	return m.host.Add(pattern, func(ctx context.Context, req *core.Request) (any, error) {
		return m.serve(ctx, FormatJSON, func(ctx context.Context, s *sender) error { return handle(ctx, req, s.sendValue) })
	}, m.routeOptions(FormatJSON, opts)...)
}

// Stream is the untyped form of [Stream.Act]. Each chunk is one line of JSON;
// that of a stream of bytes is a string in base64.
func (m *Many) Stream(ctx context.Context, pattern string, in any, opts ...core.CallOption) iter.Seq2[json.RawMessage, error] {
	return chunks(ctx, m.call(pattern, in, opts), func(c chunk) (json.RawMessage, error) { return c.asJSON(), nil })
}

// Bytes is the untyped form of [Bytes.Act]. It yields any stream's chunks as they were sent.
func (m *Many) Bytes(ctx context.Context, pattern string, in any, opts ...core.CallOption) iter.Seq2[[]byte, error] {
	return chunks(ctx, m.call(pattern, in, opts), asBytes)
}

// Reader returns a stream's bytes, or its values as lines of JSON. The first
// Read starts the call, only a whole stream ends in io.EOF, and Close cancels the handler.
func (m *Many) Reader(ctx context.Context, pattern string, in any, opts ...core.CallOption) io.ReadCloser {
	return &reader{ctx: ctx, call: m.call(pattern, in, opts)}
}

// call is a stream that has yet to be opened.
type call struct {
	many    *Many
	pattern string
	in      any
	opts    []core.CallOption
	act     func(context.Context, []core.CallOption) (core.Raw, error)
}

func (m *Many) call(pattern string, in any, opts []core.CallOption) call {
	return call{m, pattern, in, opts, func(ctx context.Context, opts []core.CallOption) (reply core.Raw, err error) {
		err = m.host.Act(ctx, pattern, in, &reply, opts...)
		return reply, err
	}}
}

type chunk struct {
	data   []byte
	isJSON bool
}

func (c chunk) asJSON() []byte {
	if c.isJSON {
		return c.data
	}
	text, _ := codec.Marshal(c.data) // bytes always encode
	return text
}

func asBytes(c chunk) ([]byte, error) { return c.data, nil }

func chunks[T any](ctx context.Context, c call, decode func(chunk) (T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		r := c.open(ctx)
		defer r.cancel(nil)
		for {
			var value T
			next, err := r.next(ctx)
			if err == nil {
				value, err = decode(next)
			}
			if errors.Is(err, errWhole) || !yield(value, err) || err != nil {
				return
			}
		}
	}
}
