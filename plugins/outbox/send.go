package outbox

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel/propagation"
	"golang.org/x/sync/errgroup"

	"github.com/patchbay-go/patchbay/codec"
	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

const (
	// storeTime is how long a round waits for streams. What is left goes into the next.
	storeTime    = 5 * time.Second
	parallelKeys = 128
)

// send stores as many rows as it can: each key's in order, and different keys' side by side.
// A key has failed if its first row is not stored.
func (b *Box) send(ctx context.Context, rows []row) (stored []int64, failures map[string]error) {
	byKey, failures := map[string][]row{}, map[string]error{}
	var keys []string
	for _, r := range rows {
		if byKey[r.key] == nil {
			keys = append(keys, r.key)
		}
		byKey[r.key] = append(byKey[r.key], r)
	}
	ctx, cancel := context.WithTimeout(ctx, storeTime)
	defer cancel()
	var mu sync.Mutex
	var sending errgroup.Group
	sending.SetLimit(parallelKeys)
	for _, key := range keys {
		sending.Go(func() error {
			rows := byKey[key]
			if ctx.Err() != nil {
				return nil
			}
			items := make([]streaming.Item, len(rows))
			for i, r := range rows {
				items[i] = r.item(ctx)
			}
			n, err := b.streams.PublishInOrder(ctx, items)
			mu.Lock()
			defer mu.Unlock()
			for _, r := range rows[:n] {
				stored = append(stored, r.seq)
			}
			if n == 0 {
				failures[key] = fmt.Errorf("the event with seq %d, for %s: %w", rows[0].seq, rows[0].subject, err)
			}
			return nil
		})
	}
	_ = sending.Wait() // failures has the errors
	return stored, failures
}

func (r row) item(ctx context.Context) streaming.Item {
	opts := []streaming.PublishOption{streaming.ID(r.id), streaming.Header(HeaderKey, r.key)}
	var c callContext
	if r.context != "{}" && codec.Unmarshal([]byte(r.context), &c) == nil {
		// Telemetry reads the trace from the context. Without it, the headers pass the trace on.
		ctx = propagation.TraceContext{}.Extract(core.WithAllMeta(ctx, c.Meta.All()), c.Trace)
		for name, value := range c.Trace {
			opts = append(opts, streaming.Header(name, value))
		}
	}
	return streaming.Item{Context: ctx, Subject: r.subject, Value: core.Raw(r.body), Options: opts}
}
