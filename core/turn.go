package core

import (
	"context"
	"fmt"
)

// turn is a lock that a caller can stop waiting for.
type turn chan struct{}

func (t turn) Lock()   { t <- struct{}{} }
func (t turn) Unlock() { <-t }

// lockWithin takes a free lock even if ctx has ended.
func (t turn) lockWithin(ctx context.Context, holder string) error {
	select {
	case t <- struct{}{}:
		return nil
	default:
	}
	select {
	case t <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%s is still under way: %w", holder, ctx.Err())
	}
}

// interruptible returns a context for a start or a change of routes. A Stop that runs out of time ends it.
func (h *Host) interruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	forget := context.AfterFunc(h.life.changes, cancel)
	return ctx, func() { forget(); cancel() }
}
