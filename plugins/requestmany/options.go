package requestmany

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/requestmany/internal/stream"
)

// streamOption changes the calling side of a stream, which exists before its act does.
type streamOption struct {
	core.Option
	change func(*stream.Call)
}

// Idle replaces Config.Idle for one route or call: how long the handler may
// take over its next chunk. A call's wins, and replaces Config.Pause too.
func Idle(d time.Duration) core.Option {
	d = max(d, 0)
	return streamOption{core.Attach(stream.IdleTime(d)), func(c *stream.Call) { c.Idle = d }}
}

// Window replaces Config.Window for one call. A size outside that setting's range counts as the nearest within it.
func Window(size core.Size) core.CallOption {
	return streamOption{core.Attach(), func(c *stream.Call) { c.Window = min(max(int64(size), stream.MinWindow), stream.MaxWindow) }}
}

// Header stores in *into what a stream's handler gave to SetHeader, or nil. That
// happens on the reader's goroutine, before it gets the first chunk or the end.
func Header(into *nats.Header) core.CallOption {
	return streamOption{core.Attach(), func(c *stream.Call) { c.Header = into }}
}

// SetHeader sets a header that reaches the caller ahead of a stream's chunks; see Header.
// It does nothing after the first chunk, for a plain NATS client, or if ctx is not that of a stream's handler.
func SetHeader(ctx context.Context, key, value string) { stream.SetHeader(ctx, key, value) }

func newCall(pattern string, in any, opts []core.CallOption, act func(context.Context, []core.CallOption) (core.Raw, error)) stream.Call {
	c := stream.Call{Pattern: pattern, In: in, Options: opts, Act: act}
	for _, opt := range opts {
		if own, ok := opt.(streamOption); ok {
			own.change(&c)
		}
	}
	return c
}
