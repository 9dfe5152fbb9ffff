package store

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
)

var (
	errNoStream = errors.New("no stream answers")
	errBusy     = errors.New("the stream asks to slow down")
)

// writer sends messages to streams and pairs them with their answers.
type writer struct {
	nc     *nats.Conn
	js     jetstream.JetStream
	inbox  string
	sub    *nats.Subscription
	life   context.Context
	cancel context.CancelFunc

	mu      sync.Mutex // also guards every batchPolicy
	last    uint64
	waiting map[uint64]*write
}

// write is one message on its way to a stream.
type write struct {
	msg    *nats.Msg
	answer chan answer

	// Guarded by writer.mu.
	id         uint64
	unanswered *batchPolicy // it is sent on its own, and not yet answered
	batched    bool         // a batch has it, and will send it
	ended      bool
}

type answer struct {
	ack Ack
	err error
}

func newWrite(msg *nats.Msg) *write { return &write{msg: msg, answer: make(chan answer, 1)} }

func (w *write) tell(a answer) {
	select {
	case w.answer <- a:
	default: // it was sent twice, and one answer is enough
	}
}

func (w *writer) start(js jetstream.JetStream) (err error) {
	nc := js.Conn()
	w.js, w.nc, w.inbox, w.waiting = js, nc, nc.NewInbox()+".", map[uint64]*write{}
	if w.sub, err = nc.Subscribe(w.inbox+"*", w.onAnswer); err != nil {
		return err
	}
	w.life, w.cancel = context.WithCancel(context.Background())
	return nil
}

func (w *writer) stop() {
	w.cancel()
	_ = w.sub.Unsubscribe() // fails only if the connection is closed
}

// expect gives a write its reply subject. The lock is held.
func (w *writer) expect(wr *write) string {
	if wr.id == 0 {
		w.last++
		wr.id, w.waiting[w.last] = w.last, wr
	}
	var room [64]byte
	return string(strconv.AppendUint(append(room[:0], w.inbox...), wr.id, 36))
}

// submit sends a message, or leaves it to a batch.
func (w *writer) submit(t *Stream, wr *write) {
	w.mu.Lock()
	if wr.batched || canBatch(&t.Config) && w.join(t, wr) {
		w.mu.Unlock()
		return
	}
	reply := w.markSent(&t.policy, wr)
	w.mu.Unlock()
	w.publish(wr, reply)
}

func (w *writer) markSent(p *batchPolicy, wr *write) (reply string) {
	if wr.unanswered == nil {
		wr.unanswered = p
		p.markSent()
	}
	return w.expect(wr)
}

func (w *writer) publish(wr *write, reply string) {
	if err := w.nc.PublishMsg(&nats.Msg{Subject: wr.msg.Subject, Reply: reply, Header: wr.msg.Header, Data: wr.msg.Data}); err != nil {
		wr.tell(answer{err: err})
	}
}

func (w *writer) onAnswer(msg *nats.Msg) {
	id, _ := strconv.ParseUint(msg.Subject[len(w.inbox):], 36, 64) // 0 is nobody's
	a := readAnswer(msg)
	w.mu.Lock()
	wr := w.waiting[id]
	if wr != nil && wr.unanswered != nil {
		wr.unanswered.measure(time.Now())
		wr.markAnswered()
	}
	w.mu.Unlock()
	if wr != nil {
		wr.tell(a)
	}
}

func (w *write) markAnswered() {
	if p := w.unanswered; p != nil {
		p.unanswered--
		w.unanswered = nil
		p.signal()
	}
}

func (w *writer) end(wr *write) {
	w.mu.Lock()
	defer w.mu.Unlock()
	wr.markAnswered()
	wr.ended = true
	delete(w.waiting, wr.id)
}

func readAnswer(msg *nats.Msg) answer {
	switch msg.Header.Get("Status") {
	case "503":
		return answer{err: errNoStream}
	case "429":
		return answer{err: errBusy}
	}
	var reply struct {
		Stream    string              `json:"stream"`
		Seq       uint64              `json:"seq"`
		Duplicate bool                `json:"duplicate"`
		Error     *jetstream.APIError `json:"error"`
	}
	switch err := codec.Unmarshal(msg.Data, &reply); {
	case err == nil && reply.Error != nil && reply.Error.Code == 429:
		return answer{err: errBusy}
	case err == nil && reply.Error != nil:
		return answer{err: reply.Error}
	case err != nil || reply.Stream == "":
		return answer{err: core.ErrInvalid.Withf("a service answers on the subject, in place of its stream")}
	}
	return answer{ack: Ack{reply.Stream, reply.Seq, reply.Duplicate}}
}
