package streaming

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/core"
)

// Cause says why a message became a dead letter.
type Cause string

// The causes.
const (
	CauseAttempts  Cause = "attempts"  // the last attempt failed
	CausePermanent Cause = "permanent" // the handler returned a Permanent error
	CauseParse     Cause = "parse"     // the message does not decode or validate
	CauseCrash     Cause = "crash"     // the last attempt ended the process
)

// DeadLetter is a message that one subscription gave up.
type DeadLetter struct {
	// ID is the letter's number in the dead-letter stream.
	ID       uint64    `json:"id"`
	Group    string    `json:"group"`
	Consumer string    `json:"consumer"`
	Cause    Cause     `json:"cause"`
	Reason   string    `json:"reason"`
	Attempts int       `json:"attempts"`
	Failed   time.Time `json:"failed"`

	// The message, as it was stored.
	Stream    string      `json:"stream"`
	Subject   string      `json:"subject"`
	Sequence  uint64      `json:"sequence"`
	Time      time.Time   `json:"time"`
	MessageID string      `json:"messageId,omitempty"`
	Header    nats.Header `json:"header,omitempty"`
	Data      []byte      `json:"data"`

	bodyAt uint64
}

func readLetter(msg *jetstream.RawStreamMsg) DeadLetter {
	h := msg.Header
	stored, _ := time.Parse(time.RFC3339Nano, h.Get(headerTime)) // zero stands for unknown
	return DeadLetter{
		ID: msg.Sequence, Group: h.Get(headerGroup), Consumer: msg.Subject[strings.LastIndexByte(msg.Subject, '.')+1:],
		Cause: Cause(h.Get(headerCause)), Reason: h.Get(headerReason), Attempts: int(number(h, headerAttempts)), Failed: msg.Time,
		Stream: h.Get(headerStream), Subject: h.Get(headerSubject), Sequence: number(h, headerSequence), Time: stored,
		MessageID: h.Get(headerID), Header: portable(h), Data: msg.Data, bodyAt: number(h, headerBody),
	}
}

// message returns the letter in its stored form. The ID makes storing it twice harmless.
func (l DeadLetter) message(prefix, id string) *nats.Msg {
	h := portable(l.Header)
	for key, value := range map[string]string{
		jetstream.MsgIDHeader: id, headerGroup: l.Group, headerCause: string(l.Cause), headerReason: l.Reason,
		headerAttempts: strconv.Itoa(l.Attempts), headerStream: l.Stream, headerSubject: l.Subject,
		headerSequence: strconv.FormatUint(l.Sequence, 10), headerTime: l.Time.Format(time.RFC3339Nano), headerID: l.MessageID,
	} {
		if value != "" {
			h.Set(key, value)
		}
	}
	if l.bodyAt != 0 {
		h.Set(headerBody, strconv.FormatUint(l.bodyAt, 10))
		l.Data = nil
	}
	return &nats.Msg{Subject: prefix + l.Consumer, Header: h, Data: l.Data}
}

func (s *Sub) storeLetter(ctx context.Context, d *Delivery, r record) error {
	return s.streams.storeLetter(ctx, letterPrefix, fmt.Sprintf("%s.%d", d.feed.epoch, d.position), DeadLetter{
		Group: s.id.group, Consumer: s.id.consumer, Cause: r.Cause, Reason: r.Reason, Attempts: r.Attempts,
		Stream: d.origin, Subject: d.Subject, Sequence: d.Sequence, Time: d.Time, MessageID: d.ID, Header: d.Header, Data: d.data,
	})
}

func (s *Streams) storeLetter(ctx context.Context, prefix, id string, l DeadLetter) error {
	l.bodyAt = 0
	_, err := s.store(ctx, l.message(prefix, id), nil)
	if !errors.Is(err, core.ErrTooLarge) {
		return err
	}
	// The message fitted, but not with the letter's headers: its body is stored apart.
	body, err := s.store(ctx, &nats.Msg{Subject: bodyPrefix + l.Consumer, Data: l.Data}, nil)
	if err != nil {
		return err
	}
	l.bodyAt = body.Sequence
	_, err = s.store(ctx, l.message(prefix, id), nil)
	return err
}

// letters returns the dead-letter stream.
func (s *Streams) letters(ctx context.Context) (*stream, error) {
	return s.streamFor(ctx, letterPrefix+">")
}

func (s *Sub) loadBody(d *Delivery) error {
	ctx, cancel := context.WithTimeout(s.intake, requestTime)
	defer cancel()
	t, err := s.streams.letters(ctx)
	if err != nil {
		return err
	}
	body, err := t.GetMsg(ctx, d.bodyAt)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bytes += len(body.Data) - len(d.data)
	d.data = body.Data
	return nil
}

func (s *Sub) discardReplay(d *Delivery) {
	ctx, cancel := context.WithTimeout(context.Background(), requestTime)
	defer cancel()
	t, err := s.streams.letters(ctx)
	if err == nil && !d.feed.disowned.Load() {
		err = discard(ctx, t, d.position, d.bodyAt)
	}
	if err != nil {
		s.troubles.warn("a settled replay is still stored, and may come again", "sequence", d.Sequence, "error", err)
	}
}

// discard deletes messages of the dead-letter stream. Sequence 0 is none.
func discard(ctx context.Context, t jetstream.Stream, sequences ...uint64) error {
	for _, sequence := range sequences {
		if sequence == 0 {
			continue
		}
		if err := t.DeleteMsg(ctx, sequence); err != nil {
			if _, lookupErr := t.GetMsg(ctx, sequence); !isMissing(lookupErr) { // else someone was first
				return err
			}
		}
	}
	return nil
}
