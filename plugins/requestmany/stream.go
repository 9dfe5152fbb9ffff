package requestmany

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"reflect"
	"slices"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/requestmany/internal/stream"
)

// A streaming route has the note NoteStream, whose value is its format.
// Its RouteInfo.Out is the type of one chunk.
const (
	NoteStream  = "patchbay.stream"
	FormatJSON  = stream.FormatJSON
	FormatBytes = stream.FormatBytes
)

// The kinds of the plugin's calls.
var (
	// KindStream is an act whose replies are streamed.
	KindStream = stream.Kind
	// KindGather is an act that is one instance's part of a gather.
	KindGather = driver.NewKind("gather", driver.NoRetry)
)

// Forever is an Idle time for a live feed, which may be quiet for any time.
const Forever = stream.Forever

// definition is what the two typed kinds of stream share.
type definition[In any] struct {
	action *core.Action[In, core.Raw]
}

// Pattern returns the pattern as it was given.
func (d definition[In]) Pattern() string { return d.action.Pattern() }

func (d definition[In]) add(m *Many, format string, chunk reflect.Type, opts []core.RouteOption, handle func(context.Context, In, *stream.Sender) error) (*core.Route, error) {
	opts = append(m.routeOptions(format, opts), core.Attach(driver.Types{In: reflect.TypeFor[In](), Out: chunk}))
	return d.action.Add(m.host, func(ctx context.Context, in In) (core.Raw, error) {
		return m.streams.Serve(ctx, format, func(ctx context.Context, s *stream.Sender) error { return handle(ctx, in, s) })
	}, opts...)
}

func (d definition[In]) call(m *Many, in In, opts []core.CallOption) stream.Call {
	return newCall(d.Pattern(), in, opts, func(ctx context.Context, opts []core.CallOption) (core.Raw, error) {
		return d.action.Act(ctx, m.host, in, opts...)
	})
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
	return s.add(m, FormatJSON, reflect.TypeFor[Out](), opts, func(ctx context.Context, in In, to *stream.Sender) error {
		return handle(ctx, in, func(value Out) error { return to.SendValue(value) })
	})
}

// Act yields the values of the most specific stream that fits in. An error is
// the last item, and leaving the loop cancels the handler.
func (s *Stream[In, Out]) Act(ctx context.Context, m *Many, in In, opts ...core.CallOption) iter.Seq2[Out, error] {
	return chunks(ctx, m, s.call(m, in, opts), func(c stream.Chunk) (value Out, err error) {
		if err := codec.Unmarshal(asJSON(c), &value); err != nil {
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
	return b.add(m, FormatBytes, reflect.TypeFor[[]byte](), opts, func(ctx context.Context, in In, to *stream.Sender) error {
		return handle(ctx, in, to)
	})
}

// Act yields the chunks, which the caller may keep, as [Stream.Act] yields values.
func (b *Bytes[In]) Act(ctx context.Context, m *Many, in In, opts ...core.CallOption) iter.Seq2[[]byte, error] {
	return chunks(ctx, m, b.call(m, in, opts), asBytes)
}

// Reader returns the stream as a reader, as [Many.Reader] does.
func (b *Bytes[In]) Reader(ctx context.Context, m *Many, in In, opts ...core.CallOption) io.ReadCloser {
	return m.streams.Reader(ctx, b.call(m, in, opts))
}

// AddStream is the untyped form of [Stream.Add].
func (m *Many) AddStream(pattern string, handle func(ctx context.Context, req *core.Request, send func(any) error) error, opts ...core.RouteOption) (*core.Route, error) {
	if handle == nil {
		return nil, errNoHandler
	}
	return m.host.Add(pattern, func(ctx context.Context, req *core.Request) (any, error) {
		return m.streams.Serve(ctx, FormatJSON, func(ctx context.Context, s *stream.Sender) error { return handle(ctx, req, s.SendValue) })
	}, m.routeOptions(FormatJSON, opts)...)
}

// Stream is the untyped form of [Stream.Act]. Each chunk is one line of JSON;
// that of a stream of bytes is a string in base64.
func (m *Many) Stream(ctx context.Context, pattern string, in any, opts ...core.CallOption) iter.Seq2[json.RawMessage, error] {
	return chunks(ctx, m, m.call(pattern, in, opts), func(c stream.Chunk) (json.RawMessage, error) { return asJSON(c), nil })
}

// Bytes is the untyped form of [Bytes.Act]. It yields any stream's chunks as they were sent.
func (m *Many) Bytes(ctx context.Context, pattern string, in any, opts ...core.CallOption) iter.Seq2[[]byte, error] {
	return chunks(ctx, m, m.call(pattern, in, opts), asBytes)
}

// Reader returns a stream's bytes, or its values as lines of JSON. The first
// Read starts the call, only a whole stream ends in io.EOF, and Close cancels the handler.
func (m *Many) Reader(ctx context.Context, pattern string, in any, opts ...core.CallOption) io.ReadCloser {
	return m.streams.Reader(ctx, m.call(pattern, in, opts))
}

func (m *Many) routeOptions(format string, opts []core.RouteOption) []core.RouteOption {
	return append(slices.Concat(opts, m.streams.RouteOptions()), core.Attach(driver.Note{Key: NoteStream, Value: format}))
}

func (m *Many) call(pattern string, in any, opts []core.CallOption) stream.Call {
	return newCall(pattern, in, opts, func(ctx context.Context, opts []core.CallOption) (reply core.Raw, err error) {
		err = m.host.Act(ctx, pattern, in, &reply, opts...)
		return reply, err
	})
}

func asJSON(c stream.Chunk) []byte {
	if c.IsJSON {
		return c.Data
	}
	text, _ := codec.Marshal(c.Data) // bytes always encode
	return text
}

func asBytes(c stream.Chunk) ([]byte, error) { return c.Data, nil }

func chunks[T any](ctx context.Context, m *Many, c stream.Call, decode func(stream.Chunk) (T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		r := m.streams.Open(ctx, c)
		defer r.Close()
		for {
			var value T
			next, err := r.Next(ctx)
			if err == nil {
				value, err = decode(next)
			}
			if errors.Is(err, stream.ErrWhole) || !yield(value, err) || err != nil {
				return
			}
		}
	}
}
