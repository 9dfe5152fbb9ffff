package outbox

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/core/driver"
)

const (
	// A round takes this much from the table.
	maxRows, maxBytes = 1000, 8 << 20
	// roundTime bounds a round. It is less than PostgreSQL lets the relay's transaction idle.
	roundTime = 20 * time.Second

	// No database/sql driver reports a commit. So after a Publish the relay looks
	// often, at first every minPoll and then every maxPoll, for as long as watchFor.
	minPoll, maxPoll, watchFor = time.Millisecond, 20 * time.Millisecond, time.Minute

	// A key whose event cannot be stored is left out for retryAfter, as are up to maxHeld others.
	retryAfter, maxHeld = time.Second, 1000
)

// relay moves events from the table to their streams. It keeps no position: it takes the
// first rows and removes them once they are stored, so a late commit cannot be skipped.
// Streams drop the copies that a crash or a second relay sends.
type relay struct {
	*Box

	wake      chan struct{}
	published atomic.Int64 // when this host last did, on the clock of driver.Now
	failure   atomic.Pointer[error]
	held      map[string]heldKey
	limit     int // rows for the next round
}

type heldKey struct {
	until time.Time
	why   error
}

func newRelay(b *Box) *relay {
	return &relay{Box: b, wake: make(chan struct{}, 1), held: map[string]heldKey{}, limit: maxRows}
}

// expect says that a commit is near.
func (r *relay) expect() {
	now := driver.Now()
	if last := time.Duration(r.published.Swap(int64(now))); last == 0 || now-last > 4*minPoll {
		select {
		case r.wake <- struct{}{}:
		default:
		}
	}
}

func (r *relay) interval() time.Duration {
	last := time.Duration(r.published.Load())
	if since := driver.Now() - last; last != 0 && since < watchFor {
		return min(max(since/4, minPoll), maxPoll, r.cfg.Poll)
	}
	return r.cfg.Poll
}

func (r *relay) run(ctx context.Context) {
	for {
		err := r.drain(ctx)
		if ctx.Err() != nil {
			return
		}
		wait, wake := r.interval(), r.wake
		if err != nil {
			wait, wake = retryAfter, nil
		}
		select {
		case <-time.After(wait):
		case <-wake:
		case <-ctx.Done():
		}
	}
}

// flush is a stopping host's last try. What is left stays in the table for another replica or the next start.
func (r *relay) flush(ctx context.Context) {
	if r.published.Load() != 0 && r.host.Conn().IsConnected() {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
		defer cancel()
		_ = r.drain(ctx) // it has logged why
	}
}

// drain relays for as long as there are events, and no other replica is at it.
func (r *relay) drain(ctx context.Context) error {
	more, err := r.waiting(ctx)
	if err == nil && !more {
		clear(r.held)
	}
	for more && err == nil {
		more, err = r.round(ctx)
		r.report(ctx, err)
	}
	r.report(ctx, err)
	return err
}

func (r *relay) waiting(ctx context.Context) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, roundTime)
	defer cancel()
	err := r.DB().QueryRowContext(ctx, r.sql.waiting).Scan(new(int64))
	if errors.Is(err, sql.ErrNoRows) {
		return false, nil
	}
	return err == nil, err
}

// database is a *sql.DB or a *sql.Tx.
type database interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	ExecContext(context.Context, string, ...any) (sql.Result, error)
}

func (r *relay) round(ctx context.Context) (moved bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, roundTime)
	defer cancel()
	if r.sql.lead == "" { // a transaction would keep SQLite's one writer waiting for NATS
		return r.move(ctx, r.DB())
	}
	err = r.inTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted}, func(tx *sql.Tx) error {
		var leads bool
		if err := tx.QueryRowContext(ctx, r.sql.lead).Scan(&leads); err != nil || !leads {
			return err
		}
		moved, err = r.move(ctx, tx)
		return err
	})
	return moved, err
}

func (r *relay) move(ctx context.Context, db database) (bool, error) {
	now, skipped := time.Now(), []string{}
	for key, h := range r.held {
		if h.until.After(now) {
			skipped = append(skipped, key)
		}
	}
	rows, err := r.read(ctx, db, skipped)
	if err != nil {
		return false, err
	}
	stored, failures := r.send(ctx, rows)
	maps.DeleteFunc(r.held, func(_ string, h heldKey) bool { return !h.until.After(now) })
	for key, why := range failures {
		if len(r.held) < maxHeld {
			r.held[key] = heldKey{time.Now().Add(retryAfter), why}
		} else if len(stored) == 0 {
			return false, why
		}
	}
	if len(stored) > 0 {
		_, err = db.ExecContext(ctx, r.sql.remove, jsonOf(stored))
	}
	return len(stored) > 0, err
}

func jsonOf[T int64 | string](list []T) string {
	text, _ := json.Marshal(list) // only numbers or text
	return string(text)
}

func (r *relay) read(ctx context.Context, db database, skipped []string) (list []row, err error) {
	rows, err := db.QueryContext(ctx, r.sql.next, jsonOf(skipped), r.limit)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	size := 0
	for size < maxBytes && rows.Next() {
		var e row
		if err := rows.Scan(&e.seq, &e.id, &e.subject, &e.key, &e.context, &e.body); err != nil {
			return nil, err
		}
		list, size = append(list, e), size+len(e.body)+len(e.context)
	}
	// The database sends rows that are not read too, so large events are asked for in smaller numbers.
	if r.limit = min(2*r.limit, maxRows); size >= maxBytes {
		r.limit = len(list)
	}
	return list, rows.Err()
}

// report keeps what the health check says, and logs when that changes.
func (r *relay) report(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	if err == nil && len(r.held) > 0 {
		err = r.held[slices.Min(slices.Collect(maps.Keys(r.held)))].why
	}
	if err == nil {
		if r.failure.Swap(nil) != nil {
			r.host.Logger().Info("the outbox relays events again")
		}
	} else if r.failure.Swap(&err) == nil {
		r.host.Logger().Warn("events wait in the outbox", "error", err)
	}
}

func (r *relay) health(context.Context) error {
	if err := r.failure.Load(); err != nil {
		return driver.Degraded{Err: fmt.Errorf("events wait in the outbox: %w", *err)} // they are safe there
	}
	return nil
}
