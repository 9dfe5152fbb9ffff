package timers

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/health"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/pull"
	"github.com/patchbay-go/patchbay/wildcard"
)

const (
	// What a mover stores at once.
	maxMoving, maxMovingBytes = 256, 8 << 20
	retryDelay                = time.Second
)

// mover stores the due timers of one stream there.
type mover struct {
	timers       *Timers
	feed         *pull.Feed
	count, bytes atomic.Int64 // of those under way
	failing      atomic.Bool

	mu       sync.Mutex
	previous chan struct{} // closed once the last one has its place in the order
}

// Demand implements pull.Owner.
func (m *mover) Demand() pull.Demand {
	n := int(m.count.Load())
	if m.bytes.Load() > maxMovingBytes {
		n = maxMoving
	}
	return pull.Demand{Room: maxMoving - n, Least: maxMoving / 2, Busy: n > 0}
}

// Check implements pull.Owner.
func (m *mover) Check() { m.timers.CheckSoon() }

// Receive implements pull.Owner.
func (m *mover) Receive(due *pull.Message) {
	m.count.Add(1)
	m.bytes.Add(int64(len(due.Data)))
	m.mu.Lock()
	previous, placed := m.previous, make(chan struct{})
	m.previous = placed
	m.mu.Unlock()
	go func() {
		sent := sync.OnceFunc(func() { close(placed) })
		if previous != nil {
			<-previous
		}
		m.move(due, sent)
		sent()
		m.bytes.Add(-int64(len(due.Data)))
		m.count.Add(-1)
		due.Feed.Pull()
	}()
}

func (m *mover) move(due *pull.Message, sent func()) {
	t, timer := m.timers, format.ReadTimer(due.Header, due.Data)
	if early := time.Until(timer.Due); early > 0 { // the server's clock is ahead
		due.Retry(0, early)
		return
	}
	if wild, err := wildcard.Check(timer.Subject); err != nil || wild || strings.ContainsAny(timer.Subject[:1], "$_") {
		t.health.Warn("a message among the timers is none, and is dropped", "sequence", due.Position)
		due.Ack()
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), fault.RequestTime)
	defer cancel()
	if _, err := t.store.Put(ctx, timer.Fired(), sent); err != nil {
		if due.Retry(0, retryDelay); !fault.Transient(err) && t.life.Err() == nil {
			m.failing.Store(true)
			t.health.Report(health.Timers, fmt.Errorf("a due timer cannot be stored under %q, and waits: %w", timer.Subject, err))
		}
		return
	}
	if due.Ack(); m.failing.Swap(false) {
		t.health.Set(health.Timers, nil)
	}
}

func (m *mover) stop(ctx context.Context) {
	m.feed.Stop(ctx)
	for m.count.Load() > 0 {
		if !fault.Sleep(ctx, time.Millisecond) {
			return
		}
	}
}
