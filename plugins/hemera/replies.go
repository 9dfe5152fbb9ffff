package hemera

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/core/driver"
)

// Unlimited makes Replies listen until its deadline, like maxMessages$: -1.
const Unlimited = -1

// kindReplies is the kind of a call with many replies.
var kindReplies = driver.NewKind("stream", driver.LongLived)

// collector sends an envelope and takes its replies.
type collector func(ctx context.Context, nc *nats.Conn, req *driver.Message, envelope []byte) error

// Replies acts on a listed topic and yields count replies, like Hemera's
// expectedMessages$. An error reply is yielded and counted, and ends nothing.
// Hemera marks no reply as the last, so if the deadline comes first, the last
// thing yielded is context.DeadlineExceeded. The call is made when the loop
// starts, and always goes through NATS.
func Replies[T any](ctx context.Context, b *Bridge, pattern string, in any, count int, opts ...core.CallOption) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		var zero T
		if !b.lists(topicOf(pattern)) || count < 1 && count != Unlimited {
			yield(zero, driver.Refuse(core.ErrInvalid, "Replies needs a pattern on a listed topic, and a count above zero or Unlimited"))
			return
		}
		got, more := 0, true
		collect := func(ctx context.Context, nc *nats.Conn, req *driver.Message, envelope []byte) error {
			take := func(msg *nats.Msg) {
				keepMeta(ctx, req, msg.Data)
				got++
				more = yield(decode[T](msg.Data)) && got != count
			}
			sub, err := nc.SubscribeSync(nc.NewInbox())
			if err != nil {
				return err
			}
			defer func() { _ = sub.Unsubscribe() }() // fails only on a closed connection
			for err = nc.PublishRequest(req.Topic, sub.Subject, envelope); err == nil && more; {
				var msg *nats.Msg
				if msg, err = sub.NextMsgWithContext(ctx); err == nil {
					take(msg)
				}
			}
			// A slow loop loses nothing that has arrived.
			for n, _, _ := sub.Pending(); n > 0 && more && errors.Is(err, context.DeadlineExceeded); n-- {
				if msg, err := sub.NextMsg(time.Second); err == nil {
					take(msg)
				}
			}
			if !more {
				return nil
			}
			return fmt.Errorf("after %d replies: %w", got, err)
		}
		own := []core.CallOption{core.Attach(kindReplies, driver.OtherHosts, collector(collect))}
		if err := b.host.Act(ctx, pattern, in, nil, slices.Concat(opts, own)...); more {
			yield(zero, cmp.Or(err, error(core.ErrInvalid.Withf("an option or a middleware kept the call from NATS"))))
		}
	}
}

func decode[T any](reply []byte) (value T, _ error) {
	result, err := readReply(reply)
	if err != nil {
		return value, err
	}
	if raw, ok := any(&value).(*core.Raw); ok {
		*raw = result
	} else if err := codec.Unmarshal(result, &value); err != nil {
		return value, core.ErrInternal.Withf("the reply does not fit the result: %w", err)
	}
	return value, nil
}
