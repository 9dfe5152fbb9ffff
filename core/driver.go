package core

import (
	"context"
	"errors"
	"slices"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/natsconn"
)

// Driver returns the methods that only plugins need.
func (h *Host) Driver() driver.Host { return hostDriver{h} }

// hostDriver implements driver.Host, whose documentation describes its methods.
type hostDriver struct{ *Host }

func driverRoutes(routes []*Route) []driver.Route {
	list := make([]driver.Route, len(routes))
	for i, r := range routes {
		list[i] = r
	}
	return list
}

func (h hostDriver) SetTransport(topic string, t driver.Transport) error {
	if _, err := pattern.CheckTopic(topic); err != nil {
		return ErrInvalid.Withf("%w", err)
	}
	return h.plugins.change(func() error {
		switch {
		case t == nil:
			return ErrInvalid.Withf("the transport is nil")
		case slices.ContainsFunc(h.plugins.transports, func(other topicTransport) bool { return other.topic == topic }):
			return ErrInvalid.Withf("topic %q already has a transport", topic)
		}
		h.plugins.transports = append(h.plugins.transports, topicTransport{topic, t})
		return nil
	})
}

// transportOf returns a topic's transport, or nil, and whether that shares a routing table.
func (h *Host) transportOf(topic string) (_ driver.Transport, shared bool) {
	if t := h.plugins.transportOf(topic); t != nil {
		return t, false
	}
	if h.nats == nil {
		return nil, false
	}
	return h.nats, true
}

func (h hostDriver) Send(ctx context.Context, m driver.Message, via func(context.Context, driver.Message) driver.Reply) driver.Reply {
	req := Request{Kind: m.Kind, Topic: m.Topic, Pattern: m.Pattern, Body: m.Body, Header: m.Header, opts: &options{via: via, values: m.Values}}
	if m.Deadline != 0 {
		req.opts.timeout = m.Deadline - clock.Now()
	}
	reply := detach(h.act(ctx, &req))
	return driver.Reply{Body: reply.Body, Err: reply.Err}
}

func (h hostDriver) Guard(route driver.Route, name string) (driver.Guard, bool) {
	if r, ok := route.(*Route); ok && r != nil {
		for _, g := range r.guards().all {
			if g.Name == name {
				return g, true
			}
		}
	}
	return driver.Guard{}, false
}

func (h hostDriver) Unnamed() bool { return !h.named }

func (h hostDriver) Cancel(key uint64) { h.cancels.Cancel(key) }

func (h hostDriver) Dropped(route driver.Route, n int) {
	if r, ok := route.(*Route); ok && n > 0 {
		r.count(0, ErrOverloaded)
		r.calls.Add(int64(n - 1))
		r.failures.Add(int64(n - 1))
		r.dropped.Add(int64(n))
		h.log.warn("events dropped, since their listener is too slow", "pattern", r.pattern.String(), "events", n)
	}
}

func (h hostDriver) Conn() *natsconn.Conn {
	if h.nats == nil {
		return nil
	}
	return h.nats.Conn
}

func (h hostDriver) CanAnswer(subject string) bool {
	return h.nats != nil && h.nats.Gossip.CanAnswer(subject)
}

func (h hostDriver) Check() (err error) {
	for _, r := range h.Routes() {
		err = errors.Join(err, r.checkGuards())
	}
	return err
}
