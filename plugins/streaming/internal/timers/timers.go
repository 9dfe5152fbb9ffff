// Package timers keeps delayed messages until they are due.
//
// A timer is a JetStream message schedule in a stream of its own, so a pending one costs a host
// nothing. When it is due, the server copies it to a subject for its own stream. The hosts
// that use that stream share a consumer there, and store each message where it belongs.
package timers

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/core"
	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/health"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/pull"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/store"
)

const (
	checkInterval = 5 * time.Second
	// ackWait is how long a due timer stays with a host that has died.
	ackWait = 10 * time.Second
	// newsSubject tells the hosts that a stream has its first timer.
	newsSubject = format.MembersPrefix + "timers"
)

// Timers is one host's part. It is safe for concurrent use.
type Timers struct {
	store  *store.Store
	health *health.Status
	reads  func() []string

	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	nudge   chan struct{}
	news    *nats.Subscription // once the host reads a stream

	mu     sync.Mutex
	movers map[string]*mover // by the stream that they store in
}

// Start begins to move due timers into the streams that the host writes to, and those that reads names.
func Start(s *store.Store, status *health.Status, reads func() []string) *Timers {
	t := &Timers{store: s, health: status, reads: reads, nudge: make(chan struct{}, 1), movers: map[string]*mover{}}
	t.life, t.end = context.WithCancel(context.Background())
	t.running.Go(t.watch)
	t.running.Go(t.tick)
	return t
}

// Stop finishes or hands back the due timers that the host has.
func (t *Timers) Stop(ctx context.Context) {
	t.end()
	t.running.Wait()
	if t.news != nil {
		_ = t.news.Unsubscribe() // fails only if the connection is closed
	}
	var stopping sync.WaitGroup
	for _, m := range t.list() {
		stopping.Go(func() { m.stop(ctx) })
	}
	stopping.Wait()
}

func (t *Timers) list() (list []*mover) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, m := range t.movers {
		list = append(list, m)
	}
	return list
}

// Set stores a timer for a stream, as store.Put does. It replaces a pending one with the same subject and ID.
func (t *Timers) Set(ctx context.Context, timer format.Timer, stream string, sent func()) (store.Ack, error) {
	domain, err := fault.Persist(ctx, t.store.Domain)
	if err != nil {
		return store.Ack{}, err
	}
	msg := timer.Pending(domain, stream)
	timers, err := t.store.StreamFor(ctx, domain.TimerSubjects())
	switch {
	case natsconn.HasJetStreamCode(err, fault.CodeMaxBytesRequired):
		return store.Ack{}, core.ErrUnavailable.Withf("timers need a stream with no limit, because JetStream would drop the oldest at one: %w", err)
	case err != nil:
		return store.Ack{}, err
	case !timers.Config.AllowMsgSchedules:
		return store.Ack{}, core.ErrUnavailable.Withf("timers need nats-server 2.12 or later")
	}
	t.mu.Lock()
	moving := t.movers[stream] != nil
	t.mu.Unlock()
	if !moving { // the consumer shows other hosts that the stream has timers
		if err := fault.Retry(ctx, func(ctx context.Context) error { return t.attach(ctx, timers, stream, true) }); err != nil {
			return store.Ack{}, err
		}
	}
	return t.store.Put(ctx, msg, sent)
}

// open returns the timer stream, or nil if there is none.
func (t *Timers) open(ctx context.Context) (_ jetstream.Stream, domain format.Domain, err error) {
	if domain, err = fault.Persist(ctx, t.store.Domain); err != nil {
		return nil, "", err
	}
	timers, err := t.store.Lookup(ctx, format.TimerStream)
	if fault.Missing(err) {
		return nil, domain, nil
	}
	return timers, domain, err
}

// Cancel removes a timer, if it is pending.
func (t *Timers) Cancel(ctx context.Context, subject, id string) error {
	timers, domain, err := t.open(ctx)
	if timers == nil {
		return err
	}
	return fault.Retry(ctx, func(ctx context.Context) error {
		return timers.Purge(ctx, jetstream.WithPurgeSubject(domain.WaitSubject(subject, id)))
	})
}

