package reader

import (
	"context"
	"sync/atomic"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/group"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/pull"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/schedule"
)

// message is one that this member has pulled, or that the leader has given it as a job.
// While it runs it belongs to its worker, and otherwise to the queue.
type message struct {
	item schedule.Item[*message]
	format.Original
	pulled *pull.Message  // nil for a job
	job    *group.Request // nil otherwise

	position   uint64 // in the stream that it came from, which is not Sequence for a replay
	deliveries int
	replay     bool
	bodiless   bool   // its Data must be read from the stream
	bodyAt     uint64 // where a large replay's body is

	record   format.Record // of the attempts that have ended
	recalled bool          // record has all that the state stream knows
	turns    int           // that it has had in this process
	marked   bool          // the state stream says that it is running
	alone    bool          // it holds the place for suspects
	unacked  atomic.Pointer[Attempt]
}

// read fills in the message from its stored form.
func (m *message) read(stream string, msg *jetstream.RawStreamMsg) {
	if m.replay {
		l := format.ReadLetter(msg)
		m.Original, m.bodyAt, m.bodiless = l.Original, l.BodyAt, l.BodyAt != 0
		return
	}
	m.Original = format.Original{
		Stream: stream, Subject: msg.Subject, Sequence: msg.Sequence, Time: msg.Time,
		MessageID: format.GivenID(msg.Subject, msg.Header), Header: msg.Header, Data: msg.Data,
	}
}

func (m *message) shed() { m.Data, m.bodiless = nil, true }

// whole returns the message with its body.
func (r *Reader) whole(ctx context.Context, m *message) (*format.Original, error) {
	if !m.bodiless {
		return &m.Original, nil
	}
	o := new(m.Original)
	stream, sequence := o.Stream, m.position
	if m.replay {
		if stream = format.DeadStream; m.bodyAt != 0 {
			sequence = m.bodyAt
		}
	}
	msg, err := r.fetch(ctx, stream, sequence)
	if err == nil {
		o.Data = msg.Data
	}
	return o, err
}

// fetch reads one message from the subscription's stream or from the dead-letter stream.
func (r *Reader) fetch(ctx context.Context, stream string, sequence uint64) (*jetstream.RawStreamMsg, error) {
	ctx, cancel := context.WithTimeout(ctx, fault.RequestTime)
	defer cancel()
	if stream != format.DeadStream {
		return (*r.tracker.stream.Load()).GetMsg(ctx, sequence)
	}
	t, err := r.store.Letters(ctx)
	if err != nil {
		return nil, err
	}
	return t.GetMsg(ctx, sequence)
}

func (r *Reader) keyOf(m *message) string {
	o, _ := r.whole(r.intake, m) // only a large replay lacks its body, and a replay is out of order anyway
	return r.cfg.Key(o)
}
