// Package upload sends an action a file of any size, which its handler reads as an io.Reader.
//
// The caller's reader is read only as fast as the handler reads, so neither side holds more than
// about a megabyte. An upload is one act, and passes through the middleware of both sides.
// There is no plugin to enable. The gateway turns raw and multipart HTTP requests into uploads.
package upload

import (
	"context"
	"io"
	"slices"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// Note is the key of the note that marks a route which takes uploads.
const Note = "patchbay.upload"

// Kind is the kind of an upload's call. It is never repeated, since its file can be read only once.
var Kind = driver.NewKind("upload", driver.LongLived|driver.Watched|driver.NoRetry)

// ErrIncomplete is what a handler reads in place of io.EOF if the file did not arrive in full.
var ErrIncomplete = core.NewError(502, "UploadIncomplete", "the upload is incomplete")

// File is an upload's content. Only Reader is required.
type File struct {
	io.Reader
	// Name and ContentType are whatever the caller says. Do not use Name as a path.
	Name, ContentType string
	// Size is the number of bytes, or 0 if the caller does not know it. A file of another size fails.
	Size int64
}

// Action is an action that takes a file beside its message. The service and its callers share it.
type Action[In, Out any] struct{ action *core.Action[In, Out] }

// callOptions lift the host's default deadline, which a large file would outlast.
var callOptions = []core.Option{core.Timeout(forever), core.Attach(Kind)}

// Define returns a typed upload. A bad pattern is reported by Add and Act.
func Define[In, Out any](pattern string, opts ...core.Option) *Action[In, Out] {
	return &Action[In, Out]{core.Define[In, Out](pattern, slices.Concat(callOptions, opts)...)}
}

// Pattern returns the pattern as it was given.
func (a *Action[In, Out]) Pattern() string { return a.action.Pattern() }

// Add serves the action. Only a whole file ends in io.EOF. The handler need not read
// to the end, and cannot read after it has returned. A host with no NATS connection
// needs its first upload action before Start.
func (a *Action[In, Out]) Add(h *core.Host, handle func(ctx context.Context, in In, file File) (Out, error), opts ...core.RouteOption) (*core.Route, error) {
	if handle == nil {
		return nil, core.ErrInvalid.Withf("the handler is nil")
	}
	// It fails if the host has one, or has started. In the latter case its own calls go through NATS.
	_ = core.Decorate(h, new(localSenders))
	if _, ok := core.Decoration[*localSenders](h); !ok && h.Conn() == nil {
		return nil, core.ErrInvalid.Withf("a host with no NATS connection needs its first upload action before Start")
	}
	opts = append(slices.Clip(opts), core.Attach(driver.Note{Key: Note, Value: "bytes"}), core.Use(receiving(h)))
	return a.action.Add(h, func(ctx context.Context, in In) (out Out, _ error) {
		file, ok := ctx.Value(fileKey{}).(File)
		if !ok {
			return out, core.ErrInternal.Withf("middleware must pass on a context derived from the one that it got")
		}
		return handle(ctx, in, file)
	}, opts...)
}

// Act sends the file to the most specific action that fits in. It reads nothing
// until the handler does. If the call ends early, one Read may still be under way when Act returns.
//
// Unless ctx has a deadline, the call fails once the handler has neither read nor
// answered for six times the host's timeout, which is a minute by default.
func (a *Action[In, Out]) Act(ctx context.Context, h *core.Host, in In, file File, opts ...core.CallOption) (out Out, _ error) {
	err := send(ctx, h, file, func(ctx context.Context, offer core.CallOption) (err error) {
		out, err = a.action.Act(ctx, h, in, append(slices.Clip(opts), offer)...)
		return err
	})
	return out, err
}

// Act is the untyped form of [Action.Act]. It decodes the result into out, as core.Host.Act does.
func Act(ctx context.Context, h *core.Host, pattern string, in any, file File, out any, opts ...core.CallOption) error {
	return send(ctx, h, file, func(ctx context.Context, offer core.CallOption) error {
		all := []core.CallOption{offer}
		for _, opt := range callOptions {
			all = append(all, opt)
		}
		return h.Act(ctx, pattern, in, out, append(all, opts...)...)
	})
}
