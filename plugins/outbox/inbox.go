package outbox

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/plugins/streaming"
)

// Handler makes an event's writes in tx, which it must not end. An error rolls them back.
type Handler[T any] func(ctx context.Context, tx *sql.Tx, event T) error

// On handles an event in a transaction that also records it, so that the handler's writes
// take effect once, however often the event comes. Each Key's events come in order, across replicas.
func On[T any](box *Box, event *streaming.Event[T], handle Handler[T], opts ...core.RouteOption) (*streaming.Sub, error) {
	o := streaming.Subscription{OrderBy: "header:" + HeaderKey}
	if box.cfg.Dialect != SQLite { // which has one writer at a time
		o.Concurrency = 8
	}
	return Subscribe(context.Background(), box, event, o, handle, opts...)
}

// Subscribe is On with a Subscription of your own, which also decides the order.
func Subscribe[T any](ctx context.Context, box *Box, event *streaming.Event[T], o streaming.Subscription, handle Handler[T], opts ...core.RouteOption) (*streaming.Sub, error) {
	if handle == nil || o.ManualAck {
		return nil, core.ErrInvalid.Withf("the outbox needs a handler, and acknowledges events itself")
	}
	// On a running host, the first event can come before Subscribe has returned.
	var consumer string
	named := make(chan struct{})
	defer close(named)
	sub, err := event.Subscribe(ctx, box.host, o, func(ctx context.Context, value T) error {
		<-named
		d := streaming.DeliveryFrom(ctx)
		if d == nil {
			return core.ErrInvalid.Withf("the call is not a delivery of %s", event.Subject())
		}
		return box.InTx(ctx, func(tx *sql.Tx) error {
			// A copy that is being handled elsewhere makes this wait for that transaction's end.
			result, err := tx.ExecContext(ctx, box.sql.markHandled, consumer, identityOf(d))
			if err != nil {
				return fmt.Errorf("recording the event: %w", err)
			}
			if n, err := result.RowsAffected(); err != nil || n == 0 {
				return err
			}
			return handle(ctx, tx, value)
		})
	}, opts...)
	if err == nil {
		consumer = sub.Name()
	}
	return sub, err
}

// identityOf is what an event's copies share. Another publisher's ID is not enough, since it can be used again.
func identityOf(d *streaming.Delivery) string {
	if strings.HasPrefix(d.ID, idPrefix) && d.Header.Get(HeaderKey) != "" {
		return d.ID
	}
	return fmt.Sprintf("%d@%d", d.Sequence, d.Time.UnixNano())
}

// pruneRows is how many records one statement removes, so that it holds no lock for long.
const pruneRows = 5000

// prune forgets the events that were handled longer ago than Config.Remember.
func (b *Box) prune(ctx context.Context) {
	for {
		wait := min(max(b.cfg.Remember/10, 100*time.Millisecond), 10*time.Minute)
		if n, err := b.pruneOnce(ctx); err != nil && ctx.Err() == nil {
			b.host.Logger().Warn("the outbox cannot prune its record of handled events", "error", err)
		} else if n == pruneRows {
			wait = 10 * time.Millisecond
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
}

func (b *Box) pruneOnce(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, roundTime)
	defer cancel()
	result, err := b.DB().ExecContext(ctx, b.sql.pruneHandled, b.cfg.Remember.Seconds(), pruneRows)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}
