package core

import (
	"context"

	"github.com/patchbay-go/patchbay/internal/pattern"
)

// Transport carries a topic in another protocol. The host then sends and
// subscribes to nothing for that topic, and keeps no directory of it.
type Transport struct {
	// Send delivers a call that none of the host's own actions fits, or any event.
	// Its context has the call's deadline and metadata.
	Send Handler
	// Serve starts to receive messages for a route, and hands them to Accept or
	// Notify. Its stop function returns once it has handed over the last.
	Serve func(context.Context, *Route) (stop func(context.Context) error, err error)
}

// SetTransport gives a literal topic to a Transport.
func (h *Host) SetTransport(topic string, t Transport) error {
	wild, err := pattern.CheckTopic(topic)
	switch {
	case err != nil:
		return ErrInvalid.Withf("%w", err)
	case wild || t.Send == nil || t.Serve == nil:
		return ErrInvalid.Withf("a transport needs Send, Serve and a topic without wildcards")
	}
	return h.beforeStart(func() error {
		if h.transports[topic] != nil {
			return ErrInvalid.Withf("topic %q already has a transport", topic)
		}
		h.transports[topic] = &t
		return nil
	})
}

func (h *Host) carry(ctx context.Context, t *Transport, req Request, out *outgoing) ([]byte, *Error) {
	if req.Kind == KindEvent {
		if err := h.publishHere(out, false); err != nil {
			return nil, err
		}
	} else if out.nested || h.state.Load() < draining {
		out.opts = out.opts.with([]CallOption{Local()})
		if body, err := h.route(ctx, out); err == nil || len(err.Hops) > 0 || err.Name != ErrNotFound.Name && err.Name != ErrUnavailable.Name {
			return body, err
		}
	}
	ctx, cancel := context.WithDeadline(ctx, req.Deadline())
	defer cancel()
	return encodeResult(t.Send(ctx, &req))
}

// Accept serves a request that a Transport received with the host's most
// specific action, within that route's limits. Deadline and metadata come from
// ctx. For an event it does not wait.
func (h *Host) Accept(ctx context.Context, req *Request) (Raw, error) {
	out, err := h.incoming(ctx, req)
	var body []byte
	if err == nil {
		body, err = h.route(ctx, out)
	}
	if err != nil {
		return nil, err
	}
	return body, nil
}

// Notify queues an event that a Transport received for the listeners whose
// RouteInfo.Queue is queue. It waits while they have no room.
func (h *Host) Notify(ctx context.Context, req *Request, queue string) error {
	event := *req
	event.Kind = KindEvent
	out, err := h.incoming(ctx, &event)
	var c *call
	if err == nil {
		c, err = h.localCall(out)
	}
	if err == nil {
		err = h.notify(c, queue)
	}
	if err != nil {
		return err
	}
	return nil
}

var incomingOptions = &options{local: true, external: true}

func (h *Host) incoming(ctx context.Context, req *Request) (*outgoing, *Error) {
	in, out := *req, &outgoing{}
	in.opts = incomingOptions
	ctx, cancel := h.begin(ctx, &in)
	defer cancel()
	err := h.newOutgoing(ctx, out, &in)
	out.nested, out.frame.Reply = true, req.Reply // it has been accepted, even if the host drains
	return out, err
}

// Match lays pattern over in and returns the host's own most specific action
// for it, with the request to pass to Route.Serve.
func (h *Host) Match(pattern string, in any) (*Route, *Request, error) {
	req := &Request{InProcess: true}
	if err := h.message(req, pattern, in); err != nil {
		return nil, nil, err
	}
	m, err := h.matchOwn(req, &h.private, &h.exposed)
	if err == nil && m.Value == nil {
		err = errNoPattern(req.Topic)
	}
	if err != nil {
		return nil, nil, err
	}
	return m.Value, req, nil
}
