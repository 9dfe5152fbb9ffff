package core

import (
	"context"
	"errors"

	"github.com/patchbay-go/patchbay/internal/directory"
	"github.com/patchbay-go/patchbay/internal/pattern"
)

// Instance is one running host.
type Instance struct {
	ID      string `json:"id"`
	Service string `json:"service"`
}

// Entry is one action of the routing table that a topic's hosts share.
type Entry struct {
	Pattern string     `json:"pattern"`
	Holders []Instance `json:"holders,omitempty"`
	// ReservedFor names the service that held it and is down.
	ReservedFor string `json:"reservedFor,omitempty"`
}

// Verdict is how one action fares with a message.
type Verdict struct {
	Entry
	Wins   bool   `json:"wins"`
	Reason string `json:"reason,omitempty"` // why it loses
}

func instances(holders []directory.Holder) (list []Instance) {
	for _, holder := range holders {
		list = append(list, Instance{holder.Host, holder.Service})
	}
	return list
}

func entryOf(row directory.Row) Entry {
	return Entry{row.Pattern.String(), instances(row.Holders), row.ReservedFor}
}

// visit runs use once the table holds a topic's routes.
func (h *Host) visit(ctx context.Context, topic string, use func() error) error {
	if !h.takesCalls() {
		return h.notRunning()
	}
	if _, err := pattern.CheckTopic(topic); err != nil {
		return refuse(ErrInvalid, "%w", err)
	}
	if err := h.dir.Visit(ctx, topic, use); err != nil {
		return AsError(err)
	}
	return nil
}

// Table lists the actions on all hosts whose topic overlaps topic, the most specific first.
func (h *Host) Table(ctx context.Context, topic string) (entries []Entry, err error) {
	err = h.visit(ctx, topic, func() error {
		for _, row := range h.dir.Rows(topic) {
			entries = append(entries, entryOf(row))
		}
		return nil
	})
	return entries, err
}

// Explain says which action a message would reach, and why the topic's others lose.
func (h *Host) Explain(ctx context.Context, act string, in any) (verdicts []Verdict, err error) {
	var req Request
	if err := h.message(&req, act, in); err != nil {
		return nil, err
	}
	err = h.visit(ctx, req.Topic, func() error {
		if err := h.resolve(&directory.Target[*Route]{}, req.Topic, req.Body, false); err != nil {
			return err
		}
		var winner *pattern.Pattern
		for _, row := range h.dir.Rows(req.Topic) {
			v := Verdict{Entry: entryOf(row), Reason: row.Pattern.Misfit(req.Topic, req.Body)}
			if v.Reason == "" && winner == nil {
				v.Wins, winner = true, row.Pattern
			} else if v.Reason == "" {
				_, rule := pattern.Rank(winner, row.Pattern)
				v.Reason = "it fits, but " + rule
			}
			verdicts = append(verdicts, v)
		}
		return nil
	})
	return verdicts, err
}

// Instances lists the hosts that have an action that fits a message, whether
// or not it is the most specific. To calls one of them.
func (h *Host) Instances(ctx context.Context, pattern string, in any) (list []Instance, err error) {
	var req Request
	if err := h.message(&req, pattern, in); err != nil {
		return nil, err
	}
	if h.transportOf(req.Topic) != nil {
		return nil, refuse(ErrInvalid, "topic %q speaks another protocol, which cannot list or gather from its instances", req.Topic)
	}
	err = h.visit(ctx, req.Topic, func() error {
		holders, err := h.dir.Holders(req.Topic, req.Body)
		if err != nil {
			return refuse(ErrInvalid, "%w", err)
		}
		list = instances(holders)
		return nil
	})
	return list, err
}

// Retire releases a reserved pattern whose service is gone for good, so that
// its calls go to the next most specific action. It needs a service's
// permissions on the topic.
func (h *Host) Retire(ctx context.Context, reserved string) error {
	p, err := pattern.Parse(reserved)
	if err != nil {
		return ErrInvalid.Withf("%w", err)
	}
	return h.visit(ctx, p.Topic, func() error {
		err := h.dir.Retire(ctx, p)
		if errors.Is(err, directory.ErrNotReserved) {
			return ErrInvalid.Withf("%w", err)
		}
		return err
	})
}
