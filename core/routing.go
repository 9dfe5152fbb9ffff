package core

import (
	"context"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/clock"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/internal/wire"
)

// maxTries bounds how many holders a call is offered to. It moves on only
// from one that provably never got it.
const maxTries = 32

// origin says what a call is part of.
type origin struct {
	class    class
	accepted bool // it serves a call that the host has accepted, so a stopping host still runs it
	relayed  bool
}

// routing is one call's way from the lookup to its reply.
type routing struct {
	*Host
	origin
	transport driver.Transport // nil if the call stays in the process
	shared    bool             // the transport has a routing table
	rechecked bool
	spilled   bool // a full replica has refused it
}

// route takes a call to the most specific action: here, on a chosen host or, when
// the table cannot say, on whichever host the transport finds.
func (h *Host) route(ctx context.Context, m *driver.Message, from origin, instance string) driver.Reply {
	r := routing{Host: h, origin: from}
	r.transport, r.shared = h.transportOf(m.Topic)
	if instance != "" {
		if m.Reach &^= driver.OtherHosts; instance != h.ID() {
			return r.toInstance(ctx, m, instance)
		}
	}
	if !m.Reach.Has(driver.OtherHosts) {
		r.transport, r.shared = nil, false
	}
	reach := m.Reach
	if !r.shared {
		reach &^= driver.OtherHosts
	}
	for range maxTries {
		t, err := h.table.Lookup(m, reach)
		if err != nil {
			return driver.Reply{Err: err}
		}
		var reply driver.Reply
		switch next, err := r.nextStep(m, t); next {
		case refuse:
			reply.Err = err
		case runHere:
			reply = r.local.call(ctx, m, t, r.class)
		case pickReplica:
			reply = r.toReplica(ctx, m, t)
		case askAnyone:
			reply = r.toAnyone(ctx, m, t)
		case recheckReservation:
			reply = r.recheck(ctx, m, t)
		}
		if !reply.Undelivered {
			return reply
		}
	}
	return driver.Reply{Err: driver.Refuse(ErrUnavailable, "no host of topic %q takes the call", m.Topic)}
}

// step is what to do with a call after a lookup.
type step uint8

const (
	refuse step = iota
	runHere
	pickReplica
	askAnyone
	recheckReservation
)

// nextStep only decides. Each function that a call waits in costs it time when it wakes.
func (r *routing) nextStep(m *driver.Message, t table.Target) (step, *Error) {
	if t.Row == nil {
		return askAnyone, nil
	}
	reserved := t.Own == nil && t.ReservedFor != ""
	switch {
	case m.Queue != "" && m.Queue != t.Queue && (r.rechecked || !reserved):
		// The winner's own group has a copy, if it has a member. Only that one may run.
		e := r.errDown(t)
		e.NotRun = false
		return refuse, e
	case t.Steered && r.shared && t.Queue == driver.ActionQueue && t.Own != nil && !t.Own.Local:
		return pickReplica, nil
	case t.Own != nil && r.servesOwn():
		return runHere, nil
	case t.Own != nil && (t.Own.Local || r.transport == nil || r.shared && len(t.Replicas) == 0):
		return refuse, r.notRunning()
	case reserved && r.rechecked:
		return refuse, r.errDown(t)
	case reserved:
		return recheckReservation, nil
	case r.shared && (r.relayed || t.Coverage != table.Unknown && !r.cfg.TopicOnly && t.Queue == driver.ActionQueue):
		return pickReplica, nil
	}
	return askAnyone, nil
}

func (r *routing) servesOwn() bool { return r.accepted || r.life.state.Load() < draining }

// recheck finds out whether a reservation still stands. A host that serves the topic asks
// the service. Any other leaves the call to one that does, but lets no other action run it.
func (r *routing) recheck(ctx context.Context, m *driver.Message, t table.Target) driver.Reply {
	if r.rechecked = true; t.Coverage == table.Served {
		r.nats.Gossip.Recheck(ctx, t.ReservedFor, m.Topic)
		return driver.Reply{Undelivered: true}
	}
	only := *m
	if only.Only == 0 {
		only.Only = pattern.Digest(t.Pattern.String())
	}
	reply := r.toAnyone(ctx, &only, t)
	if reply.Undelivered = reply.Err.Same(ErrNotFound) && reply.Err.NotRun; reply.Undelivered {
		r.nats.Gossip.Compare(ctx, m.Topic) // the topic's hosts have forgotten the reservation, or released it
		if again, _ := r.table.Lookup(m, m.Reach); again.Row != nil && again.ReservedFor != "" {
			r.nats.Gossip.Recheck(ctx, again.ReservedFor, m.Topic)
		}
	}
	return reply
}

