package core

import (
	"context"
	"errors"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/patchbay-go/patchbay/codec"
)

// Mount adapts a NATS micro handler for Add. It may respond after it has
// returned, until the call's deadline. Unlike in micro, it runs concurrently
// unless the route has a Limit.
func Mount(handler micro.Handler) Handler {
	return func(ctx context.Context, req *Request) (any, error) {
		m := &mounted{req: req, answer: make(chan mountedAnswer, 1)}
		handler.Handle(m)
		if req.Kind == KindEvent {
			return nil, nil
		}
		var a mountedAnswer
		select {
		case a = <-m.answer:
		default:
			select {
			case a = <-m.answer:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		if req.call != nil {
			req.call.to.header = a.msg.Header
		}
		return Raw(a.msg.Data), a.err
	}
}

type mountedAnswer struct {
	msg *nats.Msg
	err error
}

type mounted struct {
	req    *Request
	answer chan mountedAnswer
}

func (m *mounted) Data() []byte           { return m.req.Body }
func (m *mounted) Headers() micro.Headers { return micro.Headers(m.req.Header) }
func (m *mounted) Subject() string        { return m.req.Topic }
func (m *mounted) Reply() string          { return m.req.Reply }

func (m *mounted) Respond(data []byte, opts ...micro.RespondOpt) error {
	return m.respond(slices.Clone(data), nil, opts)
}

func (m *mounted) RespondJSON(v any, opts ...micro.RespondOpt) error {
	data, err := codec.Marshal(v)
	if err != nil {
		return micro.ErrMarshalResponse
	}
	return m.respond(data, nil, opts)
}

func (m *mounted) Error(code, description string, data []byte, opts ...micro.RespondOpt) error {
	return m.respond(nil, serviceError(code, description, data), opts)
}

func (m *mounted) respond(data []byte, err error, opts []micro.RespondOpt) error {
	msg := &nats.Msg{Data: data}
	for _, opt := range opts {
		opt(msg)
	}
	select {
	case m.answer <- mountedAnswer{msg, err}:
		return nil
	default:
		return errors.New("the request already has a response")
	}
}
