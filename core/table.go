package core

import (
	"context"
	"errors"
	"sync"

	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/internal/pattern"
	"github.com/patchbay-go/patchbay/internal/table"
	"github.com/patchbay-go/patchbay/natsconn"
)

// Instance is one running host: its ID and its Service.
type Instance = driver.Instance

// Entry is one action of the routing table that a topic's hosts share: its
// Pattern, and its Holders or else the service that it is ReservedFor.
type Entry = driver.Entry

// follow returns once the table holds a topic's routes, and keeps it so until done is called.
func (h *Host) follow(ctx context.Context, topic string) (done func(), _ error) {
	if err := h.check(&driver.Message{}); err != nil {
		return nil, err
	}
	if _, err := pattern.CheckTopic(topic); err != nil {
		return nil, driver.Refuse(ErrInvalid, "%w", err)
	}
	if h.nats == nil {
		return func() {}, nil
	}
	done, err := h.nats.Gossip.Follow(ctx, topic, false)
	if err != nil {
		return nil, AsError(err)
	}
	return done, nil
}

// survey is follow for someone who wants to see reserved routes too.
func (h *Host) survey(ctx context.Context, topic string) (done func(), err error) {
	if done, err = h.follow(ctx, topic); err == nil && h.nats != nil {
		_ = natsconn.Within(ctx, func() error { h.nats.Gossip.LoadIfUnserved(ctx, topic); return nil }) // the store logs its failures
	}
	return done, err
}

// Table lists the actions on all hosts whose topic overlaps topic, the most specific first.
func (h *Host) Table(ctx context.Context, topic string) (entries []Entry, err error) {
	done, err := h.survey(ctx, topic)
	if err != nil {
		return nil, err
	}
	defer done()
	for _, row := range h.table.Rows(topic) {
		entries = append(entries, h.table.Entry(row))
	}
	return entries, nil
}

// Instances lists the hosts that have an action that fits a message, whether
// or not it is the most specific. To calls one of them.
func (h *Host) Instances(ctx context.Context, pattern string, in any) ([]Instance, error) {
	m, failure := h.message(pattern, in)
	if failure != nil {
		return nil, failure
	}
	if h.plugins.transportOf(m.Topic) != nil {
		return nil, driver.Refuse(ErrInvalid, "topic %q speaks another protocol, which cannot list or gather from its instances", m.Topic)
	}
	done, err := h.follow(ctx, m.Topic)
	if err != nil {
		return nil, err
	}
	defer done()
	list, failure := h.table.Holders(&m)
	return list, orNil(failure)
}

// Retire releases a reserved pattern whose service is gone for good, so that
// its calls go to the next most specific action. It needs a service's
// permissions on the topic.
func (h *Host) Retire(ctx context.Context, reserved string) error {
	p, err := pattern.Parse(reserved)
	if err != nil {
		return ErrInvalid.Withf("%w", err)
	}
	done, err := h.follow(ctx, p.Topic)
	if err != nil {
		return err
	}
	defer done()
	if h.nats == nil {
		err = h.table.Releasable(p) // nothing is ever reserved
	} else if err = natsconn.Within(ctx, func() error { return h.nats.Gossip.Retire(ctx, p) }); err == nil {
		return nil
	}
	if errors.Is(err, table.ErrNotReserved) {
		return ErrInvalid.Withf("%w", err)
	}
	return AsError(err)
}

func (h hostDriver) Match(text string, in any) (driver.Message, error) {
	m, err := h.message(text, in)
	if err != nil {
		return m, err
	}
	m.Reach = driver.Actions | driver.LocalRoutes
	t, err := h.table.Lookup(&m, m.Reach)
	if err == nil && t.Own == nil {
		err = errNoPattern(m.Topic)
	}
	if err != nil {
		return m, err
	}
	m.Route, m.Body = t.Own.Route, routeOf(t.Own).bodyOf(&m, t.TopicField)
	return m, nil
}

func (h hostDriver) Explain(ctx context.Context, text string, in any) (verdicts []driver.Verdict, _ error) {
	m, failure := h.message(text, in)
	if failure != nil {
		return nil, failure
	}
	done, err := h.survey(ctx, m.Topic)
	if err != nil {
		return nil, err
	}
	defer done()
	t, failure := h.table.Lookup(&m, driver.External)
	if failure != nil {
		return nil, failure
	}
	for _, row := range h.table.Rows(m.Topic) {
		v := driver.Verdict{Entry: h.table.Entry(row), Reason: row.Pattern.Misfit(m.Topic, m.Body)}
		if v.Reason == "" && t.Row != nil {
			order, rule := pattern.Rank(t.Pattern, row.Pattern)
			if v.Wins = order == 0; order < 0 {
				v.Reason = "it fits, but " + rule
			} else if order > 0 {
				v.Reason = "it fits, but lacks a key of the action that the act's pattern names"
			}
		}
		verdicts = append(verdicts, v)
	}
	return verdicts, nil
}

var winnerBodies = sync.Pool{New: func() any { return new([]byte) }}

func (h hostDriver) Winner(ctx context.Context, text string, in any) (driver.Winner, error) {
	if raw, ok := in.(Raw); ok && len(raw) > 2 && raw[0] == '{' {
		if m, err := h.message(text, nil); err == nil {
			// Unchecked, the payload can only repeat the pattern's fields, which the matcher ignores or refuses.
			room, _ := winnerBodies.Get().(*[]byte)
			defer winnerBodies.Put(room)
			if *room = append((*room)[:0], m.Body[:len(m.Body)-1]...); m.Named > 0 {
				*room = append(*room, ',')
			}
			*room = append(*room, raw[1:]...)
			m.Body = *room
			if w, err := h.winner(ctx, &m); !errors.Is(err, ErrInvalid) {
				return w, err
			}
		}
	}
	m, err := h.message(text, in)
	if err != nil {
		return driver.Winner{}, err
	}
	return h.winner(ctx, &m)
}

func (h *Host) winner(ctx context.Context, m *driver.Message) (w driver.Winner, _ error) {
	reach := driver.Actions
	_, shared := h.transportOf(m.Topic)
	if shared {
		reach |= driver.OtherHosts
	}
	t, failure := h.table.Lookup(m, reach)
	if failure == nil && shared && t.Coverage == table.Unknown && h.nats.Connected() {
		done, err := h.follow(ctx, m.Topic)
		if err != nil {
			return w, err
		}
		defer done()
		t, failure = h.table.Lookup(m, reach)
	}
	switch {
	case t.Row == nil:
		return w, orNil(failure)
	case t.Own != nil:
		w.Holder = h.self
	case len(t.Replicas) > 0:
		w.Holder = t.Replicas[len(t.Replicas)-1].Instance
	default:
		w.Holder.Service = t.ReservedFor
	}
	w.Pattern = t.Pattern.String()
	return w, nil
}
