package reader

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/patchbay-go/patchbay/natsconn"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/fault"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/format"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/group"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/health"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/loss"
	"github.com/patchbay-go/patchbay/plugins/streaming/internal/store"
	"github.com/patchbay-go/patchbay/wildcard"
)

const (
	// maxWatchInterval is the longest that a deletion or a loss goes unnoticed.
	maxWatchInterval = 5 * time.Second
	// purgeInterval separates two purges of settled replays, each of which can cost the server a block file.
	purgeInterval = 2 * time.Second
	// mappingInterval separates two looks at where the server sends the subject.
	mappingInterval = time.Minute
	// briefly bounds a request that nothing depends on.
	briefly = time.Second
	// maxGaps is the most deleted sequences that a stream is asked to list.
	maxGaps = 100_000
	// maxReturned bounds a stored position's list of messages that were handed back.
	maxReturned = 2048
)

// tracker keeps the subscription's consumer in place, records its position, and reports what was lost.
type tracker struct {
	r       *Reader
	nudge   chan struct{}
	stream  atomic.Pointer[jetstream.Stream]
	found   atomic.Pointer[format.Bookmark] // by attach, until this member first pulls
	letters atomic.Uint64                   // dead ones of this subscription, at the last check

	// Guarded by mu once the watch runs.
	mu              sync.Mutex
	position, saved format.Position
	inFlightLimit   int // the server's, if it is below the setting
	replaying       bool
	purged, traced  time.Time
	mayNotTrace     bool
}

func (t *tracker) checkSoon() {
	select {
	case t.nudge <- struct{}{}:
	default:
	}
}

// watch checks the consumer now and then, and whenever something looks wrong.
func (t *tracker) watch() {
	r := t.r
	interval := min(max(r.cfg.AckWait, 2*fault.RetryPause), maxWatchInterval)
	timer := time.NewTimer(interval)
	defer timer.Stop()
	for failures := 0; ; {
		select {
		case <-r.intake.Done():
			return
		case <-t.nudge:
		case <-timer.C:
		}
		ctx, cancel := context.WithTimeout(r.intake, fault.RequestTime)
		err := t.check(ctx)
		cancel()
		if timer.Reset(interval); err == nil {
			failures = 0
			r.cfg.Health.Set(health.Server, nil)
		} else if r.active() {
			failures++
			r.cfg.Health.Set(health.Server, fmt.Errorf("its consumer cannot be reached: %w", err))
			timer.Reset(min(interval, time.Duration(failures)*fault.RetryPause))
		}
		fault.Sleep(r.intake, fault.RetryPause)
	}
}

func (t *tracker) check(ctx context.Context) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.r
	if nc := r.store.Conn; !nc.IsConnected() {
		return fmt.Errorf("the connection is %s", nc.Status())
	}
	found, err := t.observe(ctx)
	if err == nil && !found {
		r.feeds.main.Load().Disown()
		err = t.attach(ctx)
	}
	if err != nil {
		return err
	}
	t.save(ctx, nil)
	if err := t.attachReplays(ctx); err != nil {
		return err
	}
	// The handler may be failing in this process alone.
	if r.cfg.Key == nil && r.queue.Paused() && r.members.Any(ctx, group.Working) {
		r.feeds.main.Load().Rest(maxWatchInterval)
		r.feeds.handBack()
	}
	t.checkMapping(ctx)
	return nil
}

// lookUp asks for the consumer's state. Any goroutine may call it.
func (t *tracker) lookUp(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, briefly)
	defer cancel()
	c, err := (*t.stream.Load()).Consumer(ctx, t.r.cfg.ID.Consumer)
	if err != nil {
		return nil, err
	}
	return c.CachedInfo(), nil
}

// observe brings the position up to date, if the consumer is still the same one.
func (t *tracker) observe(ctx context.Context) (found bool, err error) {
	r := t.r
	// The stream first: what it drops between the two calls then does not look unread.
	stream, err := r.store.JS.Stream(ctx, t.position.Stream)
	var consumer jetstream.Consumer
	if err == nil {
		consumer, err = stream.Consumer(ctx, r.cfg.ID.Consumer)
	}
	if fault.Missing(err) || err == nil && format.EpochOf(consumer.CachedInfo()) != t.position.Epoch {
		return false, nil
	} else if err != nil {
		return false, err
	}
	c := consumer.CachedInfo()
	now := format.PositionOf(stream.CachedInfo(), c)
	now.Floor, now.Seen = max(now.Floor, t.position.Floor), max(now.Seen, t.position.Seen)
	now.Closed = r.life.Err() != nil && c.NumWaiting == 0
	since := loss.Change{Subject: r.cfg.Subject, Was: t.position, Now: now, Stream: stream.CachedInfo()}
	if err := t.detect(ctx, since); err != nil {
		r.cfg.Health.Report(health.Skipped, err)
	}
	t.reportPurgedRetries(ctx, since)
	if t.position = now; r.Closing() {
		return true, nil
	}
	if c, err = t.adopt(ctx, stream, c, false); err != nil {
		return true, err
	}
	return true, r.feeds.connect(&r.feeds.main, c)
}

