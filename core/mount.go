package core

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/patchbay-go/patchbay/core/driver"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/patchbay-go/patchbay/codec"
)

// Mount adapts a NATS micro handler for Add. Unless it is given a Queue, the route
// joins micro's default queue group, and so shares the load with the service that the
// handler came from. The handler gets the body as it was sent, and plain clients get
// its errors as it gave them.
//
// It may respond after it has returned, until the call's deadline. Unlike in
// micro, it runs concurrently unless the route has a Limit.
func Mount(handler micro.Handler) Handler { return mount{handler}.handle }

type mount struct{ micro.Handler }

// isMounted recognises a result of Mount by its code, since a function can carry no other mark.
func isMounted(h Handler) bool {
	return reflect.ValueOf(h).Pointer() == reflect.ValueOf(mount{}.handle).Pointer()
}

func (handler mount) handle(ctx context.Context, req *Request) (any, error) {
	m := &mounted{req: req, answer: make(chan mountedAnswer, 1)}
	if handler.Handle(m); req.Kind == KindEvent {
		return nil, nil
	}
	if len(m.answer) == 0 {
		select {
		case a := <-m.answer:
			return a.result(req)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return (<-m.answer).result(req)
}

func (a mountedAnswer) result(req *Request) (any, error) {
	if req.call != nil {
		req.call.replyHeader = a.msg.Header
	}
	return Raw(a.msg.Data), a.err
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
	return m.respond(nil, driver.MicroError(code, description, data), opts)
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
