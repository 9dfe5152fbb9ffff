package idempotency

import (
	"context"
	"errors"
	"sync"
	"time"
)

// run is one call's hold on a key. One goroutine at a time uses it.
type run struct {
	*Keys
	*action
	key, id, message string
	revision         uint64
	unsure           bool // a write had no answer, so the key may have a later revision of this run's
}

// write replaces the key's record. It returns errConflict if another run has it.
func (r *run) write(ctx context.Context, next record) error {
	next.Run, next.Message = r.id, r.message
	lifetime := r.Keep
	switch next.State {
	case running:
		next.Lease, lifetime = r.cfg.Lease, max(lifetime, 2*r.cfg.Lease)
	case free:
		lifetime = time.Second
	}
	for {
		revision, err := r.store.put(ctx, r.key, r.revision, next, lifetime)
		if err == nil {
			r.revision = revision
			return nil
		}
		if !errors.Is(err, errConflict) || !r.unsure {
			r.unsure = r.unsure || !errors.Is(err, errConflict)
			return err
		}
		now, err := r.store.get(ctx, r.key)
		if err != nil {
			return err
		}
		if now.revision != 0 && now.Run != r.id {
			return errConflict
		}
		r.revision = now.revision
	}
}

// renew shows that the run is alive, until stop is called.
func (r *run) renew() (stop func()) {
	ctx, cancel := context.WithCancel(r.life)
	var renewing sync.WaitGroup
	renewing.Add(1)
	timer := time.AfterFunc(r.cfg.Lease/4, func() { // most calls end before it
		defer renewing.Done()
		for !errors.Is(r.write(ctx, record{State: running}), errConflict) && pause(ctx, r.cfg.Lease/4) {
		}
	})
	return func() {
		if cancel(); !timer.Stop() {
			renewing.Wait()
		}
	}
}

// finish stores the outcome. If the store is away, the caller gets its reply meanwhile.
func (r *run) finish(outcome record) {
	if err := r.write(r.life, outcome); err != nil {
		r.finishLater(outcome)
	}
}

// finishLater keeps trying to store the outcome, for as long as a call can run on.
func (r *run) finishLater(outcome record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.life.Err() != nil {
		return
	}
	select {
	case r.lateRoom <- struct{}{}:
	default:
		return // to its retries, the call was interrupted
	}
	r.late.Go(func() {
		defer func() { <-r.lateRoom }()
		ctx, cancel := context.WithTimeout(r.life, r.cfg.Timeout)
		defer cancel()
		err := r.write(ctx, outcome)
		for passes(err) && pause(ctx, retryPause) {
			err = r.write(ctx, outcome)
		}
		if err != nil && outcome.State != free {
			r.host.Logger().Error("the result of a call with an idempotency key is not stored", "pattern", r.Pattern, "error", err)
			_ = r.write(ctx, record{State: interrupted}) // else the lease says so
		}
	})
}