func (r *routing) toReplica(ctx context.Context, m *driver.Message, t table.Target) (reply driver.Reply) {
	replica := t.Pick(m.Body, t.Own != nil && r.servesOwn())
	if counted := (len(t.Replicas) > 1 || t.Steered) && !m.Kind.Has(driver.LongLived); counted {
		began := replica.Begin()
		defer func() {
			if replica.End(began, reply.Err); reply.Err.Same(ErrOverloaded) && reply.Err.NotRun && !r.spilled && t.CanSpill() {
				r.spilled, reply = true, driver.Reply{Undelivered: true}
			}
		}()
	}
	switch {
	case replica.ID == r.ID():
		return r.local.call(ctx, m, t, r.class)
	case r.relayed:
		if m.RelayedFor = t.Pattern.String(); wire.Size(m) > r.maxBody() {
			return driver.Reply{Err: r.errTooLarge(m)}
		}
	case !replica.Direct || r.cfg.TopicOnly:
		return r.toAnyone(ctx, m, t)
	}
	return r.sendTo(ctx, m, t, driver.Target{Instance: replica.ID, Held: true, Last: len(t.Replicas) == 1 && t.Own == nil})
}

func (r *routing) toAnyone(ctx context.Context, m *driver.Message, t table.Target) driver.Reply {
	if r.relayed {
		return driver.Reply{Err: errNoPattern(m.Topic)}
	}
	if r.transport != nil {
		if reply := r.sendTo(ctx, m, t, driver.Target{Held: t.Row != nil && len(t.Replicas) > 0}); !reply.Undelivered {
			return reply
		}
	}
	switch {
	case t.Row != nil:
		return driver.Reply{Err: r.errDown(t)}
	case r.life.state.Load() < draining && r.table.HasActions(m.Topic):
		return driver.Reply{Err: errNoPattern(m.Topic)}
	}
	return driver.Reply{Err: driver.Refuse(ErrUnavailable, "nobody serves topic %q", m.Topic)}
}

func (r *routing) toInstance(ctx context.Context, m *driver.Message, instance string) driver.Reply {
	if !wire.IsName(instance) || !r.shared {
		return driver.Reply{Err: driver.Refuse(ErrInvalid, "topic %q has no instance %q that can be addressed", m.Topic, instance)}
	}
	if r.table.Coverage(m.Topic) == table.Unknown { // the instance's version decides what its frames can hold
		waiting, cancel := context.WithTimeout(ctx, m.Deadline-clock.Now())
		defer cancel()
		release, err := r.nats.Gossip.Follow(waiting, m.Topic, false)
		if err != nil {
			e := AsError(err)
			e.NotRun = true
			return driver.Reply{Err: e}
		}
		release()
	}
	reply := r.sendTo(ctx, m, table.Target{}, driver.Target{Instance: instance, Held: true})
	if reply.Undelivered {
		return driver.Reply{Err: driver.Refuse(ErrUnavailable, "instance %s is gone", instance)}
	}
	return reply
}

// sendTo is the one place where a message is given to a transport.
func (r *routing) sendTo(ctx context.Context, m *driver.Message, t table.Target, to driver.Target) driver.Reply {
	var start time.Duration
	if r.taps.on() {
		start = clock.Now()
	}
	reply := r.transport.Send(ctx, *m, to)
	if start != 0 && !reply.Undelivered {
		seen := driver.Call{Message: *m, Reply: reply, Instance: to.Instance, Took: clock.Now() - start}
		if t.Row != nil {
			seen.Pattern = t.Pattern.String()
		}
		r.taps.show(seen)
	}
	return reply
}

func (h *Host) errDown(t table.Target) *Error {
	if t.ReservedFor != "" {
		return driver.Refuse(ErrUnavailable, "service %q, which holds %s, is down; if it is gone for good, release the pattern with the command \"routes retire\" or with Host.Retire", t.ReservedFor, t.Pattern)
	}
	service := h.Name()
	if len(t.Replicas) > 0 {
		service = t.Replicas[0].Service
	}
	return driver.Refuse(ErrUnavailable, "service %q, which holds %s, is down", service, t.Pattern)
}
