package format

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	headerTimerID      = "Patchbay-Timer-Id"
	headerTimerDue     = "Patchbay-Timer-Due"
	headerTimerSubject = "Patchbay-Timer-Subject"
)

// Timer is a message that is to be stored under its subject later.
type Timer struct {
	Subject, ID string
	Due         time.Time
	Header      nats.Header
	Data        []byte
}

// TimerSubjects returns the subjects of the domain's timer stream.
func (d Domain) TimerSubjects() string { return TimerPrefix + d.Token() + ".>" }

// WaitFilter matches the pending timers of the subjects that filter does.
func (d Domain) WaitFilter(filter string) string {
	return TimerPrefix + d.Token() + ".wait.*." + filter
}

// WaitSubject is where a timer is kept until it is due. A second one there replaces the first.
func (d Domain) WaitSubject(subject, id string) string {
	sum := sha256.Sum256([]byte(id))
	return fmt.Sprintf("%s%s.wait.%x.%s", TimerPrefix, d.Token(), sum[:12], subject)
}

// DueSubject is where the server puts the timers for a stream once they are due.
func (d Domain) DueSubject(stream string) string { return TimerPrefix + d.Token() + ".due." + stream }

// Pending returns the timer as a message schedule. Stream is the one that holds its subject.
func (t Timer) Pending(d Domain, stream string) *nats.Msg {
	h, due := nats.Header{}, t.Due.UTC().Format(time.RFC3339Nano)
	maps.Copy(h, t.Header)
	h.Set(headerTimerID, t.ID)
	h.Set(headerTimerDue, due)
	h.Set(headerTimerSubject, t.Subject)
	h.Set("Nats-Schedule", "@at "+due)
	h.Set("Nats-Schedule-Target", d.DueSubject(stream))
	return &nats.Msg{Subject: d.WaitSubject(t.Subject, t.ID), Header: h, Data: t.Data}
}

// ReadTimer reads a timer that is pending or due.
func ReadTimer(header nats.Header, data []byte) Timer {
	return Timer{Subject: header.Get(headerTimerSubject), ID: header.Get(headerTimerID), Due: DueOf(header), Header: header, Data: data}
}

// Fired returns the message for the subject's own stream. The due time is part of
// its ID, so a timer that is set again under one ID is not taken for a duplicate.
func (t Timer) Fired() *nats.Msg {
	h := portable(t.Header)
	h.Del(headerTimerSubject)
	h.Set(headerTimerID, t.ID)
	h.Set(headerTimerDue, t.Due.UTC().Format(time.RFC3339Nano))
	h.Set(jetstream.MsgIDHeader, fmt.Sprintf("%s %s@%d", t.Subject, t.ID, t.Due.UnixNano()))
	return &nats.Msg{Subject: t.Subject, Header: h, Data: t.Data}
}

// DueOf returns when a stored message was due, or zero if it was no timer.
func DueOf(header nats.Header) (due time.Time) {
	if text := header.Get(headerTimerDue); text != "" {
		due, _ = time.Parse(time.RFC3339Nano, text) // zero stands for unknown
	}
	return due
}
