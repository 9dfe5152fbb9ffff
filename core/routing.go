package core

import (
	"context"
	"errors"

	"github.com/patchbay-go/patchbay/internal/directory"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// maxTries bounds how many holders a call is offered to. It moves on only
// from one that provably never got it.
const maxTries = 32

// route takes a call to the most specific action: here, on another host's
// direct subject or, when the table cannot say, on the topic subject.
func (h *Host) route(ctx context.Context, out *outgoing) ([]byte, *Error) {
	var t directory.Target[*Route]
	rechecked := false
	for range maxTries {
		if err := h.choose(&t, out); err != nil {
			return nil, err
		}
		var got outcome
		switch {
		case out.group != nil && t.Pattern != nil && *out.group != t.Queue && (rechecked || !t.Reserved):
			// The winner's own group has a copy, if it has a member. Only that one may run.
			e := errDown(&t)
			e.NotRun = false
			return nil, e
		case t.Own != nil:
			got = h.callOwn(ctx, out, t.Own, t.HasTopic)
		case t.Reserved && t.Served && !rechecked:
			h.dir.Recheck(ctx, t.Service, out.topic)
			rechecked = true
			continue
		case t.Reserved && t.Served:
			return nil, errDown(&t)
		case t.Host != "" && (out.relayed || out.frame.Pinned || h.goesDirect(&t)):
			got = h.callHost(ctx, out, &t)
		case out.relayed:
			return nil, errNoPattern(out.topic)
		case h.link == nil || out.opts.local:
			return nil, h.errUnrouted(out.topic, &t)
		default:
			if got = h.callTopic(ctx, out, &t); got.status == nobodyThere {
				e := h.errUnrouted(out.topic, &t)
				e.NotRun = !got.unsure
				return nil, e
			}
		}
		if got.status != nobodyThere {
			out.replyHeader = got.header
			return got.result()
		}
		if out.frame.Pinned {
			return nil, refuse(ErrUnavailable, "instance %s is gone", t.Host)
		}
	}
	return nil, refuse(ErrUnavailable, "no holder of %s takes the call", t.Pattern)
}

func (h *Host) goesDirect(t *directory.Target[*Route]) bool {
	return t.Known && t.Direct && !h.cfg.TopicOnly && t.Queue == ActionQueue
}

// choose finds a call's target among the shared table and the host's Local routes.
func (h *Host) choose(t *directory.Target[*Route], out *outgoing) *Error {
	o := out.opts
	// A stopping host runs only what its accepted calls need.
	closed := !out.nested && h.state.Load() >= draining
	if o.instance != "" && o.instance != h.id {
		if !wire.IsName(o.instance) || h.link == nil {
			return refuse(ErrInvalid, "there is no instance %q", o.instance)
		}
		*t, out.frame.Pinned = directory.Target[*Route]{Host: o.instance}, true
		return nil
	}
	ownOnly := o.local || o.instance != ""
	var indexes []*pattern.Index[*Route]
	if !o.external && h.hasPrivate.Load() {
		indexes = append(indexes, &h.private)
	}
	if ownOnly {
		*t, indexes = directory.Target[*Route]{}, append(indexes, &h.exposed)
	} else if err := h.resolve(t, out.topic, out.frame.Body, closed); err != nil || len(indexes) == 0 {
		return err
	}
	m, err := h.matchOwn(&Request{Topic: out.topic, Body: out.frame.Body}, indexes...)
	switch {
	case err != nil:
		return err
	case m.Pattern == nil && o.instance != "":
		return errNoPattern(out.topic)
	case m.Pattern == nil || t.Pattern != nil && pattern.Compare(t.Pattern, m.Pattern) < 0:
	case closed:
		return h.notRunning()
	default:
		*t = directory.Target[*Route]{Pattern: m.Pattern, Own: m.Value, HasTopic: m.HasTopic}
	}
	return nil
}

func errDown(t *directory.Target[*Route]) *Error {
	return refuse(ErrUnavailable, "service %q, which holds %s, is down", t.Service, t.Pattern)
}

func (h *Host) errUnrouted(topic string, t *directory.Target[*Route]) *Error {
	h.mu.RLock()
	defer h.mu.RUnlock()
	switch {
	case t.Service != "":
		return errDown(t)
	case h.state.Load() < draining && (h.private.Covers(topic) || h.exposed.Covers(topic)):
		return errNoPattern(topic)
	}
	return refuse(ErrUnavailable, "nobody serves topic %q", topic)
}

func (h *Host) callOwn(ctx context.Context, out *outgoing, r *Route, hasTopic bool) outcome {
	c, err := h.localCall(out)
	if err != nil {
		return outcome{err: err}
	}
	if c.req.Kind == KindEvent {
		return h.offerEvent(r, c, hasTopic)
	}
	w := h.pending.open(out.topic, out.deadline, "")
	c.to = returnAddress{way: toWaiter, id: w.id}
	if !r.offer(c, hasTopic, false) {
		h.pending.resolve(w.id, outcome{status: nobodyThere})
	}
	got := h.pending.wait(ctx, w)
	if got.err == nil {
		w.recycle()
	} else if !errors.Is(got.err, context.DeadlineExceeded) { // the handler has that deadline itself
		c.end()
	}
	return got
}

func (h *Host) callHost(ctx context.Context, out *outgoing, t *directory.Target[*Route]) outcome {
	if out.relayed {
		out.frame.Aim = t.Pattern.String()
		if size, limit := out.frame.Size(), h.maxBody(); size > limit {
			return outcome{err: refuse(ErrTooLarge, "the request has %d bytes when relayed, and the limit is %d", size, limit)}
		}
	}
	got := h.callRemote(ctx, out, t.Host, false)
	switch {
	case got.status == nobodyThere:
		h.dir.Lost(t.Host, out.topic)
	case got.status == wire.Misdirected:
		h.dir.Refresh(ctx, t.Host, out.topic)
		got.status = nobodyThere
	case got.err == nil:
	case got.err.Name == NameDeadlineExceeded:
		h.dir.Suspect(t.Host, out.topic)
	case got.err.Name == ErrForbidden.Name && !t.Served && !out.relayed && !out.frame.Pinned:
		if h.dir.Shun(out.topic, got.err); got.err.NotRun {
			return outcome{status: nobodyThere}
		}
	}
	return got
}

func (h *Host) callTopic(ctx context.Context, out *outgoing, t *directory.Target[*Route]) outcome {
	got := h.callRemote(ctx, out, "", t.Host == "")
	// Only a topic that a host has answered on is worth following.
	if got.fromHost && !t.Known && !h.cfg.TopicOnly {
		h.dir.Watch(out.topic)
	}
	return got
}
