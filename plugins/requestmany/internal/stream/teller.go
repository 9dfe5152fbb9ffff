package stream

import (
	"context"
	"sync/atomic"
)

// teller sends a stream's credit. It has a goroutine of its own, since any use of
// a stalled connection blocks, and the pump must still end the stream in time.
type teller struct {
	*Receiver
	due    signal
	credit atomic.Int64 // the last that was given
	closed atomic.Bool  // the connection is closed

	checked, viaTopic bool // whether credit may go on the sender's subject is known, and it may not
}

// run tells until over gets whether the sender must be told to stop.
func (t *teller) run(over <-chan bool) {
	for {
		select {
		case <-t.due:
			state, credit := t.snapshot(), t.credit.Load()
			word := decimal(credit)
			if state.granting {
				word += " " + decimal(t.share.refill(t.window-state.received+credit))
			}
			t.tell(state, word)
		case stop := <-over:
			if stop {
				t.tell(t.snapshot(), stopWord)
			}
			return
		}
	}
}

// tell sends the sender a word. Each beat repeats the credit, so a loss does no harm.
func (t *teller) tell(state progress, word string) {
	conn, data := t.endpoint.conn, []byte(word)
	if s := t.endpoint.sender(state.sender); s != nil {
		s.onCredit(data)
	}
	if state.sender == "" || state.local {
		return
	}
	if !conn.IsConnected() {
		if conn.IsClosed() && !t.closed.Swap(true) {
			t.changed.raise()
		}
		return
	}
	if !t.viaTopic {
		mark := conn.LastError()
		_ = conn.PublishRequest(state.sender, t.inbox, data)
		if t.checked || !state.tapped || t.sync() != nil {
			return
		}
		// A connection keeps only its last error, so another's denial leaves the question open.
		denied := conn.DeniedSince(&mark)
		if t.checked, t.viaTopic = denied == nil, denied != nil && denied.Subject == state.sender; t.checked {
			return
		}
	}
	topic, _ := topicOf(state.sender)
	_ = conn.PublishRequest(topic, state.sender, data)
}

func (t *teller) sync() error {
	ctx, cancel := context.WithTimeout(context.Background(), t.silence())
	defer cancel()
	return t.endpoint.conn.Sync(ctx)
}