func (t *tracker) detect(ctx context.Context, c loss.Change) error {
	if c.Contradicts() {
		if stream, err := t.r.store.JS.Stream(ctx, c.Now.Stream); err == nil {
			c.Stream = stream.CachedInfo()
		}
	}
	return loss.Detect(c)
}

func (t *tracker) save(ctx context.Context, returned []string) {
	r := t.r
	if !r.cfg.ID.Kind.Lasts() || t.position == t.saved && len(returned) == 0 {
		return
	}
	err := r.store.Remember(ctx, format.PositionPrefix+r.cfg.ID.Consumer, format.Bookmark{Position: t.position, Returned: returned}, 0)
	if err == nil {
		t.saved = t.position
	}
	r.ledger.noteState(err)
}

func (t *tracker) saveAtClose(ctx context.Context, returned []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 2*briefly)
	defer cancel()
	if len(returned) > 0 {
		returned = returned[:min(len(returned), maxReturned, int(t.r.store.Conn.MaxPayload())/2/len(returned[0]))]
	}
	// The answer also shows that the acknowledgements sent before have reached the server.
	if found, _ := t.observe(ctx); found {
		t.save(ctx, returned)
	}
	if t.replaying {
		_ = t.attachReplays(ctx) // else the next member removes the settled ones
	}
}

// reportAbsence looks for what was lost before the subscription opened.
func (t *tracker) reportAbsence(ctx context.Context, c loss.Change) error {
	status, lost := t.r.cfg.Health, t.detect(ctx, c)
	if lost == nil && c.Hidden() {
		stream, err := t.r.store.JS.Stream(ctx, c.Now.Stream)
		if err != nil {
			return err
		}
		first, err := store.First(ctx, stream, c.Subject, 1)
		if n := c.Stream.State.NumDeleted; err == nil && n > 0 && n <= maxGaps {
			c.Stream, err = stream.Info(ctx, jetstream.WithDeletedDetails(true))
		}
		if err != nil {
			return err
		}
		var doubtful uint64
		if doubtful, lost = loss.DetectHidden(c, first); doubtful > 0 {
			status.Warn("messages of unknown subjects came and went while the subscription was closed", "stream", c.Now.Stream, "after", c.Was.Seen, "up_to", doubtful)
		}
	}
	if lost != nil {
		status.Report(health.Skipped, lost)
	}
	return nil
}

// reportPurgedRetries looks at failed messages that the consumer has passed
// without bringing them back here. A purge sends no advisory, but a member that
// had such a message would have recorded its attempt, unless it forwards.
func (t *tracker) reportPurgedRetries(ctx context.Context, c loss.Change) {
	r, f := t.r, t.r.feeds.main.Load()
	if f == nil {
		return
	}
	for sequence, attempts := range f.PassedRetries(c.Now.Floor) {
		if r.cfg.Forward || sequence > c.Now.Removed && c.Stream.State.NumDeleted == 0 {
			continue
		}
		var record format.Record
		if r.store.Recall(ctx, format.RecordSubject(r.cfg.ID.Consumer, f.Epoch, sequence), &record) != nil {
			return
		}
		if record.State == format.StateWaiting && record.Attempts == attempts {
			r.cfg.Health.Report(health.Skipped, loss.Dropped(sequence))
			return
		}
	}
}

var anyPart = strings.NewReplacer(".*", ".any", ".>", ".any")

// checkMapping finds out whether the server renames the subject before the stream sees it. Asking takes the right to publish there.
func (t *tracker) checkMapping(ctx context.Context) {
	r := t.r
	if r.cfg.Stream != "" || t.mayNotTrace || time.Since(t.traced) < mappingInterval {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, briefly)
	defer cancel()
	found, err := r.store.Conn.Receivers(ctx, anyPart.Replace(r.cfg.Subject))
	t.traced, t.mayNotTrace = time.Now(), natsconn.IsDenied(err)
	if to := found.MappedTo; to != "" && !wildcard.Covers(r.cfg.Subject, to) {
		r.cfg.Health.Set(health.Mapped, fmt.Errorf("the server maps the subject to %q, so nothing is stored under it; subscribe to the mapped subject", to))
	} else if err == nil {
		r.cfg.Health.Set(health.Mapped, nil)
	}
}
