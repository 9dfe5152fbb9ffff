package core

import (
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/table"
)

func (h hostDriver) Receive(m driver.Message, to driver.Address) (mine bool) {
	if m.Reach == 0 {
		m.Reach = driver.Actions | driver.Listeners
	}
	if h.tapped(&m) {
		h.taps.remote.Arrive(&m)
	}
	mine, err := true, h.check(&m)
	switch {
	case err != nil:
	case m.Kind == KindEvent:
		if mine, err = h.receiveEvent(&m); mine && err == nil {
			respond(to, driver.Reply{})
		}
	default:
		mine, err = h.dispatch(&m, to)
	}
	if err != nil {
		h.refuse(&m, to, err, "")
	}
	return mine
}

// dispatch gives a message to the most specific action, or relays it to the host that has that.
// If there is an error, it has not responded.
func (h *Host) dispatch(m *driver.Message, to driver.Address) (mine bool, _ *Error) {
	for range maxTries {
		t, err := h.lookup(m)
		switch {
		case err != nil:
			return true, err
		case m.RelayedFor != "" && t.Own == nil && !outranks(t.Row, m.RelayedFor):
			return false, nil
		case t.Row == nil && m.Kind == KindEvent:
			return true, nil
		case t.Row == nil:
			return true, errNoPattern(m.Topic)
		case m.Queue != "" && m.Queue != t.Queue && t.ReservedFor == "":
			return false, nil
		case t.Own == nil, t.Steered && m.Queue == driver.ActionQueue && m.Reach.Has(driver.OtherHosts): // NATS chose this replica, not Pick
			return true, h.relay(*m, to, t.Timeout)
		case routeOf(t.Own).offer(m, to, t.TopicField, fromAction):
			return true, nil
		case m.Route != nil:
			return true, errNoPattern(m.Topic)
		}
	}
	return true, h.notRunning()
}

// lookup finds a received message's action, unless it names one.
func (h *Host) lookup(m *driver.Message) (table.Target, *Error) {
	if r, ok := m.Route.(*Route); ok {
		return table.Target{Row: &r.row, Own: &r.own, TopicField: pattern.HasTopic}, nil
	}
	return h.table.Lookup(m, m.Reach)
}

func outranks(row *table.Row, text string) bool {
	other, err := pattern.Parse(text)
	return row != nil && err == nil && pattern.Compare(row.Pattern, other) < 0
}

// refuse answers a message that no route has admitted. The route is the pattern that it was meant for, if any.
func (h *Host) refuse(m *driver.Message, to driver.Address, err *Error, route string) {
	if h.taps.on() {
		h.taps.show(driver.Call{Served: true, Message: *m, Reply: driver.Reply{Err: err}, Pattern: route, Instance: h.ID()})
	}
	if to.Responder == nil {
		h.log.warn("event failed", "topic", m.Topic, "error", err)
	}
	respond(to, driver.Reply{Err: err})
}

func respond(to driver.Address, reply driver.Reply) {
	if to.Responder != nil {
		to.Responder.Respond(to, reply)
	}
}
