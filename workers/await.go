package workers

import "context"

// Await runs do on a goroutine, and returns its error or, if ctx ends first, the context's.
// It is for calls that take no context and may block, as all methods of a nats.Conn do while
// a write to its socket is stuck. When Await gives up, do keeps running.
func Await(ctx context.Context, do func() error) error {
	done := make(chan error, 1)
	go func() { done <- do() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
