package hemera

import (
	"context"
	"errors"
	"slices"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
)

type nextKey struct{}

// Next is Hemera's reply.next: it sends one of several replies from the handler
// of an action on a listed topic. After it, a nil result sends nothing more,
// and any other result or an error is the last reply. A caller that asked for
// one reply gets the first.
func Next(ctx context.Context, result any) error {
	next, _ := ctx.Value(nextKey{}).(func([]byte) error)
	if next == nil {
		return errors.New("hemera: Next needs the context of an action on a listed topic")
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	data, ok := result.(core.Raw)
	if !ok {
		var err error
		if data, err = codec.Marshal(result); err != nil {
			return core.ErrInternal.Withf("the result cannot be encoded: %w", err)
		}
	}
	return next(data)
}

// allowReplies gives a handler what Next needs.
func allowReplies(handle core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		x, remote := core.Delivered[*exchange](req)
		if !remote {
			return firstReply(ctx, req, handle)
		}
		result, err := handle(context.WithValue(ctx, nextKey{}, x.next), req)
		x.mu.Lock()
		defer x.mu.Unlock()
		x.original = err
		return result, err
	}
}

func (x *exchange) next(data []byte) error {
	if err := x.send(data, nil); err != nil {
		return err
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.streamed = true
	return nil
}

// firstReply serves an event, or a call from this process, which has room for one reply.
func firstReply(ctx context.Context, req *core.Request, handle core.Handler) (any, error) {
	first := make(chan core.Raw, 1)
	result, err := handle(context.WithValue(ctx, nextKey{}, func(data []byte) error {
		select {
		case first <- slices.Clone(data):
		default: // dropped, as a remote caller would
		}
		return nil
	}), req)
	if len(first) > 0 && req.Kind != core.KindEvent {
		return <-first, nil
	}
	return result, err
}
