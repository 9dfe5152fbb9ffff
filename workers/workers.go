// Package workers reuses goroutines, which spares short tasks the cost of growing a new stack.
package workers

import (
	"slices"
	"sync"
	"time"
)

// thinEvery is how often a pool ends some of its idle goroutines.
const thinEvery = 50 * time.Millisecond

// Task is work for a goroutine.
type Task interface{ Work() }

// Func makes a function a Task.
type Func func()

// Work calls f.
func (f Func) Work() { f() }

// Pool runs each task at once, on an idle goroutine if it has one. It sets no
// limit on their number. The zero value is ready for use.
type Pool struct {
	mu sync.Mutex
	// The last to rest is the first to work again, since the collector shrinks the stacks of those that wait long.
	idle     []chan Task
	thinning *time.Timer // set while some are idle
	closed   bool
}

// Go starts a task.
func (p *Pool) Go(task Task) {
	p.mu.Lock()
	n := len(p.idle)
	if n == 0 {
		p.mu.Unlock()
		go p.run(task)
		return
	}
	next := p.idle[n-1]
	p.idle = p.idle[:n-1]
	p.mu.Unlock()
	next <- task
}

func (p *Pool) run(task Task) {
	for next := make(chan Task, 1); task != nil; task = <-next {
		task.Work()
		p.mu.Lock()
		if p.closed {
			close(next)
		} else if p.idle = append(p.idle, next); p.thinning == nil {
			p.thinning = time.AfterFunc(thinEvery, p.thin)
		}
		p.mu.Unlock()
	}
}

func (p *Pool) thin() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.retire((len(p.idle) + 15) / 16); len(p.idle) > 0 {
		p.thinning.Reset(thinEvery)
	} else {
		p.thinning = nil
	}
}

// Close ends the idle goroutines now, and the others when their tasks return. Go still works afterwards.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.retire(len(p.idle))
}

func (p *Pool) retire(n int) {
	for _, next := range p.idle[:n] {
		close(next)
	}
	p.idle = slices.Delete(p.idle, 0, n)
}
