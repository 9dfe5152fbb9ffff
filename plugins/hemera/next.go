package hemera

import (
	"context"
	"fmt"
	"slices"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

type replierKey struct{}

// replier is what a handler can do for its caller before it returns.
type replier struct {
	next func([]byte) error
	meta *replyMeta
}

func replierOf(ctx context.Context, user string) (replier, error) {
	r, ok := ctx.Value(replierKey{}).(replier)
	if !ok {
		return r, fmt.Errorf("hemera: %s needs the context of an action on a listed topic", user)
	}
	return r, nil
}

// Next is Hemera's reply.next: it sends one of several replies from the handler
// of an action on a listed topic. After it, a nil result sends nothing more,
// and any other result or an error is the last reply. A caller that asked for
// one reply gets the first.
func Next(ctx context.Context, result any) error {
	r, err := replierOf(ctx, "Next")
	if err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	data, ok := result.(core.Raw)
	if !ok {
		if data, err = codec.Marshal(result); err != nil { // its text may quote the value
			return core.ErrInternal.Withf("a result of type %T cannot be encoded", result)
		}
	}
	if err := driver.CheckChunk(ctx, data); err != nil {
		return err
	}
	return r.next(data)
}

// allowReplies gives a handler what Next and SetReplyMeta need.
func (b *Bridge) allowReplies(handle core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		x, remote := ctx.Value(exchangeKey{}).(*exchange)
		if !remote {
			return firstReply(ctx, req, handle, b.metaForCaller(ctx, req))
		}
		result, err := handle(context.WithValue(ctx, replierKey{}, replier{x.next, &x.meta}), req)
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
func firstReply(ctx context.Context, req *core.Request, handle core.Handler, meta *replyMeta) (any, error) {
	type early struct{ result, meta []byte }
	first := make(chan early, 1)
	next := func(data []byte) error {
		select {
		case first <- early{slices.Clone(data), meta.encoded()}:
		default: // dropped, as a remote caller would
		}
		return nil
	}
	result, err := handle(context.WithValue(ctx, replierKey{}, replier{next, meta}), req)
	// A failure must still be logged for an event, and retried for a stored message.
	if len(first) == 0 || req.Kind == core.KindEvent || req.Kind == core.KindDurable {
		return result, err
	}
	reply := <-first
	meta.reset(reply.meta)
	return core.Raw(reply.result), nil
}
