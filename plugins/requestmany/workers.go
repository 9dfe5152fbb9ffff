package requestmany

import "time"

// linger is how long a worker waits for more work.
const linger = 100 * time.Millisecond

// workers reuses goroutines. Growing a new one's stack for each instance took half of a gather's time.
type workers chan func()

func (w workers) do(job func()) {
	select {
	case w <- job:
	default:
		go w.run(job)
	}
}

func (w workers) run(job func()) {
	idle := time.NewTimer(linger)
	for {
		job()
		idle.Reset(linger)
		select {
		case job = <-w:
		case <-idle.C:
			return
		}
	}
}
