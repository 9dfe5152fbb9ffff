package group

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/natsconn"
)

// Job asks a member for one attempt at a message. It only points at the
// message, so whoever can send a job cannot make up one that was never stored.
type Job struct {
	Replay     bool   `json:"replay,omitempty"` // it is in the dead-letter stream
	Position   uint64 `json:"position"`
	Ack        string `json:"ack"` // its reply subject
	Deliveries int    `json:"deliveries"`
	Attempt    int    `json:"attempt"`
}

// Result is how an attempt ended.
type Result string

// The results.
const (
	Succeeded Result = "succeeded"
	Failed    Result = "failed"
	Lapsed    Result = "lapsed" // it was not acknowledged in time, and so has had its delay
	Permanent Result = "permanent"
	Unfit     Result = "unfit"   // the message does not decode or validate
	NotRun    Result = "not-run" // or a shutdown cut it short; it costs no attempt
	Vanished  Result = "vanished"
)

// Outcome is an attempt's result, with the error's text.
type Outcome struct {
	Result Result `json:"result"`
	Reason string `json:"reason,omitempty"`
}

func (m Members) jobSubject(id string) string { return m.subject(Role("job." + id)) }

// Request is a Job that a member has received.
type Request struct {
	Job
	conn  *natsconn.Conn
	reply string
}

// Progress tells the leader that the job is still here.
func (r *Request) Progress() { _ = r.conn.Publish(r.reply, nil) }

// Finish tells the leader how the job ended. If that is lost, the leader takes the member for dead.
func (r *Request) Finish(o Outcome) {
	data, _ := json.Marshal(o) // it has only plain fields
	_ = r.conn.Publish(r.reply, data)
}

// Serve gives take each job for the member with that ID. CanAnswer vets the subject for replies.
func (m Members) Serve(id string, canAnswer func(string) bool, take func(*Request)) (*nats.Subscription, error) {
	return m.Conn.Subscribe(m.jobSubject(id), func(msg *nats.Msg) {
		if r := (&Request{conn: m.Conn, reply: msg.Reply}); canAnswer(msg.Reply) && json.Unmarshal(msg.Data, &r.Job) == nil {
			take(r)
		}
	})
}

// Slot sends jobs to one member, one at a time.
type Slot struct {
	conn    *natsconn.Conn
	subject string
	silence time.Duration
	inbox   *nats.Subscription
}

// Slot returns a slot of the member with that ID. A job is given up after so long a silence.
func (m Members) Slot(id string, silence time.Duration) *Slot {
	return &Slot{conn: m.Conn, subject: m.jobSubject(id), silence: silence}
}

// Run returns a job's outcome. That is Vanished if the member falls silent, or if ctx ends.
func (s *Slot) Run(ctx context.Context, job Job) (o Outcome) {
	var err error
	if s.inbox == nil {
		s.inbox, err = s.conn.SubscribeSync(s.conn.NewInbox())
	}
	data, _ := json.Marshal(job) // it has only plain fields
	if err != nil || !s.conn.IsConnected() || s.conn.PublishRequest(s.subject, s.inbox.Subject, data) != nil {
		return Outcome{Result: NotRun}
	}
	for {
		ctx, cancel := context.WithTimeout(ctx, s.silence)
		msg, err := s.inbox.NextMsgWithContext(ctx)
		switch cancel(); {
		case errors.Is(err, nats.ErrNoResponders):
			return Outcome{Result: NotRun}
		case err == nil && len(msg.Data) == 0:
		case err == nil && json.Unmarshal(msg.Data, &o) == nil:
			return o
		default:
			s.Close() // a late answer must not pass for the next job's
			return Outcome{Result: Vanished}
		}
	}
}

// Close frees the slot's subscription.
func (s *Slot) Close() {
	if s.inbox != nil {
		_ = s.inbox.Unsubscribe() // fails only if the connection is closed
		s.inbox = nil
	}
}
