package core

import (
	"maps"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/internal/directory"
)

// listeners are the routes of one host that listen for one pattern.
type listeners struct{ routes []*Route }

func (h *Host) publish(out *outgoing) *Error {
	everyone := h.link == nil || out.opts.local
	if everyone || h.hasPrivate.Load() {
		if err := h.publishHere(out, everyone); err != nil || everyone {
			return err
		}
	}
	f := out.frame
	if !out.actionRan {
		f.Kind = 0 // the lack of a reply subject says so
	}
	if err := h.link.PublishMsg(&nats.Msg{Subject: out.topic, Header: f.CallHeader(), Data: f.Body}); err != nil {
		return errNotSent(err)
	}
	return nil
}

// publishHere gives an event to the host's Local routes or, with everyone, to all of its own.
func (h *Host) publishHere(out *outgoing, everyone bool) *Error {
	if !out.nested && h.state.Load() >= draining {
		if everyone {
			return h.notRunning()
		}
		return nil
	}
	var t directory.Target[*Route]
	c, err := h.localCall(out)
	if err == nil {
		err = h.choose(&t, out)
	}
	if err != nil {
		return err
	}
	wanted := func(r *Route) bool { return r.opts.local && !out.opts.external || !r.opts.local && everyone }
	routes, hasTopic, err := h.listenersOf(nil, &c.req, wanted)
	if t.Own != nil && wanted(t.Own) {
		routes, out.actionRan = append(routes, t.Own), true
	}
	for _, r := range routes {
		if got := h.offerEvent(r, c.copy(), hasTopic || t.HasTopic); got.err != nil {
			err = got.err
		} else {
			out.delivered = true
		}
	}
	return err
}

// offerEvent tells a publisher in this host if a route has no room for its event.
func (h *Host) offerEvent(r *Route, c *call, hasTopic bool) outcome {
	switch r.admit(c, hasTopic, false) {
	case laneFull:
		return outcome{err: r.overloaded()}
	case laneClosed:
		return outcome{status: nobodyThere}
	default:
		return outcome{}
	}
}

func (c *call) copy() *call {
	twin := &call{req: c.req, host: c.host, meta: c.meta, only: c.only, size: c.size, depth: c.depth, class: c.class}
	twin.req.call, twin.req.Body, twin.req.Header = twin, slices.Clone(c.req.Body), maps.Clone(c.req.Header)
	return twin
}

func (h *Host) listenersOf(into []*Route, req *Request, wanted func(*Route) bool) ([]*Route, bool, *Error) {
	var room [4]*listeners
	h.mu.RLock()
	defer h.mu.RUnlock()
	sets, hasTopic, err := h.listening.All(room[:0], req.Topic, req.Body)
	if err != nil {
		return nil, false, refuse(ErrInvalid, "%w", err)
	}
	for _, set := range sets {
		for _, r := range set.routes {
			if wanted(r) {
				into = append(into, r)
			}
		}
	}
	return into, hasTopic, nil
}

// onEvent takes a message that a queue group of listeners received.
func (h *Host) onEvent(msg *nats.Msg) {
	if msg.Reply != "" || h.isPlumbing(msg) {
		return
	}
	c, err := h.readPlain(msg)
	if err == nil {
		err = h.notify(c, msg.Sub.Queue)
	}
	if err != nil {
		c.answer(nil, err)
	}
}

// notify gives an event to the listeners of one queue group. It waits for room,
// which leaves a burst in the connection's own buffer rather than dropping it.
func (h *Host) notify(c *call, queue string) *Error {
	var room [4]*Route
	routes, hasTopic, err := h.listenersOf(room[:0], &c.req, func(r *Route) bool { return r.queue == queue && !r.opts.local })
	c.class = fromListener
	for i, r := range routes {
		if i < len(routes)-1 {
			r.offer(c.copy(), hasTopic, true)
		} else {
			r.offer(c, hasTopic, true)
		}
	}
	return err
}
