package core

import (
	"context"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/table"
)

// publish gives an event to the transport, and to those of the host's routes that the transport does not reach.
// A route that has no room for it keeps it from no other.
func (h *Host) publish(ctx context.Context, m *driver.Message, from origin) (err *Error) {
	r := routing{Host: h}
	if m.Reach.Has(driver.OtherHosts) {
		r.transport, r.shared = h.transportOf(m.Topic)
	}
	taken := false
	switch stopping := !from.accepted && h.life.state.Load() >= draining; {
	case stopping && r.transport == nil:
		return h.notRunning()
	case !stopping && (r.transport == nil || h.routes.hasLocal.Load()):
		if taken, err = r.publishHere(m, from.class); err.Same(ErrInvalid) {
			return err
		}
	}
	if r.transport != nil {
		if failure := r.sendTo(ctx, m, table.Target{}, driver.Target{}).Err; failure != nil {
			err = failure
		} else {
			taken = true
		}
	}
	if err != nil && taken {
		err.NotRun = false // sending it again would repeat it
	}
	return err
}

// publishHere gives an event to the host's Local routes or, with no transport, to all of its own.
// If it runs an action, it takes actions out of the message's reach.
func (r *routing) publishHere(m *driver.Message, class class) (taken bool, err *Error) {
	reach := m.Reach
	if !r.shared {
		reach &^= driver.OtherHosts
	}
	t, err := r.table.Lookup(m, reach)
	if err != nil {
		return false, err
	}
	var room [4]*table.Own
	routes, field, err := r.table.Listeners(room[:0], m)
	if err != nil {
		return false, err
	}
	if t.Own != nil {
		routes, field = append(routes, t.Own), max(field, t.TopicField)
	}
	for _, own := range routes {
		if !own.Local && r.transport != nil {
			continue
		}
		if own == t.Own {
			m.Reach &^= driver.Actions
		}
		if failure := routeOf(own).offerEvent(new(copyOf(m)), field, class); failure != nil {
			err = failure
		} else {
			taken = true
		}
	}
	return taken, err
}

// receiveEvent gives an event to the action and the listeners within its reach.
func (h *Host) receiveEvent(m *driver.Message) (mine bool, err *Error) {
	var room [4]*table.Own
	var field pattern.TopicField
	listeners := room[:0]
	if m.Reach.Has(driver.Listeners) {
		if listeners, field, err = h.table.Listeners(listeners, m); err != nil {
			return true, err
		}
	}
	for i, own := range listeners {
		event := *m
		if i < len(listeners)-1 || m.Reach.Has(driver.Actions) {
			event = copyOf(m)
		}
		routeOf(own).offer(&event, driver.Address{}, field, fromListener)
	}
	if m.Reach.Has(driver.Actions) {
		mine, err = h.dispatch(m, driver.Address{})
	}
	return mine || len(listeners) > 0 || !m.Reach.Has(driver.Actions), err
}
