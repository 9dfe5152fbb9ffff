package requestmany

import "sync"

// queue hands items from a NATS callback, which must never block, to one loop.
// Its users bound what they put in.
type queue[T any] struct {
	changed signal

	mu     sync.Mutex
	items  []T
	closed bool
	err    error
}

func newQueue[T any]() *queue[T] { return &queue[T]{changed: make(signal, 1)} }

func (q *queue[T]) put(item T) {
	q.mu.Lock()
	if !q.closed {
		q.items = append(q.items, item)
	}
	q.mu.Unlock()
	q.changed.raise()
}

// close refuses further items. The first reason stands.
func (q *queue[T]) close(reason error) {
	q.mu.Lock()
	if !q.closed {
		q.closed, q.err = true, reason
	}
	q.mu.Unlock()
	q.changed.raise()
}

// take returns the oldest item. Only when there is none does it report that the queue is closed, and why.
func (q *queue[T]) take() (item T, ok, closed bool, reason error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.items) == 0 {
		return item, false, q.closed, q.err
	}
	item, q.items[0] = q.items[0], item
	q.items = q.items[1:]
	return item, true, false, nil
}

// signal wakes one goroutine, which then looks at what has changed.
type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
