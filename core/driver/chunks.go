package driver

import "context"

type chunkKey struct{}

type chunkCheck struct {
	check func([]byte) error
	outer *chunkCheck
}

// WithChunkCheck lets serving middleware see the replies that a handler sends
// before it returns, each as JSON. An error from check fails the call in that
// chunk's place. Check may be called concurrently, and must not keep the chunk.
func WithChunkCheck(ctx context.Context, check func([]byte) error) context.Context {
	outer, _ := ctx.Value(chunkKey{}).(*chunkCheck)
	return context.WithValue(ctx, chunkKey{}, &chunkCheck{check, outer})
}

// CheckChunk is for a plugin that sends such replies. It runs the checks of the
// call that ctx belongs to, the innermost first, and returns the first error.
func CheckChunk(ctx context.Context, chunk []byte) error {
	for c, _ := ctx.Value(chunkKey{}).(*chunkCheck); c != nil; c = c.outer {
		if err := c.check(chunk); err != nil {
			return err
		}
	}
	return nil
}
