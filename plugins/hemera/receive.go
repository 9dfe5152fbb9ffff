package hemera

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// exchange is a request that has arrived, with the way back to its caller.
type exchange struct {
	bridge         *Bridge
	topic, subject string
	env            envelope
	meta           replyMeta

	mu       sync.Mutex
	streamed bool  // Next has sent a reply
	original error // the handler's own error, with its properties
}

func (b *Bridge) receive(g *group, msg *nats.Msg) {
	// A reply on a topic is no valid request, and would stop a Node service there.
	if msg.Reply != "" && (b.lists(msg.Reply) || !b.host.Driver().CanAnswer(msg.Reply)) {
		b.warn("message refused", g.topic, errors.New("its reply subject is a topic"))
		return
	}
	env, failure := readEnvelope(msg.Data)
	x := &exchange{bridge: b, topic: g.topic, subject: msg.Reply, env: env, meta: replyMeta{received: env.Meta}}
	// A group of listeners alone leaves acts to others, unless it has taken them from Hemera's.
	answers := msg.Reply != "" && (g.actions.Load() > 0 || g.queue == sharedQueue(g.topic))
	if failure != nil {
		if b.warn("message refused", g.topic, failure); answers {
			x.finish(nil, failure)
		}
		return
	}
	// It has no Reply, where another plugin might write something other than envelopes.
	m := driver.Message{Topic: msg.Subject, Body: unwrapStored(msg.Subject, env.Pattern), Queue: g.queue}
	readContext(&env, &m)
	switch info, _ := read[object](env.Request); {
	case msg.Reply == "" || text(info["type"]) == typeEvent:
		m.Kind, m.Wait = core.KindEvent, true
		if b.host.Driver().Receive(m, driver.Address{}); answers {
			x.finish(nil, nil)
		}
	case answers:
		if ms, _ := read[float64](info["timeout"]); ms > 0 {
			m.Deadline = driver.Now() + time.Duration(min(ms, 1e12)*float64(time.Millisecond))
		}
		m.Context = context.WithValue(context.Background(), exchangeKey{}, x)
		b.host.Driver().Receive(m, driver.Address{Responder: x})
	}
}

type exchangeKey struct{}

// Respond implements driver.Responder.
func (x *exchange) Respond(_ driver.Address, r driver.Reply) {
	x.finish(r.Body, r.Err)
	r.Release()
}

// finish sends the handler's outcome.
func (x *exchange) finish(result core.Raw, failure *core.Error) {
	x.mu.Lock()
	streamed, original := x.streamed, x.original
	x.mu.Unlock()
	if failure == nil {
		if streamed && (len(result) == 0 || string(result) == "null") {
			return // Node would take it for one more reply
		}
		failure = x.send(json.RawMessage(result), nil)
	} else {
		failure = x.send(nil, x.bridge.writeError(failure, original, x.topic))
	}
	if failure != nil {
		x.bridge.warn("reply not sent", x.topic, failure)
		_ = x.send(nil, x.bridge.writeError(failure, nil, x.topic)) // the caller's timeout is all that is left
	}
}

func (x *exchange) send(result, failure json.RawMessage) *core.Error {
	if len(result) == 0 {
		result = nil
	} else if !json.Valid(result) {
		return core.ErrInternal.Withf("the result is not JSON")
	}
	data := encode(reply{x.meta.encoded(), x.env.Trace, x.env.Request, result, failure})
	nc := x.bridge.host.Conn()
	switch err := nc.Publish(x.subject, data); {
	case errors.Is(err, nats.ErrMaxPayload):
		return core.ErrTooLarge.Withf("the reply has %d bytes, and the limit is %d", len(data), nc.MaxPayload())
	case err != nil:
		return core.ErrUnavailable.Withf("%w", err)
	}
	return nil
}