// Each gives use the pending timers whose subjects fit a filter, in the order of setting.
func (t *Timers) Each(ctx context.Context, filter string, use func(format.Timer) error) error {
	timers, domain, err := t.open(ctx)
	if timers == nil {
		return err
	}
	return store.Scan(ctx, timers, domain.WaitFilter(filter), func(msg *jetstream.RawStreamMsg) error {
		return use(format.ReadTimer(msg.Header, msg.Data))
	})
}

// CheckSoon looks for timers of the host's streams, ahead of the regular check.
func (t *Timers) CheckSoon() {
	select {
	case t.nudge <- struct{}{}:
	default:
	}
}

func (t *Timers) tick() {
	for fault.Sleep(t.life, pull.TickInterval(ackWait)) {
		for _, m := range t.list() {
			m.feed.Tick()
		}
	}
}

func (t *Timers) watch() {
	for interval := checkInterval; ; {
		select {
		case <-t.life.Done():
			return
		case <-t.nudge:
		case <-time.After(interval):
		}
		ctx, cancel := context.WithTimeout(t.life, fault.RequestTime)
		lastError := t.store.Conn.LastError()
		err := t.check(ctx)
		cancel()
		if denied := t.store.Conn.DeniedSince(&lastError); denied != nil && strings.HasSuffix(denied.Subject, format.TimerStream) {
			interval = time.Hour // a host need not have the right to use timers
		} else if interval = checkInterval; err != nil && len(t.list()) > 0 && t.life.Err() == nil && !fault.Transient(err) {
			t.health.Warn("the timers cannot be checked", "error", err)
		}
		fault.Sleep(t.life, fault.RetryPause)
	}
}

// check gives each of the host's streams that has timers a mover.
func (t *Timers) check(ctx context.Context) (err error) {
	_, streams := t.store.Known()
	reads := t.reads()
	if streams = append(streams, reads...); len(streams) == 0 || !t.store.Conn.IsConnected() {
		return nil
	}
	if t.news == nil && len(reads) > 0 {
		if t.news, err = t.store.Conn.Subscribe(newsSubject, func(*nats.Msg) { t.CheckSoon() }); err != nil {
			return err
		}
	}
	timers, err := t.store.JS.Stream(ctx, format.TimerStream)
	if fault.Missing(err) {
		return nil
	} else if err != nil {
		return err
	}
	for _, stream := range slices.Compact(slices.Sorted(slices.Values(streams))) {
		err = errors.Join(err, t.attach(ctx, timers, stream, false))
	}
	return err
}

// attach points a stream's mover at its consumer. It makes that if asked to, or if due timers wait for one.
func (t *Timers) attach(ctx context.Context, timers jetstream.Stream, stream string, create bool) error {
	domain, err := t.store.Domain(ctx)
	if err != nil {
		return err
	}
	c, err := timers.Consumer(ctx, stream)
	if fault.Missing(err) {
		if first, err := store.First(ctx, timers, domain.DueSubject(stream), 1); !create && first == 0 {
			return err
		}
		c, err = store.CreateConsumer(ctx, timers, jetstream.ConsumerConfig{
			Name: stream, Durable: stream, FilterSubject: domain.DueSubject(stream), AckPolicy: jetstream.AckExplicitPolicy, AckWait: ackWait,
		})
		_ = t.store.Conn.Publish(newsSubject, nil) // the hosts also look by themselves
	}
	if err == nil {
		err = t.connect(stream, c.CachedInfo())
	}
	if err != nil || create {
		return err
	}
	return store.PurgeSettled(ctx, timers, c.CachedInfo())
}

func (t *Timers) connect(stream string, c *jetstream.ConsumerInfo) (err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if m := t.movers[stream]; t.life.Err() != nil || m != nil && m.feed.Refresh(c) {
		return nil
	} else if m != nil {
		m.feed.Disown()
	}
	m := &mover{timers: t}
	if m.feed, err = pull.Open(t.store.Conn, t.store.APIPrefix, c, m, t.health); err != nil {
		return err
	}
	t.movers[stream] = m
	m.feed.Pull()
	return nil
}
