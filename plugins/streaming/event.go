package streaming

import (
	"cmp"
	"context"
	"reflect"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/reader"
	"github.com/patchbay-go/patchbay/wildcard"
)

// Event is a stored subject with a Go type, which publishers and handlers
// share. With core.Raw as its type, the body is any bytes.
type Event[T any] struct{ subject string }

// Define returns a typed event. A bad subject is reported by Publish and On.
func Define[T any](subject string) *Event[T] { return &Event[T]{subject} }

// Subject returns the subject as it was given.
func (e *Event[T]) Subject() string { return e.subject }

// Publish stores the event, as Streams.Publish does.
func (e *Event[T]) Publish(ctx context.Context, host *core.Host, event T, opts ...PublishOption) (Ack, error) {
	s, err := of(host)
	if err != nil {
		return Ack{}, nested(err)
	}
	return s.Publish(ctx, e.subject, event, opts...)
}

// PublishAsync stores the event, as Streams.PublishAsync does.
func (e *Event[T]) PublishAsync(ctx context.Context, host *core.Host, event T, opts ...PublishOption) *Receipt {
	s, err := of(host)
	if err != nil {
		return failed(err)
	}
	return s.PublishAsync(ctx, e.subject, event, opts...)
}

// Cancel removes a pending timer, as Streams.Cancel does.
func (e *Event[T]) Cancel(ctx context.Context, host *core.Host, id string) error {
	s, err := of(host)
	if err != nil {
		return nested(err)
	}
	return s.Cancel(ctx, e.subject, id)
}

// Group is an option for On that sets Subscription.Group. A handler that names its group keeps
// its position when it moves to another service, and can share a process with another of the same event.
func Group(name string) core.RouteOption { return groupOption{core.Attach(), name} }

type groupOption struct {
	core.RouteOption
	name string
}

// On handles the event with the default Subscription, or with a Group.
func (e *Event[T]) On(host *core.Host, handle func(context.Context, T) error, opts ...core.RouteOption) (*Sub, error) {
	return e.Subscribe(context.Background(), host, Subscription{}, handle, opts...)
}

// Subscribe handles the event, before or after the host starts. The
// subscription's Subject can be empty, or narrow the event's wildcard. If T has
// a Validate() error method, it runs before handle. The options apply to the
// handler's route, which is local to the host.
func (e *Event[T]) Subscribe(ctx context.Context, host *core.Host, o Subscription, handle func(context.Context, T) error, opts ...core.RouteOption) (_ *Sub, err error) {
	defer func() { err = nested(err) }()
	s, err := of(host)
	if err != nil {
		return nil, err
	}
	switch o.Subject = cmp.Or(o.Subject, e.subject); {
	case handle == nil:
		return nil, core.ErrInvalid.Withf("the handler is nil")
	case !wildcard.Covers(e.subject, o.Subject):
		return nil, core.ErrInvalid.Withf("subject %q is not within the event's, %q", o.Subject, e.subject)
	case o.Pattern != "" || o.Forward:
		return nil, core.ErrInvalid.Withf("only a bridged subscription can have Pattern or Forward")
	}
	for _, opt := range opts {
		if named, ok := opt.(groupOption); ok {
			if o.Group = named.name; o.Group == "" {
				return nil, core.ErrInvalid.Withf("the group's name is empty")
			}
		}
	}
	topic := topicOf(o.Subject)
	sub, err := s.newSub(o, reflect.TypeFor[T](), func(sub *Sub, a *reader.Attempt) error {
		m := driver.Message{Topic: topic, Body: a.Data, Route: sub.route}
		if a.Subject != o.Subject {
			m.Topic = topicOf(a.Subject)
		}
		return s.deliver(&m, a)
	})
	if err != nil {
		return nil, err
	}
	// The consumer keeps bridged messages, and other subscriptions, off this route. With
	// a cmd, it is no special case of a bridged action, whose guards it would inherit.
	pattern := patternOf(o.Subject) + ",cmd:stored,consumer:" + quote(sub.Name())
	return s.add(ctx, sub, func(own []core.RouteOption) (*core.Route, error) {
		return host.Add(pattern, func(ctx context.Context, req *core.Request) (any, error) {
			event, err := decode[T](req)
			if err != nil {
				return nil, err
			}
			if a := reader.AttemptFrom(ctx); a != nil {
				a.Decoded = true
			}
			return core.Raw(nil), handle(ctx, event) // nobody reads a result, so none is encoded
		}, append(append(own, core.Attach(driver.Types{In: reflect.TypeFor[T](), Out: nil})), opts...)...)
	})
}

func decode[T any](req *core.Request) (event T, err error) {
	if raw, ok := any(&event).(*core.Raw); ok {
		*raw = append(*raw, req.Body...) // the original is kept for a dead letter
	} else if len(req.Body) == 0 {
		err = errEmpty
	} else if err = req.Decode(&event); err != nil {
		err = ErrParse.Withf("%w", err)
	}
	return event, err
}
