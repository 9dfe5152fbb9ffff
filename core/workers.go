package core

import (
	"slices"
	"sync"
)

// workers keeps idle goroutines. The last to rest is the first to work again,
// since the collector shrinks the stacks of those that wait long.
type workers struct {
	mu     sync.Mutex
	idle   []chan *lane
	closed bool
}

func (w *workers) start(l *lane) {
	w.mu.Lock()
	n := len(w.idle)
	if n == 0 {
		w.mu.Unlock()
		go w.run(l)
		return
	}
	next := w.idle[n-1]
	w.idle = w.idle[:n-1]
	w.mu.Unlock()
	next <- l
}

func (w *workers) run(l *lane) {
	for next := make(chan *lane, 1); l != nil; l = <-next {
		l.work()
		w.mu.Lock()
		if w.closed {
			close(next)
		} else {
			w.idle = append(w.idle, next)
		}
		w.mu.Unlock()
	}
}

// thin ends a few of the workers that have been idle longest.
func (w *workers) thin() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.retire((len(w.idle) + 15) / 16)
}

func (w *workers) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	w.retire(len(w.idle))
}

func (w *workers) retire(n int) {
	for _, next := range w.idle[:n] {
		close(next)
	}
	w.idle = slices.Delete(w.idle, 0, n)
}
