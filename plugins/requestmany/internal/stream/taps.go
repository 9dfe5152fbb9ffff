package stream

import (
	"sync"

	"github.com/nats-io/nats.go"
)

// taps listen on topics for the credit of callers that may publish nowhere
// else. Hosts ignore such a message, since its reply subject is Patchbay's own.
type taps struct {
	mu      sync.Mutex
	byTopic map[string]*tap
}

type tap struct {
	sub   *nats.Subscription
	topic string
	users int
}

func (s *Sender) tapTopic(topic string) error {
	e := s.endpoint
	e.taps.mu.Lock()
	defer e.taps.mu.Unlock()
	t := e.taps.byTopic[topic]
	if t == nil {
		sub, err := e.conn.Subscribe(topic, func(msg *nats.Msg) {
			if to := e.sender(msg.Reply); to != nil {
				to.onCredit(msg.Data)
			}
		})
		if err != nil {
			return err
		}
		if e.taps.byTopic == nil {
			e.taps.byTopic = map[string]*tap{}
		}
		t = &tap{sub: sub, topic: topic}
		e.taps.byTopic[topic] = t
	}
	t.users++
	s.tap.Store(t)
	return nil
}

func (s *Sender) untap() {
	t, all := s.tap.Swap(nil), &s.endpoint.taps
	if t == nil {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if t.users--; t.users == 0 {
		_ = t.sub.Unsubscribe() // fails only if it has ended already
		delete(all.byTopic, t.topic)
	}
}
