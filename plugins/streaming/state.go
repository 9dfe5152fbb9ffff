package streaming

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/codec"
)

// recall reads a subject of the state stream into value, which stays as it is if there is none.
func (s *Streams) recall(ctx context.Context, subject string, value any) error {
	t, err := s.streamFor(ctx, subject)
	if err != nil {
		return err
	}
	msg, err := t.GetLastMsgForSubject(ctx, subject)
	if isMissing(err) {
		return nil
	} else if err != nil {
		return err
	}
	if err := codec.Unmarshal(msg.Data, value); err != nil {
		return fmt.Errorf("%s in stream %s: %w", subject, stateStream, err)
	}
	return nil
}

// remember replaces a subject of the state stream, for good if ttl is 0.
func (s *Streams) remember(ctx context.Context, subject string, value any, ttl time.Duration) error {
	data, err := codec.Marshal(value)
	if err != nil {
		return err
	}
	msg := &nats.Msg{Subject: subject, Data: data}
	if ttl > 0 {
		msg.Header = nats.Header{jetstream.MsgTTLHeader: {ttl.Round(time.Second).String()}}
	}
	_, err = s.store(ctx, msg, nil)
	return err
}

func (s *Streams) erase(ctx context.Context, subject string) error {
	t, err := s.streamFor(ctx, subject)
	if err == nil {
		err = t.Purge(ctx, jetstream.WithPurgeSubject(subject))
	}
	if isMissing(err) {
		return nil
	}
	return err
}

// noteState shows in health whether the state stream works. Delivery goes on without it.
func (s *Sub) noteState(err error) {
	switch {
	case err == nil:
		s.troubles.set(troubleState, nil)
	case errors.Is(err, context.Canceled) || s.streams.writer.life.Err() != nil:
	// An outage has its own report. Silence on a live link is how a missing permission or import looks.
	case !transient(err) || errors.Is(err, context.DeadlineExceeded) && s.streams.conn().IsConnected():
		s.troubles.report(troubleState, fmt.Errorf("positions and attempts cannot be recorded: %w", err))
	}
}

// record is what is known of the attempts at one message. It is a stored format.
//
// The server's delivery count cannot serve: it also rises for messages that
// only waited in the buffer of a process that stopped. A first delivery needs
// no record unless it fails, so the usual message costs no write.
type record struct {
	Attempts int    `json:"attempts"`
	State    string `json:"state"`
	Cause    Cause  `json:"cause,omitempty"`
	Reason   string `json:"reason,omitempty"`
}

// What became of a record's last attempt.
const (
	stateWaiting = "waiting" // it failed, or was handed back
	stateRunning = "running" // it never ended, if the message comes again
	stateAlone   = "alone"   // the same, with no other suspect running
	stateDead    = "dead"    // only the dead letter remains to be stored
)

func (r record) crashed() bool { return r.State == stateRunning || r.State == stateAlone }

func (s *Sub) recordSubject(f *feed, position uint64) string {
	return fmt.Sprintf("%s%s.%s.%d", attemptPrefix, s.id.consumer, f.epoch, position)
}

func (s *Sub) readRecord(d *Delivery) (r record) {
	if d.Deliveries > 1 {
		ctx, cancel := context.WithTimeout(s.intake, requestTime)
		defer cancel()
		if err := s.streams.recall(ctx, s.recordSubject(d.feed, d.position), &r); err != nil { // a read does not show that writes work
			s.noteState(err)
		}
	}
	return r
}

func (s *Sub) writeRecord(d *Delivery, r record) {
	ctx, cancel := context.WithTimeout(context.Background(), requestTime)
	defer cancel()
	d.recorded = true
	s.noteState(s.streams.remember(ctx, s.recordSubject(d.feed, d.position), r, 24*time.Hour+s.opts.MaxBackoff))
}
