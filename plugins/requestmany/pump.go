package requestmany

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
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
	*receiver
	idle  time.Duration // the call's own
	timed bool          // its context has a deadline

	replied time.Duration // when the act returned, or 0
	summary summary
	failure error

	credit            int64 // the last that was given
	checked, viaTopic bool  // whether credit may go on the sender's subject is known, and it may not
}

func (p *pump) run(ctx context.Context, c call) {
	_, p.timed = ctx.Deadline()
	var reply core.Raw
	done := make(chan error, 1)
	go func() {
		c.learn(ctx)
		var err error
		reply, err = c.act(ctx, slices.Concat([]core.CallOption{core.Timeout(Forever)}, c.opts,
			[]core.CallOption{core.Attach(KindStream), core.Header(headerStream, p.header())}))
		done <- err
	}()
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
			p.credit = p.taken.Load()
			p.tell(state, decimal(p.credit))
		}
	}
	p.cancel(verdict)
	if p.replied == 0 {
		p.failure = <-done // until then it may read the caller's input
	}
	p.chunks.close(verdict)
	// The act's own cancellation needs a permission that the caller may lack.
	if state := p.snapshot(); !state.ended && !errors.Is(verdict, errWhole) {
		p.tell(state, stopWord)
	}
}

// learn reads the topic's directory, so that the act goes straight to its
// holder. A host that relayed it would be needed, and kept from stopping, to the end.
func (c call) learn(ctx context.Context) {
	m := c.many
	m.mu.RLock()
	denied := m.unlisted[c.pattern]
	m.mu.RUnlock()
	if denied || m.conn == nil || !m.conn.IsConnected() || m.host.Config().TopicOnly || m.holds(c.pattern, c.in) {
		return
	}
	if _, err := m.host.Instances(ctx, c.pattern, c.in); errors.Is(err, core.ErrForbidden) {
		m.mu.Lock()
		defer m.mu.Unlock()
		if len(m.unlisted) == maxUnlisted {
			clear(m.unlisted)
		}
		m.unlisted[c.pattern] = true
	}
}

func (p *pump) take(reply core.Raw, err error) {
	p.replied, p.failure = now(), err
	if err != nil {
		return
	}
	if codec.Unmarshal(reply, &p.summary) != nil || p.summary.Sender == "" {
		wrongKind := driver.Refuse(core.ErrInvalid, "the action replied once, so it must be called with Act")
		wrongKind.NotRun, p.failure = false, wrongKind
	}
}

// judge returns errWhole or a failure once the stream is over.
func (p *pump) judge(ctx context.Context, state progress) error {
	at, opened := now(), state.sender != ""
	silent := at-max(state.heard, p.replied) > p.silence()
	remote := opened && !state.local
	summed := opened && p.failure == nil && p.summary.Sender == state.sender
	switch {
	case summed && state.count == p.summary.Chunks:
		return errWhole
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
		return errMissingChunk(state.count + 1)
	case state.gone != 0 && !state.ended && at-state.gone >= goneGrace:
		return errLost("the stream's sender has gone after %d chunks", state.count)
	case remote && !state.ended && p.many.conn.IsClosed():
		return errClosed
	case remote && !state.ended && silent:
		return errLost("the stream's sender has been silent for %s, after %d chunks", p.silence(), state.count)
	case state.ended && silent && at-state.heard > p.many.cfg.Idle: // middleware may run on after the handler
		return errLost("the stream ended after %d chunks, but its result never came", state.count)
	case p.replied != 0 || state.ended:
		return nil
	}
	return p.stuck(state, at-time.Duration(p.moved.Load()))
}

// stuck ends a stream that has made no progress for too long. A deadline takes the place of the default limits.
func (p *pump) stuck(state progress, still time.Duration) error {
	idle, pause := p.many.cfg.Idle, p.many.cfg.Pause
	if p.timed || state.timed {
		idle, pause = Forever, Forever
	}
	idle, pause = cmp.Or(p.idle, state.idle, idle), cmp.Or(p.idle, pause)
	switch full := state.received-p.credit >= p.window; {
	case full && still > pause:
		return errTimeUp(fmt.Sprintf("the caller read nothing for %s", pause))
	case !full && still > idle:
		return errIdle(idle)
	}
	return nil
}

// tell sends the sender a word. Each beat repeats the credit, so a loss does no harm.
func (p *pump) tell(state progress, word string) {
	conn, data := p.many.conn, []byte(word)
	if s := p.many.sender(state.sender); s != nil {
		s.onCredit(data)
	}
	if state.sender == "" || state.local || !conn.IsConnected() {
		return
	}
	if !p.viaTopic {
		before := conn.LastError()
		_ = conn.PublishRequest(state.sender, p.inbox, data)
		if p.checked || !state.tapped || conn.FlushTimeout(p.silence()) != nil {
			return
		}
		// A connection keeps only its last error, so another's leaves the question open.
		after := conn.LastError()
		if p.checked, p.viaTopic = errors.Is(after, before), denies(after, state.sender); p.checked && !p.viaTopic {
			return
		}
	}
	topic, _ := topicOf(state.sender)
	_ = conn.PublishRequest(topic, state.sender, data)
}
