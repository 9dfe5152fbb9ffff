package core

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/tap"
)

// taps costs a call one atomic load while nobody looks.
type taps struct {
	mu   sync.Mutex
	list atomic.Pointer[[]*driver.Tap]

	// remote answers "patchbay tap". It is in the list only while someone asks.
	remote tap.Server
}

func (h hostDriver) Tap(see driver.Tap) (remove func()) {
	h.taps.change(func(list []*driver.Tap) []*driver.Tap { return append(list, &see) })
	return func() {
		h.taps.change(func(list []*driver.Tap) []*driver.Tap {
			return slices.DeleteFunc(list, func(t *driver.Tap) bool { return t == &see })
		})
	}
}

func (t *taps) change(edit func([]*driver.Tap) []*driver.Tap) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if list := edit(slices.Clone(t.all())); len(list) > 0 {
		t.list.Store(&list)
	} else {
		t.list.Store(nil)
	}
}

func (t *taps) on() bool { return t.list.Load() != nil }

func (t *taps) all() []*driver.Tap {
	if list := t.list.Load(); list != nil {
		return *list
	}
	return nil
}

func (t *taps) show(c driver.Call) {
	for _, see := range t.all() {
		(*see)(c)
	}
}

// present lets others discover the host and tap it. One that may not be discovered does not try the rest.
func (h *Host) present(ctx context.Context) error {
	before := h.nats.Conn.LastError()
	if err := h.nats.Present(ctx); err != nil {
		return err
	}
	if denied := h.nats.Conn.DeniedSince(&before); denied == nil || !strings.HasPrefix(denied.Subject, "$SRV.") {
		h.taps.remote.Start(ctx, tap.Config{Self: h.self, Host: h.Driver(), Bodies: h.cfg.TapBodies, Log: h.log.Logger})
	}
	return nil
}

// tapped reports whether "patchbay tap" watches a message's topic.
func (h *Host) tapped(m *driver.Message) bool { return h.taps.on() && h.taps.remote.Covers(m.Topic) }

// beginSpan tells the taps of a message that the host is about to send.
func (h *Host) beginSpan(ctx context.Context, req *Request, m *driver.Message) *tap.Span {
	span := &tap.Span{}
	if span.MaxSize, span.Foreign = h.maxBody(), req.opts.via != nil; !span.Foreign && m.Kind != KindEvent {
		h.foresee(&span.Outgoing, m)
	}
	if parent := callFrom(ctx); parent != nil {
		span.Parent = tap.Parent{Mark: parent.mark, Route: parent.req.Route.pattern.String(), Kind: parent.req.Kind}
	}
	if req.act != nil {
		for _, f := range req.act.Fields {
			if f.Key == "cmd" {
				span.Cmd = f.Value.Text
			}
		}
	}
	h.taps.remote.Send(span, m)
	return span
}

// passOn routes a message that the host relays.
func (h *Host) passOn(ctx context.Context, m *driver.Message) (reply driver.Reply) {
	if h.tapped(m) {
		var span tap.Span
		span.MaxSize = h.maxBody()
		h.foresee(&span.Outgoing, m)
		h.taps.remote.Relay(&span, m)
		defer func() { span.End(reply.Err) }()
	}
	return h.route(ctx, m, origin{accepted: true, relayed: true}, "")
}

// foresee notes where the routing table will send a message.
func (h *Host) foresee(call *tap.Outgoing, m *driver.Message) {
	reach := m.Reach
	transport, shared := h.transportOf(m.Topic)
	if !shared {
		reach &^= driver.OtherHosts
	}
	t, _ := h.table.Lookup(m, reach) // the call itself meets the error
	if t.Row == nil {
		call.Foreign = transport != nil && !shared
		return
	}
	call.Route, call.Service, call.Local = t.Pattern.String(), t.ReservedFor, t.Own != nil && !t.Steered
	if t.Own != nil {
		call.Service = h.Name()
	} else if len(t.Replicas) > 0 {
		call.Service = t.Replicas[0].Service
	}
	for _, replica := range t.Replicas {
		if !call.Local && replica.Service != call.Service {
			call.Service = ""
		}
	}
}
