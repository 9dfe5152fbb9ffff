package hemera

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// inherited are the members that every JavaScript object has. Hemera looks
// routing values up in plain objects, and stops when it finds one of these.
var inherited = []string{
	"constructor", "hasOwnProperty", "isPrototypeOf", "propertyIsEnumerable", "toLocaleString", "toString", "valueOf",
	"__proto__", "__defineGetter__", "__defineSetter__", "__lookupGetter__", "__lookupSetter__",
}

var epoch = time.Now()

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// calling sees every call that the host makes, also those that no transport gets.
func (b *Bridge) calling(next core.Handler) core.Handler {
	return func(ctx context.Context, req *core.Request) (any, error) {
		if subject, ok := strings.CutPrefix(req.Topic, durablePrefix); ok && req.Kind == core.KindDurable && b.lists(subject) {
			// A stored message that is being forwarded names its topic, and does not go to the subject.
			if message, _ := read[object](req.Body); text(message["topic"]) != req.Topic {
				return nil, driver.Refuse(core.ErrInvalid, "a durable publish on the Hemera topic %q has no envelope, which would stop a Node service", subject)
			}
		}
		if target, ok := core.Attached[metaTarget](req); ok {
			return b.awaitMeta(ctx, req, next, target)
		}
		return next(ctx, req)
	}
}

// Send implements driver.Transport.
func (b transport) Send(ctx context.Context, m driver.Message, _ driver.Target) driver.Reply {
	ctx, cancel := context.WithTimeout(ctx, m.Deadline-driver.Now())
	defer cancel()
	body, err := b.send(ctx, &m)
	if err != nil {
		return driver.Reply{Err: core.AsError(err)}
	}
	return driver.Reply{Body: body}
}

func (b *Bridge) send(ctx context.Context, req *driver.Message) ([]byte, error) {
	collect, many := driver.Find[collector](req.Values)
	if req.Kind != core.KindAct && !req.Kind.Has(driver.OneWay) && !many {
		return nil, driver.Refuse(core.ErrInvalid, "Hemera has no %s calls; on topic %q use hemera.Replies", req.Kind, req.Topic)
	}
	data, err := writeEnvelope(req)
	if err != nil {
		return nil, err
	}
	nc := b.host.Conn()
	switch {
	case nc == nil || !nc.IsConnected():
		return nil, driver.Refuse(core.ErrUnavailable, "the host is not connected")
	case int64(len(data)) > nc.MaxPayload():
		return nil, driver.Refuse(core.ErrTooLarge, "the request has %d bytes in its envelope, and the limit is %d", len(data), nc.MaxPayload())
	}
	before := nc.LastError()
	var msg *nats.Msg
	switch {
	case req.Kind == core.KindEvent:
		err = nc.Publish(req.Topic, data)
	case many:
		err = collect(ctx, nc, req, data)
	default:
		if msg, err = nc.RequestWithContext(ctx, req.Topic, data); err == nil {
			keepMeta(ctx, req, msg.Data)
			return readReply(msg.Data)
		}
	}
	switch {
	case err == nil:
		return nil, nil
	case errors.Is(err, nats.ErrNoResponders):
		return nil, driver.Refuse(core.ErrUnavailable, "nobody serves topic %q", req.Topic)
	case errors.Is(err, ctx.Err()):
		if denied := b.host.Driver().Conn().DeniedSince(&before); denied != nil && denied.Subject == req.Topic {
			return nil, core.ErrForbidden.Withf("%w", denied)
		}
		return nil, err
	}
	return nil, core.ErrUnavailable.Withf("%w", err)
}

func writeEnvelope(req *driver.Message) ([]byte, error) {
	message, _ := read[object](req.Body)
	_, routing, err := driver.ParsePattern(req.Pattern)
	if message == nil || err != nil {
		return nil, driver.Refuse(core.ErrInvalid, "the message is not a JSON object with a pattern")
	}
	if own, taken := message["topic"]; taken && text(own) != req.Topic {
		return nil, driver.Refuse(core.ErrInvalid, `Hemera routes by the field "topic", so the payload cannot have its own`)
	}
	if message["topic"] = encode(req.Topic); req.Kind == core.KindDurable && strings.HasPrefix(req.Topic, durablePrefix) {
		wrapStored(message)
	}
	// Node logs the method, so unlike Node's it has none of the payload's values.
	var method []string
	for _, f := range routing {
		value, isText := read[string](f.Value)
		if !isText {
			value = string(f.Value)
		}
		method = append(method, f.Key+":"+value)
	}
	slices.Sort(method)
	if err := checkMessage(message, routing); err != nil {
		return nil, err
	}
	delegate, err := delegateOf(req.Header)
	if err != nil {
		return nil, err
	}
	info := requestInfo{ID: rand.Text(), Type: typeEvent, Service: req.Topic, Method: strings.Join(method, ",")}
	if req.Kind != core.KindEvent {
		info.Type, info.Timeout = typeRequest, max(milliseconds(req.Deadline-driver.Now()), 0.001)
	}
	meta, t := writeContext(req)
	t.Service, t.Method, t.Timestamp = info.Service, info.Method, milliseconds(time.Since(epoch))
	return encode(envelope{encode(message), encode(meta), delegate, encode(t), encode(info)}), nil
}

// checkMessage refuses what a Node service cannot take.
func checkMessage(message object, routing []driver.Field) error {
	for key := range message {
		if strings.HasSuffix(key, "$") {
			// Node's callers never send one, so a handler that passes its message on would obey it.
			return driver.Refuse(core.ErrInvalid, "field %q ends in $, like Hemera's options; use Patchbay's option instead", key)
		}
		if slices.Contains(inherited, key) {
			return driver.Refuse(core.ErrInvalid, "field %q is a member of JavaScript's Object, which could stop a Node service", key)
		}
	}
	if cmd := message["cmd"]; isObject(cmd) || bytes.HasPrefix(cmd, []byte("[")) {
		return driver.Refuse(core.ErrInvalid, `field "cmd" is an object or an array, which could stop a Node service`)
	}
	for _, f := range append(routing, driver.Field{Key: "cmd"}) {
		if slices.Contains(inherited, text(message[f.Key])) {
			return driver.Refuse(core.ErrInvalid, "field %q names a member of JavaScript's Object, which would stop a Node service", f.Key)
		}
	}
	return nil
}
