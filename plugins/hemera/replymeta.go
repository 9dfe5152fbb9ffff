package hemera

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"
	"sync"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// callerHeader tells an action which call of its own host waits for the reply's meta.
const callerHeader = "Hemera-Caller"

type metaTarget struct{ into *map[string]string }

// ReplyMeta stores the reply's meta in *into: what was sent, with the handler's
// changes. It is nil if no reply came. core.WithAllMeta passes it on to further
// calls, as Hemera does for those made in a callback. With Replies it is each reply's in turn.
func ReplyMeta(into *map[string]string) core.CallOption { return core.Attach(metaTarget{into}) }

// SetReplyMeta is a Hemera handler's assignment to this.meta$: the replies that
// follow, errors too, carry value under key. Nested calls do not; use core.WithMeta.
func SetReplyMeta(ctx context.Context, key string, value any) error {
	r, err := replierOf(ctx, "SetReplyMeta")
	if err != nil {
		return err
	}
	if slices.Contains(reservedKeys, key) {
		return core.ErrInternal.Withf("the meta key %q is taken", key)
	}
	data, err := codec.Marshal(value)
	if err != nil { // its text may quote the value
		return core.ErrInternal.Withf("meta of type %T cannot be encoded", value)
	}
	r.meta.mu.Lock()
	defer r.meta.mu.Unlock()
	if r.meta.changes == nil {
		r.meta.changes = object{}
	}
	r.meta.changes[key] = data
	return nil
}

// replyMeta is the meta that a handler's replies carry.
type replyMeta struct {
	mu       sync.Mutex
	received json.RawMessage // an object, or nil until the call is served
	changes  object
}

func (m *replyMeta) reset(received json.RawMessage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.received, m.changes = received, nil
}

func (m *replyMeta) encoded() json.RawMessage {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.changes) == 0 {
		return m.received
	}
	merged, _ := read[object](m.received)
	if merged == nil {
		merged = object{}
	}
	maps.Copy(merged, m.changes)
	return encode(merged)
}

// keep gives the caller a reply's meta, in the trace of its own context.
func (t metaTarget) keep(ctx context.Context, data json.RawMessage) {
	meta, _ := read[object](data)
	*t.into = importMeta(meta)
	for _, key := range []string{metaTrace, metaSpan} {
		if value := core.Meta(ctx, key); value != "" {
			(*t.into)[key] = value
		}
	}
}

// keepMeta serves ReplyMeta for a reply that came over NATS.
func keepMeta(ctx context.Context, req *driver.Message, reply []byte) {
	if target, ok := driver.Find[metaTarget](req.Values); ok {
		fields, _ := read[object](reply)
		target.keep(ctx, fields["meta"])
	}
}

// awaitMeta serves ReplyMeta for a call that may go to the host's own action, and so get no envelope.
func (b *Bridge) awaitMeta(ctx context.Context, req *core.Request, next core.Handler, target metaTarget) (any, error) {
	if target.into == nil || req.Kind == core.KindEvent || !b.lists(req.Topic) {
		return nil, driver.Refuse(core.ErrInvalid, "ReplyMeta needs a map to fill, and an act on a listed topic")
	}
	*target.into = nil
	token, own := rand.Text(), &replyMeta{}
	b.callers.Store(token, own)
	defer b.callers.Delete(token)
	req.SetHeader(callerHeader, token)
	result, err := next(ctx, req)
	answered := err == nil || len(core.AsError(err).Hops) > 0
	if data := own.encoded(); data != nil && answered {
		target.keep(ctx, data)
	}
	return result, err
}

// metaForCaller returns where an action puts the meta for a call of its own host.
func (b *Bridge) metaForCaller(ctx context.Context, req *core.Request) *replyMeta {
	waiting, _ := b.callers.Load(req.Header.Get(callerHeader))
	own, ok := waiting.(*replyMeta)
	if !ok {
		return &replyMeta{}
	}
	own.reset(encode(exportMeta(core.AllMeta(ctx))))
	return own
}
