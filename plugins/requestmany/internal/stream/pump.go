package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/natsconn"
)

const (
	// goneGrace is how far the server's "no responders" may overtake a stream's end.
	goneGrace = 200 * time.Millisecond
	// maxUnlisted bounds the memory of denied directories.
	maxUnlisted = 1024
)

// pump makes a stream's act, gives credit and decides when the stream is over,
// so that none of it depends on the caller's loop.
type pump struct {
	teller
	idle  time.Duration // the call's own
	timed bool          // its context has a deadline

	replied time.Duration // when the act returned, or 0
	summary summary
	failure error
}

func (p *pump) run(ctx context.Context, c Call, grant int64) {
	_, p.timed = ctx.Deadline()
	var reply core.Raw
	done, over := make(chan error, 1), make(chan bool, 1)
	go func() {
		p.endpoint.learn(ctx, c.Pattern, c.In)
		var err error
		reply, err = c.Act(ctx, slices.Concat([]core.CallOption{core.Timeout(Forever)}, c.Options,
			[]core.CallOption{core.Attach(Kind), core.Header(headerStream, p.header()), core.Header(headerGrant, decimal(grant))}))
		done <- err
	}()
	p.endpoint.telling.Go(func() { p.teller.run(over) })
	ticker := time.NewTicker(p.beat)
	defer ticker.Stop()
	var verdict error
	var recheck <-chan time.Time
	for verdict == nil {
		beat := false
		select {
		case err := <-done:
			p.take(reply, err)
		case <-ticker.C:
			beat = true
		case <-p.changed:
		case <-recheck:
		case <-ctx.Done():
		}
		state := p.snapshot()
		if verdict = p.judge(ctx, state); state.gone != 0 {
			recheck = time.After(goneGrace)
		}
		if verdict == nil && !state.ended && (beat || state.gone == 0) {
			p.credit.Store(p.taken.Load())
			p.due.raise()
		}
	}
	p.cancel(verdict)
	if p.replied == 0 {
		p.failure = <-done // until then it may read the caller's input
	}
	p.share.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.finish(verdict)
	// The act's own cancellation needs a permission that the caller may lack.
	over <- !p.ended && !errors.Is(verdict, ErrWhole)
}

// learn reads the topic's directory, so that the act goes straight to its
// holder. A host that relayed it would be needed, and kept from stopping, to the end.
func (e *Endpoint) learn(ctx context.Context, pattern string, in any) {
	e.mu.RLock()
	denied := e.unlisted[pattern]
	e.mu.RUnlock()
	if denied || e.conn == nil || e.host.Config().TopicOnly {
		return
	}
	if _, err := e.host.Driver().Match(pattern, in); err == nil || natsconn.Within(ctx, e.connected) != nil {
		return
	}
	if _, err := e.host.Instances(ctx, pattern, in); errors.Is(err, core.ErrForbidden) {
		e.mu.Lock()
		defer e.mu.Unlock()
		if len(e.unlisted) == maxUnlisted {
			clear(e.unlisted)
		}
		e.unlisted[pattern] = true
	}
}

func (e *Endpoint) connected() error {
	if !e.conn.IsConnected() {
		return nats.ErrDisconnected
	}
	return nil
}

func (p *pump) take(reply core.Raw, err error) {
	p.replied, p.failure = driver.Now(), err
	if err != nil {
		return
	}
	if codec.Unmarshal(reply, &p.summary) != nil || p.summary.Sender == "" {
		wrongKind := driver.Refuse(core.ErrInvalid, "the action replied once, so it must be called with Act")
		wrongKind.NotRun, p.failure = false, wrongKind
	}
}

// judge returns ErrWhole or a failure once the stream is over.
func (p *pump) judge(ctx context.Context, state progress) error {
	at, opened := driver.Now(), state.sender != ""
	silent := at-max(state.heard, p.replied) > p.silence()
	remote := opened && !state.local
	summed := opened && p.failure == nil && p.summary.Sender == state.sender
	switch {
	// The reply can overtake the headers of a stream that has no chunk, but its end cannot.
	case summed && state.count == p.summary.Chunks && (state.count > 0 || state.ended):
		return ErrWhole
	case ctx.Err() != nil:
		if own, ok := errors.AsType[*core.Error](context.Cause(ctx)); ok {
			return own
		}
		return core.AsError(ctx.Err())
	case p.failure != nil:
		chunksDue := errors.Is(p.failure, errAfterEnd) || opened && len(core.AsError(p.failure).Hops) > 0
		if chunksDue && !state.ended && !silent {
			return nil
		}
		return p.failure
	case summed && state.ended, p.replied != 0 && silent:
		return MissingChunk(state.count + 1)
	case state.gone != 0 && !state.ended && at-state.gone >= goneGrace:
		return Lost("the stream's sender has gone after %d chunks", state.count)
	case remote && !state.ended && p.closed.Load():
		return ErrClosed
	case remote && !state.ended && silent:
		return Lost("the stream's sender has been silent for %s, after %d chunks", p.silence(), state.count)
	case state.ended && silent && at-state.heard > p.endpoint.cfg.Idle: // middleware may run on after the handler
		return Lost("the stream ended after %d chunks, but its result never came", state.count)
	case p.replied != 0 || state.ended:
		return nil
	}
	if p.share.waits() { // the delay is not the handler's
		p.touch()
	}
	return p.stuck(state, at-time.Duration(p.moved.Load()))
}

// stuck ends a stream that has made no progress for too long. A deadline takes the place of the default limits.
func (p *pump) stuck(state progress, still time.Duration) error {
	idle, pause := p.endpoint.cfg.Idle, p.endpoint.cfg.Pause
	if p.timed || state.timed {
		idle, pause = Forever, Forever
	}
	idle, pause = cmp.Or(p.idle, state.idle, idle), cmp.Or(p.idle, pause)
	switch full := state.received-p.credit.Load() >= p.window; {
	case full && still > pause:
		return errTimeUp(fmt.Sprintf("the caller read nothing for %s", pause))
	case !full && still > idle:
		return errIdle(idle)
	}
	return nil
}
